"""From a description of a frame to its pixels. The same description always gives the same ones."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.preprocessing import Preprocessing
from edge_tta.shifts import apply_shift, check_shift
from edge_tta.sources import ValueRange, image_files, read_image

from .trial import stamp

SMALLEST_CROP = 0.5  # of the area
SUBJECT_SIDE = 0.5  # of the frame's side
SENSOR_NOISE = 2.0  # grey levels


class Damage(NamedTuple):
    shift: str = "clean"
    severity: float = 0

    @classmethod
    def parse(cls, text: str) -> Damage:
        name, colon, severity = text.partition(":")
        if name == "clean" and not colon:
            return cls()
        try:
            damage = cls(name, float(severity) if colon else 5.0)
        except ValueError as error:
            raise EdgeTTAError(f"In {text!r}, the severity must be from 0 to 5.") from error
        check_shift(*damage)
        return damage if damage.severity else cls()

    def __str__(self) -> str:
        return f"{self.shift}:{self.severity:g}" if self.severity else "clean"


class FrameSpec(NamedTuple):
    file: Path | None  # None is a black frame
    number: int  # seeds what is random in the image's crop and damage
    take: int = 0  # from 1 on, the image is cropped and flipped at random
    moment: int = 0  # from 1 on, the camera adds fresh noise
    shaky: bool = False
    backdrop: Path | None = None  # the image is then a small subject in front of this one
    damage: Damage = Damage()


class Renderer:
    """Damages pictures at the model's scale: shrinking them afterwards would wash it out."""

    def __init__(self, preprocessing: Preprocessing, frost_folder: Path | None = None) -> None:
        files = image_files(frost_folder) if frost_folder else []
        if frost_folder and not files:
            raise EdgeTTAError(f"{frost_folder} holds no photographs of frost. Check --frost.")
        self.fit = preprocessing.fit
        self.recipe = repr([stamp(file) for file in files])
        self.size = preprocessing.size
        self.value_range: ValueRange | None = None
        self.frost = [read_image(file) for file in files]
        self._view = functools.lru_cache(maxsize=4)(self._read_view)

    def __getstate__(self) -> dict[str, Any]:
        """A sweep sends renderers to other processes, and a cache can't travel."""
        return {name: value for name, value in vars(self).items() if name != "_view"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _view=functools.lru_cache(maxsize=4)(self._read_view))

    def scale_by(self, value_range: ValueRange | None) -> None:
        """One scale for all of the 16-bit images. Call it before any is rendered."""
        self.value_range = value_range
        self.recipe += str(value_range or "")

    def render(self, spec: FrameSpec) -> np.ndarray:
        if spec.file is None:
            return np.zeros((*self.size, 3), np.uint8)
        picture = self._view(spec.file, spec.number, spec.take)
        random = np.random.default_rng([spec.number, spec.take, spec.moment, 1])
        if spec.backdrop:
            place = np.random.default_rng([spec.number, spec.take, 2]).random(2)
            picture = _paste(picture, self._view(spec.backdrop, 0, 0), place)
        if spec.shaky:
            picture = _shake(picture, random)
        if spec.moment:
            noise = SENSOR_NOISE * random.standard_normal(picture.shape, np.float32)
            picture = np.clip(picture + noise + 0.5, 0, 255).astype(np.uint8)
        return self.damage(picture, spec.damage, random)

    def damage(
        self, picture: np.ndarray, damage: Damage, random: np.random.Generator
    ) -> np.ndarray:
        if not damage.severity:
            return picture
        return apply_shift(picture, *damage, random, frost=self.frost)

    def _read_view(self, file: Path, number: int, take: int) -> np.ndarray:
        image = read_image(file, self.value_range)
        if take:
            random = np.random.default_rng([number, take])
            share = random.uniform(SMALLEST_CROP, 1) ** 0.5
            height, width = (max(round(share * side), 1) for side in image.shape[:2])
            top, left = random.integers([image.shape[0] - height + 1, image.shape[1] - width + 1])
            image = image[top : top + height, left : left + width][:, :: random.choice([1, -1])]
        return self.fit(image)


def _shake(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A hand-held camera: up to 3 degrees, 4% of each side, and 4% nearer or further."""
    height, width = picture.shape[:2]
    turn, zoom = random.uniform(-3, 3), random.uniform(0.96, 1.04)
    matrix = np.asarray(cv2.getRotationMatrix2D((width / 2, height / 2), turn, zoom), float)
    matrix[:, 2] += random.uniform(-0.04, 0.04, 2) * (width, height)
    return cv2.warpAffine(
        picture, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def _paste(subject: np.ndarray, backdrop: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The backdrop is out of focus, so that its own subject doesn't compete for the answer."""
    scene = cv2.GaussianBlur(backdrop, (0, 0), backdrop.shape[0] / 50)
    height, width = (max(round(SUBJECT_SIDE * side), 1) for side in scene.shape[:2])
    top, left = (
        round(place[0] * (scene.shape[0] - height)),
        round(place[1] * (scene.shape[1] - width)),
    )
    small = cv2.resize(subject, (width, height), interpolation=cv2.INTER_AREA)
    scene[top : top + height, left : left + width] = small
    return scene
