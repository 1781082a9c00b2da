"""Source statistics for folded layers, when the bundle was exported without calibration images."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.kernels import NewMoments, Norms
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from .parts.health import Cause
from .parts.saved import Saved

FRAMES = 32


class FirstFramesStatistics(Saved):
    """Takes a stream's first frames to be clean. The frozen model answers until it has them.

    It rewrites `source`, which must therefore be this stream's own.
    """

    name = "first_frames"
    saved = ("statistics", "frames")
    survives_reset = True

    def __init__(self, source: SourceParameters) -> None:
        self._source = source
        self.statistics, self._next_statistics = source.zeros(), source.zeros()
        self.statistics.copy_from(source.statistics)
        self.frames = 0
        self.measuring = True

    def stage(self, workspace: Workspace) -> bool:
        norms = Norms(self._source.channels, self.statistics, self.statistics)
        new = NewMoments(workspace.moments(), 1 / (self.frames + 1), self._next_statistics)
        return self._source.kernels.stage(norms, new, None)

    def commit(self) -> Cause | None:
        """With the last frame, a reason to start afresh from the source that is now measured."""
        self.statistics.swap(self._next_statistics)
        self.frames += 1
        self._hand_over()
        return None if self.measuring else Cause.MEASURING

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if arrays:
            self._hand_over()

    def _hand_over(self) -> None:
        self.measuring = self.frames < FRAMES
        if not self.measuring:
            self._source.measure_folded(self.statistics.read().reshape(2, -1))
