"""How seldom the frozen model is sure, which is a sign of a shift that needs no reference."""

from __future__ import annotations

from .part import Frame, Part, moving_rate

CONFIDENT = 0.5
HEALTHY_SHARE = 0.6
SPAN, RECENT_SPAN = 128, 32  # frames


class Doubt(Part):
    name = "doubt"
    saved = ("frames", "confident_share", "recent_share")
    watches = True

    def __init__(self, counts_repeats: bool) -> None:
        self._counts_repeats = counts_repeats
        self.frames = 0
        self.confident_share = self.recent_share = 1.0

    @property
    def value(self) -> float:
        """0 for a model that is as sure as on clean frames, and 1 for one that never is."""
        return max(0.0, 1 - self.confident_share / HEALTHY_SHARE)

    @property
    def prompt_value(self) -> float:
        """The same, but it rises within the last few dozen frames, and so is noisier."""
        return max(self.value, 1 - self.recent_share / HEALTHY_SHARE)

    def commit(self, frame: Frame) -> None:
        if frame.repeat and not self._counts_repeats:
            return
        confident = frame.score.reference_confidence > CONFIDENT
        rate = moving_rate(self.frames, 1, 1 / SPAN)
        self.confident_share += rate * (confident - self.confident_share)
        self.recent_share += max(rate, 1 / RECENT_SPAN) * (confident - self.recent_share)
        self.frames += 1
