"""RDumb: A simple approach that questions our progress in continual TTA (Press et al., 2023).

ETA, with everything returned to the source after each 1,000 batches.
"""

from __future__ import annotations

from dataclasses import replace

from ..parts import BATCH, Cause, Closed, Method, Saved, Setup
from .eata import eta

PERIOD = 1000 * BATCH  # in frames, so that it doesn't depend on the window


def rdumb(setup: Setup) -> Method:
    chosen = "reset" in setup.options.given
    return replace(eta(setup), reset=None if chosen else PeriodicReset(setup))


class PeriodicReset(Saved):
    name = "periodic"
    saved = ("frames",)
    survives_change = True  # as recalled shifts do, whose age the period must bound

    def __init__(self, setup: Setup) -> None:
        self._period = setup.options.get("period", PERIOD)
        self.frames = 0

    def cause(self, closed: Closed) -> Cause | None:
        self.frames += closed.elapsed
        return Cause.PERIOD if self.frames >= self._period else None
