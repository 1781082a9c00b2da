"""A fixed camera with known answers: photographs pass over a brick floor, one at a time.

They are ones that scikit-image ships and that are free to show, so the demo's video is too.
"""

from __future__ import annotations

import importlib.metadata
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge_tta.errors import missing_extra
from edge_tta.sources import SourceFrame, read_image

SUBJECTS = {
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "astronaut": "astronaut.png",
    "rocket": "rocket.jpg",
}
CLASSES = ("empty", *SUBJECTS)
BACKDROP, BACKDROP_TINT = "brick.png", (0.85, 1.05, 1.3)  # the photograph is grey
SIDE = 224
FPS = 10.0
FRAMES_A_PASS = 6
SENSOR_NOISE = 2.0  # grey levels


@dataclass(frozen=True)
class SceneFrame(SourceFrame):
    truth: int = 0  # an index into CLASSES


class Scene:
    def __init__(self) -> None:
        try:
            package = importlib.metadata.distribution("scikit-image")
        except ImportError as error:
            raise missing_extra("demo", "A demo without a source", error) from error
        folder = Path(str(package.locate_file("skimage/data")))
        self._subjects = [read_image(folder / name) for name in SUBJECTS.values()]
        self._backdrop = _shrink(read_image(folder / BACKDROP), SIDE) * np.array(BACKDROP_TINT)

    def earlier(self, length: int) -> list[SceneFrame]:
        """Footage to fit a model on: one frame each of passes that `live` never shows."""
        frames = self._film(np.random.default_rng(1), frames_a_pass=1)
        return list(itertools.islice(frames, length))

    def live(self) -> Iterator[SceneFrame]:
        return self._film(np.random.default_rng(0), FRAMES_A_PASS)

    def _film(self, random: np.random.Generator, frames_a_pass: int) -> Iterator[SceneFrame]:
        while True:
            for truth in random.permutation(len(CLASSES)).tolist():
                views = (
                    self._pass(self._subjects[truth - 1], frames_a_pass, random)
                    if truth
                    else [self._backdrop] * frames_a_pass
                )
                for view in views:
                    noisy = view + random.normal(0, SENSOR_NOISE, view.shape)
                    yield SceneFrame(noisy.round().clip(0, 255).astype(np.uint8), truth=truth)

    def _pass(
        self, photo: np.ndarray, frames: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """Each has its own part of the photograph, size, tilt and lane, and stays in view."""
        cut = int(min(photo.shape[:2]) * random.uniform(0.7, 1))
        top, left = (random.integers(length - cut + 1) for length in photo.shape[:2])
        side = int(SIDE * random.uniform(0.5, 0.65))
        card = _shrink(
            photo[top : top + cut, left : left + cut][:, :: random.choice((1, -1))], side
        )
        opaque = np.dstack([card, np.ones((side, side))])
        tilt = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(-12, 12), 1)
        lane, views = random.uniform(0.15, 0.85), []
        for along in (np.arange(frames) + random.random()) / frames:
            place = tilt + (SIDE - side) * np.array([[0, 0, along], [0, 0, lane]])
            layer = cv2.warpAffine(opaque, place, (SIDE, SIDE))
            views.append(layer[..., :3] + (1 - layer[..., 3:]) * self._backdrop)
        return views


def _shrink(photo: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(photo, (side, side), interpolation=cv2.INTER_AREA)
