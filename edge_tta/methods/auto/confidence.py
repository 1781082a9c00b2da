"""How seldom the frozen model is sure, which is a sign of a shift that needs no reference."""

from __future__ import annotations

from ..parts import SLOW, Saved, moving_rate, rise

CONFIDENT = 0.5
CONFIDENT_SHARES = 0.6, 0.3  # of answers: the least on clean frames, and the most under a shift


class FrozenConfidence(Saved):
    name = "doubt"
    saved = ("frames", "confident_share")

    def __init__(self) -> None:
        self.frames, self.confident_share = 0, 1.0

    @property
    def uncertainty(self) -> float:
        """From 0 for a model that is as sure as on clean frames, to 1."""
        return rise(self.confident_share, *CONFIDENT_SHARES)

    def commit(self, confidence: float) -> None:
        rate = moving_rate(self.frames, 1, 1 / SLOW)
        self.confident_share += rate * ((confidence > CONFIDENT) - self.confident_share)
        self.frames += 1
