"""From a description of a frame to its pixels. The same description always gives the same ones."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.preprocessing import Preprocessing
from edge_tta.shifts import apply_shift, check_shift
from edge_tta.sources import Region, ValueRange, image_files, read_image

from .trial import stamp
from .truth import Truth

SMALLEST_CROP = 0.5  # of the area
SMALLEST_BLIND_CROP = 0.9  # where labels don't say what a crop would cut off
SUBJECT_SIDE = 0.5  # of the frame's side
SENSOR_NOISE = 2.0  # grey levels
WARPING_SHIFTS = ("elastic",)  # they move things away from their boxes
_NOTHING = Truth.of([], [])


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


class WithoutBars(Preprocessing):
    """Its `fit` leaves a padded fit's bars for the adapter to add, so no damage reaches them."""

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> WithoutBars:
        return cls(**dataclasses.asdict(preprocessing))

    def with_bars(self, inner: np.ndarray) -> np.ndarray:
        return inner


def check_keeps_boxes(shift: str) -> None:
    if shift in WARPING_SHIFTS:
        raise EdgeTTAError(
            f"{shift} moves things away from their boxes, so it says nothing of a detector. "
            "Choose another shift."
        )


class Renderer:
    """Damages pictures at the model's scale: shrinking them afterwards would wash it out."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        frost_folder: Path | None = None,
        region: Region | None = None,
    ) -> None:
        files = image_files(frost_folder) if frost_folder else []
        if frost_folder and not files:
            raise EdgeTTAError(f"{frost_folder} holds no photographs of frost. Check --frost.")
        self._preprocessing, self._region = WithoutBars.of(preprocessing), region
        self._truths: Mapping[Path, Truth] = {}
        self.recipe = repr([stamp(file) for file in files]) + str(region or "")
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

    def follow(self, truths: Mapping[Path, Truth]) -> None:
        """What each image shows, for `truth` to move. Call it before any is rendered."""
        self._truths = truths

    def in_region(self, image: np.ndarray, name: Path) -> np.ndarray:
        return self._region.crop(image, name) if self._region else image

    def fit(self, image: np.ndarray) -> np.ndarray:
        return self._preprocessing.fit(image)

    def truth(self, spec: FrameSpec) -> Truth:
        """What `render` shows. What the model's own fit crops off is still there to be found."""
        if spec.file is None:
            return _NOTHING
        picture, truth = self._view(spec.file, spec.number, spec.take)
        if spec.backdrop:
            backdrop, behind = self._view(spec.backdrop, 0, 0)
            to_place = np.linalg.inv(_onto(_place(picture, backdrop, spec), backdrop))
            truth = truth.in_view().moved(to_place[:2]).before(behind)
            picture = backdrop
        if spec.shaky:
            to_pixels = np.diag([*picture.shape[1::-1], 1.0])
            to_pixels[:2, 2] = -0.5  # OpenCV counts from the first pixel's centre
            shaking = np.vstack([_shaking(picture, _random(spec)), [0, 0, 1]])
            matrix = np.linalg.solve(to_pixels, shaking @ to_pixels)
            truth = truth.in_view().moved(matrix[:2]).in_view()
        return truth

    def render(self, spec: FrameSpec) -> np.ndarray:
        if spec.file is None:
            return np.zeros((*self.size, 3), np.uint8)
        picture, random = self._view(spec.file, spec.number, spec.take)[0], _random(spec)
        if spec.backdrop:
            backdrop = self._view(spec.backdrop, 0, 0)[0]
            picture = _paste(picture, backdrop, _place(picture, backdrop, spec))
        if spec.shaky:
            # A mirror would show objects that have no label.
            border = cv2.BORDER_REPLICATE if self._truths else cv2.BORDER_REFLECT
            matrix, size = _shaking(picture, random), picture.shape[1::-1]
            picture = cv2.warpAffine(picture, matrix, size, None, cv2.INTER_CUBIC, border)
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

    def _read_view(self, file: Path, number: int, take: int) -> tuple[np.ndarray, Truth]:
        image, truth = read_image(file, self.value_range), self._truths.get(file, _NOTHING)
        if part := self._region:
            corners = part.x, part.y, part.x + part.width, part.y + part.height
            image, truth = part.crop(image, file), truth.moved(_onto(corners, image)[:2]).in_view()
        if take:
            random = np.random.default_rng([number, take])
            smallest = SMALLEST_CROP if truth.located else SMALLEST_BLIND_CROP
            share = random.uniform(smallest, 1) ** 0.5
            height, width = (max(round(share * side), 1) for side in image.shape[:2])
            top, left = random.integers([image.shape[0] - height + 1, image.shape[1] - width + 1])
            step = random.choice([1, -1])
            first, last = (left, left + width)[::step]
            truth = truth.moved(_onto((first, top, last, top + height), image)[:2]).in_view()
            image = image[top : top + height, left : left + width][:, ::step]
        whole = np.array([[0, 0, *self.size[::-1]]])
        (shown,) = self._preprocessing.to_frame(whole, (image.shape[1], image.shape[0]))
        return self.fit(image), truth.moved(_onto(shown.tolist(), image)[:2])


def _random(spec: FrameSpec) -> np.random.Generator:
    return np.random.default_rng([spec.number, spec.take, spec.moment, 1])


def _onto(corners: Sequence[float], image: np.ndarray) -> np.ndarray:
    """The 3 x 3 map from shares of an image to shares of its part x1, y1, x2, y2."""
    x1, y1, x2, y2 = np.divide(corners, image.shape[1::-1] * 2)
    return np.linalg.inv([[x2 - x1, 0, x1], [0, y2 - y1, y1], [0, 0, 1]])


def _shaking(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A hand-held camera: up to 3 degrees, 4% of each side, and 4% nearer or further."""
    height, width = picture.shape[:2]
    turn, zoom = random.uniform(-3, 3), random.uniform(0.96, 1.04)
    matrix = np.asarray(cv2.getRotationMatrix2D((width / 2, height / 2), turn, zoom), float)
    matrix[:, 2] += random.uniform(-0.04, 0.04, 2) * (width, height)
    return matrix


def _place(subject: np.ndarray, backdrop: np.ndarray, spec: FrameSpec) -> tuple[int, ...]:
    """x1, y1, x2, y2 in the backdrop."""
    zoom = SUBJECT_SIDE * min(np.divide(backdrop.shape[:2], subject.shape[:2]))
    height, width = (max(round(zoom * side), 1) for side in subject.shape[:2])
    down, across = np.random.default_rng([spec.number, spec.take, 2]).random(2)
    top = round(down * (backdrop.shape[0] - height))
    left = round(across * (backdrop.shape[1] - width))
    return left, top, left + width, top + height


def _paste(subject: np.ndarray, backdrop: np.ndarray, place: Sequence[int]) -> np.ndarray:
    """The backdrop is out of focus, so that its own subject doesn't compete for the answer."""
    scene = cv2.GaussianBlur(backdrop, (0, 0), backdrop.shape[0] / 50)
    x1, y1, x2, y2 = place
    scene[y1:y2, x1:x2] = cv2.resize(subject, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    return scene
