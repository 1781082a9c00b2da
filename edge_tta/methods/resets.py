"""Reset policies that return everything to the source model."""

from __future__ import annotations

import math

from .part import BATCH, Cause, Closing, Part, moving_rate


class PeriodicReset(Part):
    """RDumb's policy. The period is in frames, so it doesn't depend on the window."""

    name = "periodic"
    saved = ("frames",)
    survives_change = True  # as recalled shifts do, whose age the period must bound

    def __init__(self, period: int) -> None:
        self._period = period
        self.frames = 0

    def plan(self, closing: Closing) -> None:
        self.frames += closing.elapsed
        if self.frames >= self._period:
            closing.full_reset, closing.cause = True, Cause.PERIOD


class RecoveryReset(Part):
    """SAR's policy: reset once the average loss is so low that the model has probably collapsed.

    The published threshold trips on a healthy model with few classes, or on one confident frame.
    Away from the published setting it therefore scales with the class count, waits for a batch of
    accepted frames, and stays under half of their mean loss.
    """

    name = "recovery"
    saved = ("average", "accepted", "threshold")
    DECAY = 0.9

    def __init__(self, classes: int, published: bool) -> None:
        self._published = published
        self.average = 0.0
        self.accepted = 0
        self.threshold = 0.2 * math.log(classes) / math.log(1000)

    def plan(self, closing: Closing) -> None:
        if not closing.accepted:
            return
        if self._published:
            rate = 1 - self.DECAY if self.accepted else 1.0
        else:
            floor = 1 - self.DECAY ** (closing.frames / BATCH)
            rate = moving_rate(self.accepted, closing.accepted, floor)
        self.average += rate * (closing.loss - self.average)
        waiting = not self._published and self.accepted < BATCH
        self.accepted += closing.accepted
        if not waiting:
            if self.average < self.threshold:
                closing.full_reset, closing.cause = True, Cause.LOW_LOSS
        elif self.accepted >= BATCH:
            self.threshold = min(self.threshold, self.average / 2)
