"""Subjects that home has not seen, for a rehearsal to practise on.

They are photographs, since a detector finds nothing in synthetic patches, and so would never
practise keeping a box. docs/credits.md names their sources.
"""

from __future__ import annotations

import functools
from pathlib import Path

import cv2
import numpy as np

from ..pictures.imaging import to_pixels


def with_stranger(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy, with an oval of a photograph somewhere on it."""
    height, width, top, left = _window(picture, 0.2, 0.8, random)
    patch = cv2.resize(_stranger(random), (width, height), interpolation=cv2.INTER_AREA)
    oval, picture = np.zeros((height, width), np.uint8), picture.copy()
    cv2.ellipse(oval, ((width / 2, height / 2), (width, height), 0), (1,), -1)
    cv2.copyTo(patch, oval, picture[top : top + height, left : left + width])
    return picture


def _stranger(random: np.random.Generator) -> np.ndarray:
    """Cropped, mirrored and recoloured at random, so that a few photographs stand for many."""
    photograph = _photographs()[random.integers(len(_photographs()))]
    height, width, top, left = _window(photograph, 0.6, 1, random)
    part = photograph[top : top + height, left : left + width][:, :: random.choice([-1, 1])]
    colours = random.permutation(3) if random.random() < 0.5 else np.arange(3)
    tones = to_pixels(255 * np.linspace(0, 1, 256)[None] ** random.lognormal(0, 0.25))
    return cv2.LUT(part[..., colours], tones)


def _window(
    picture: np.ndarray, least: float, most: float, random: np.random.Generator
) -> list[int]:
    """The height, width, top and left of a part whose sides have such shares of the whole."""
    size = np.array(picture.shape[:2])
    sides = np.ceil(size * random.uniform(least, most, 2)).astype(int)
    return [*sides.tolist(), *random.integers(size - sides + 1).tolist()]


@functools.cache
def _photographs() -> list[np.ndarray]:
    files = sorted(Path(__file__).with_name("photographs").glob("*.jpg"))
    return [np.asarray(cv2.imdecode(np.fromfile(f, np.uint8), cv2.IMREAD_COLOR)) for f in files]
