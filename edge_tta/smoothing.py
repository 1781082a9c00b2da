"""Averaging answers over time. It steadies any model's answers, so it is no part of a method."""

from __future__ import annotations

import numpy as np

from edge_tta.methods.novelty import SIMILARITY_LIMIT, thumbnail
from edge_tta.methods.part import moving_rate


class Smoother:
    """A moving average of probabilities that starts again when the view changes."""

    def __init__(self, span: int) -> None:
        self._span = span
        self._view: np.ndarray | None = None
        self._average = np.zeros(1, np.float32)
        self._frames = 0

    def add(self, picture: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """`probabilities` has a row for each model that answered."""
        view = thumbnail(picture)
        same = view is not None and self._view is not None and view @ self._view >= SIMILARITY_LIMIT
        if not same or self._average.shape != probabilities.shape:
            self._average, self._frames = probabilities, 0
        rate = moving_rate(self._frames, 1, 1 / self._span)
        self._average = self._average + rate * (probabilities - self._average)
        self._view, self._frames = view, self._frames + 1
        return self._average.copy()
