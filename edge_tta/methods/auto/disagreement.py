"""Whether a shift on a varied stream changes enough answers to be worth correcting."""

from __future__ import annotations

from ..parts import BATCH, Saved, moving_rate
from .detector import RELEASE

# Of what chance would give. Streamed statistics change about half this share of clean answers.
LIMIT = 0.25


class Disagreement(Saved):
    """The share of frames on which the two models differ, which bounds what adapting can win.

    While it is low, the changes are the statistics' own noise, and lose as often as they win.
    """

    name = "disagreement"
    saved = ("share", "frames", "slight")

    def __init__(self, classes: int) -> None:
        self._limit = LIMIT * (1 - 1 / classes)
        self.share, self.frames, self.slight = 2 * self._limit, 2, False

    def commit(self, disagrees: bool) -> None:
        self.share += moving_rate(self.frames, 1, 1 / BATCH) * (disagrees - self.share)
        self.frames += 1
        self.slight = self.share < self._limit * (1 if self.slight else RELEASE)
