"""What a camera's noise looks like. A sensor's is white, but no frame shows it that way."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from .optics import round_blur

SIZES = np.geomspace(0.45, 1.4, 5)
CHEQUER = np.array([[1, -1], [-1, 1]], np.float32) / 2  # keeps the power of white noise


class Grain(NamedTuple):
    """Demosaicing and enlarging spread noise over pixels, and a codec takes its colour away."""

    shared: float = 0.0  # the share of its variance that all colours have in common
    size: float = 0.0  # the deviation of the Gaussian that has blurred it, in pixels

    @property
    def finest_power(self) -> float:
        """What a chequer keeps of its variance."""
        return float(np.square(np.diff(self._kernel, prepend=0, append=0)).sum() / 2) ** 2

    def draw(self, size: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """With a deviation of 1."""
        mixing = np.sqrt(np.column_stack([(1 - self.shared) * np.eye(3), [self.shared] * 3]))
        mixing = mixing[:, mixing.any(axis=0)]  # drawing is slow
        values: np.ndarray = random.standard_normal((*size, mixing.shape[1]), np.float32)
        if self.size:
            values = cv2.sepFilter2D(values, -1, self._kernel, self._kernel)
        return cv2.transform(values, mixing)

    @property
    def _kernel(self) -> np.ndarray:
        kernel = round_blur(0, self.size).sum(axis=0)
        return np.asarray(kernel / np.linalg.norm(kernel))


def flicker_in(pictures: Sequence[np.ndarray]) -> float:
    """The deviation of the detail that differs between them, which the scene's own does not."""
    changes = (cv2.subtract(*pair, dtype=cv2.CV_32F) for pair in pairwise(pictures[:4]))
    sizes = [np.median(np.abs(each - cv2.blur(each, (9, 9)))[::3, ::3]) for each in changes]
    return float(np.median(sizes or 0))  # the median gap between two draws is about one deviation
