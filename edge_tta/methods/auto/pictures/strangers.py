"""Subjects that home has not seen, for a rehearsal to practise on."""

from __future__ import annotations

import cv2
import numpy as np

from .signature import USUAL_SIDE


def with_stranger(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy, with an oval of dead leaves somewhere on it."""
    size = np.array(picture.shape[:2])
    sides = np.ceil(size * random.uniform(0.2, 0.8, 2)).astype(int)
    (height, width), (top, left) = sides.tolist(), random.integers(size - sides + 1)
    patch = cv2.resize(dead_leaves(random), (width, height), interpolation=cv2.INTER_AREA)
    oval, picture = np.zeros((height, width), np.uint8), picture.copy()
    cv2.ellipse(oval, ((width / 2, height / 2), (width, height), 0), (1,), -1)
    cv2.copyTo(patch, oval, picture[top : top + height, left : left + width])
    return picture


def dead_leaves(random: np.random.Generator) -> np.ndarray:
    """Ellipses of every size, piled up. They have the edges and the spectrum of a photograph."""
    side, count = USUAL_SIDE, USUAL_SIDE
    ground = random.uniform(40, 210) + random.normal(0, 25, 3)
    colours = ground + random.normal(0, 55, (count, 1)) + random.normal(0, 18, (count, 3))
    lengths = side / np.arange(1, count + 1) ** 0.7  # the largest lie underneath
    widths, angles = lengths * random.uniform(0.15, 1, count), random.uniform(0, 180, count)
    shapes = np.column_stack([random.uniform(0, side, (count, 2)), lengths, widths, angles])
    picture = np.full((side, side, 3), ground.clip(0, 255), np.uint8)
    for (x, y, length, width, angle), colour in zip(shapes.tolist(), colours.tolist(), strict=True):
        cv2.ellipse(picture, ((x, y), (length, width), angle), colour, -1)
    return picture
