"""Stretch a dim or flat picture before the adapted model sees it.

Running statistics can't do this. Once a picture's own contrast is gone, they mostly measure how
colour differs from frame to frame, and on a single scene they can't be used at all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from edge_tta.formats.bundle import Bundle

from ..parts import Saved

# In grey levels. A photograph's standard deviation is about 55, and its mean about 115.
FLAT_FROM, FLAT_AT = 24.0, 12.0
DEVIATION, BRIGHTNESS = 48.0, 110.0
LARGEST_GAIN = 16.0


class LevelsOn(Saved):
    """Tells `bake` that a state's answers used levels."""

    name = "levels"

    def state(self) -> dict[str, np.ndarray]:
        return {"on": np.array(1, np.int64)}


def is_flat_by_nature(bundle: Bundle) -> bool:
    """Whether the model's clean images are so flat that stretching them would be a shift."""
    return float(bundle.arrays.get("calibration_contrast", DEVIATION)) < 1.5 * FLAT_FROM


def contrast(picture: np.ndarray) -> float:
    return float(np.mean(cv2.meanStdDev(picture)[1] ** 2)) ** 0.5


def stretcher(pad: tuple[int, ...] | None) -> Callable[[np.ndarray], np.ndarray]:
    return partial(stretch_between_bars, pad=pad) if pad else stretch


def stretch_between_bars(picture: np.ndarray, pad: tuple[int, ...]) -> np.ndarray:
    """Rows and columns that are all of the bars' colour are neither measured nor changed."""
    shown = (picture != pad[::-1]).any(axis=2)
    inside = np.ix_(shown.any(axis=1), shown.any(axis=0))
    if not shown.any() or (stretched := stretch(inner := picture[inside])) is inner:
        return picture
    result = picture.copy()
    result[inside] = stretched
    return result


def stretch(picture: np.ndarray) -> np.ndarray:
    """Gives `picture` itself if it has contrast enough."""
    deviation = max(contrast(picture), DEVIATION / LARGEST_GAIN)
    if deviation >= FLAT_FROM:
        return picture
    mean = picture.mean(axis=(0, 1))
    flatness = min((FLAT_FROM - deviation) / (FLAT_FROM - FLAT_AT), 1)
    gain = 1 + flatness * (DEVIATION / deviation - 1)
    exposure = min(max(BRIGHTNESS / max(mean.mean(), 1), 1), gain)
    table = exposure * mean + gain * (np.arange(256)[:, None, None] - mean)
    return cv2.LUT(picture, np.rint(table).clip(0, 255).astype(np.uint8))
