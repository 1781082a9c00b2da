"""Whether a shift on a varied stream changes enough answers to be worth correcting."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..parts import BATCH, RELEASE, Saved, moving_rate
from .detector import FEWEST_FRAMES, ShiftDetector

# Of what chance would give. Streamed statistics change about half this share of clean answers.
LIMIT = 0.25


class Disagreement(Saved):
    """The share of frames on which the two models differ, which bounds what adapting can win.

    While it is low, the changes are the statistics' own noise, and lose as often as they win. So
    a shift counts as slight until it has shown otherwise.
    """

    name = "disagreement"
    saved = ("share", "frames", "slight")
    survives_change = True

    def __init__(self, classes: int, detector: ShiftDetector) -> None:
        self._limit, self._detector = LIMIT * (1 - 1 / classes), detector
        self.clear()

    def clear(self) -> None:
        self.share, self.frames, self.slight = 0.0, FEWEST_FRAMES, True

    def doubt(self) -> None:
        """As one shift gives way to another, the verdict stands, but a few frames can turn it."""
        self.frames = FEWEST_FRAMES

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """A state that has a shift but lacks this part was answering for that shift."""
        super().restore(arrays)
        if not arrays and self._detector.shifted:
            self.share, self.slight = 2 * self._limit, False

    def commit(self, disagrees: bool) -> None:
        self.share += moving_rate(self.frames, 1, 1 / BATCH) * (disagrees - self.share)
        self.frames += 1
        self.slight = self.share < self._limit * (1 if self.slight else RELEASE)
