"""How seldom the frozen model is sure, which is a sign of a shift that needs no reference."""

from __future__ import annotations

from ..parts import MIDDLING, SLOW, Saved, moving_rate

CONFIDENT = 0.5
HEALTHY_SHARE = 0.6


class FrozenConfidence(Saved):
    name = "doubt"
    saved = ("frames", "confident_share", "recent_share")

    def __init__(self) -> None:
        self.frames = 0
        self.confident_share = self.recent_share = 1.0

    @property
    def uncertainty(self) -> float:
        """0 for a model that is as sure as on clean frames, and 1 for one that never is."""
        return max(0.0, 1 - self.confident_share / HEALTHY_SHARE)

    @property
    def recent_uncertainty(self) -> float:
        """The same, but it rises within the last few dozen frames, and so is noisier."""
        return max(self.uncertainty, 1 - self.recent_share / HEALTHY_SHARE)

    def commit(self, confidence: float) -> None:
        confident, rate = confidence > CONFIDENT, moving_rate(self.frames, 1, 1 / SLOW)
        self.confident_share += rate * (confident - self.confident_share)
        self.recent_share += max(rate, 1 / MIDDLING) * (confident - self.recent_share)
        self.frames += 1
