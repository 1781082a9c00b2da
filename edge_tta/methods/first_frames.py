"""Source statistics for folded layers, when the bundle was exported without calibration images."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.kernels import NewMoments, Norms

from .parameters import SourceParameters
from .part import Cause, Frame, Part, Status

FRAMES = 32


class FirstFramesStatistics(Part):
    """Takes a stream's first frames to be clean. The frozen model answers until it has them.

    It rewrites `source`, which must therefore be this stream's own.
    """

    name = "first_frames"
    saved = ("statistics", "frames")
    survives_reset = watches = True

    def __init__(self, source: SourceParameters) -> None:
        self._source = source
        self.statistics, self._next_statistics = source.zeros(), source.zeros()
        self.statistics.copy_from(source.statistics)
        self.frames = 0
        self._just_finished = False

    def idles(self) -> bool:
        return self.frames < FRAMES

    def stage(self, frame: Frame) -> bool:
        if not self.idles():
            return True
        norms = Norms(self._source.channels, self.statistics, self.statistics)
        new = NewMoments(frame.workspace.moments(), 1 / (self.frames + 1), self._next_statistics)
        return self._source.kernels.stage(norms, new, None)

    def commit(self, frame: Frame) -> None:
        self._just_finished = self.frames == FRAMES - 1 and not frame.repeat
        if self.idles() and not frame.repeat:
            self.statistics.swap(self._next_statistics)
            self.frames += 1
            self._hand_over()

    def restarts(self) -> Cause | None:
        return Cause.MEASURING if self._just_finished else None

    def report(self, status: Status) -> None:
        if self.idles():
            status.cause = Cause.MEASURING

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if arrays:
            self._hand_over()

    def _hand_over(self) -> None:
        if not self.idles():
            self._source.measure_folded(self.statistics.read().reshape(2, -1))
