"""Random views of a uint8 BGR picture, as ROID, AdaContrast and CCC draw them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

_CROP_TRIES = 10
_WEAK_CROP = 224 / 256

Change = tuple[Callable[[np.ndarray, float], np.ndarray], float, float]
"""A change of colour for float pixels in [0, 1], and the range of its amount."""


def roid_view(picture: np.ndarray, random: Generator) -> np.ndarray:
    changes = [
        (_brightness, 0.6, 1.4),
        (_contrast, 0.7, 1.3),
        (_saturation, 0.5, 1.5),
        (_hue, -0.06, 0.06),
        (_gamma, 0.7, 1.3),
    ]
    height, width = picture.shape[:2]
    centre = (width - 1) / 2, (height - 1) / 2
    turn, zoom = random.uniform(-15, 15), random.uniform(0.9, 1.1)
    matrix = np.asarray(cv2.getRotationMatrix2D(centre, turn, zoom), float)
    # The paper pads to twice the side, and shifts by up to 1/16 of that.
    matrix[:, 2] += random.uniform(-1 / 8, 1 / 8, 2) * (width, height)
    coloured = _recolour(picture, changes, random)
    warped = cv2.warpAffine(coloured, matrix, (width, height), borderMode=cv2.BORDER_REFLECT_101)
    return _maybe_flipped(warped, random)


def weak_view(picture: np.ndarray, random: Generator) -> np.ndarray:
    height, width = (max(round(_WEAK_CROP * side), 1) for side in picture.shape[:2])
    return _cut(picture, height, width, picture.shape[:2], random)


def strong_view(picture: np.ndarray, random: Generator) -> np.ndarray:
    view = random_crop(picture, 0.2, picture.shape[:2], random)
    if random.random() < 0.8:
        tones = [(change, 0.6, 1.4) for change in (_brightness, _contrast, _saturation)]
        view = _recolour(view, [*tones, (_hue, -0.1, 0.1)], random)
    if random.random() < 0.2:
        view = _grey(view)
    if random.random() < 0.5:
        view = cv2.GaussianBlur(view, (0, 0), random.uniform(0.1, 2))
    return view


def random_crop(
    image: np.ndarray, smallest: float, size: Sequence[int], random: Generator
) -> np.ndarray:
    """At least that share of the area, at an aspect from 3:4 to 4:3, resized and maybe flipped."""
    rows, columns = image.shape[:2]
    for _ in range(_CROP_TRIES):
        area = random.uniform(smallest, 1) * rows * columns
        aspect = (4 / 3) ** random.uniform(-1, 1)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return _cut(image, height, width, size, random)
    return _cut(image, min(rows, columns), min(rows, columns), size, random)


def _cut(
    image: np.ndarray, height: int, width: int, size: Sequence[int], random: Generator
) -> np.ndarray:
    top, left = random.integers([image.shape[0] - height + 1, image.shape[1] - width + 1])
    filter_ = cv2.INTER_AREA if height > size[0] and width > size[1] else cv2.INTER_LINEAR
    part = image[top : top + height, left : left + width]
    return _maybe_flipped(cv2.resize(part, (size[1], size[0]), interpolation=filter_), random)


def _maybe_flipped(picture: np.ndarray, random: Generator) -> np.ndarray:
    return cv2.flip(picture, 1) if random.random() < 0.5 else picture


def _recolour(picture: np.ndarray, changes: Sequence[Change], random: Generator) -> np.ndarray:
    pixels = picture.astype(np.float32) / 255
    for number in random.permutation(len(changes)):
        change, low, high = changes[number]
        pixels = np.clip(change(pixels, random.uniform(low, high)), 0, 1)
    return (255 * pixels + 0.5).astype(np.uint8)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def _brightness(pixels: np.ndarray, factor: float) -> np.ndarray:
    return factor * pixels


def _contrast(pixels: np.ndarray, factor: float) -> np.ndarray:
    return factor * pixels + (1 - factor) * float(_grey(pixels).mean())


def _saturation(pixels: np.ndarray, factor: float) -> np.ndarray:
    return factor * pixels + (1 - factor) * _grey(pixels)


def _hue(pixels: np.ndarray, turns: float) -> np.ndarray:
    hsv = cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * turns) % 360
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def _gamma(pixels: np.ndarray, power: float) -> np.ndarray:
    return pixels**power
