"""Source statistics for folded layers, when the bundle was exported without calibration images."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from .parts import Cause, StreamedModel

FRAMES = 32


class FirstFramesStatistics(StreamedModel):
    """Measures a stream's first frames. The frozen model answers until it has them.

    It rewrites `source`, which must therefore be this stream's own.
    """

    name = "first_frames"
    survives_reset = True

    def __init__(self, source: SourceParameters) -> None:
        super().__init__(source, source.theta)
        self.statistics.copy_from(source.statistics)
        self.measuring = True

    def stage(self, workspace: Workspace) -> bool:
        return self._stage_statistics(workspace, 1 / (self.frames + 1))

    def take_in(self) -> Cause | None:
        """With the last frame, a reason to start afresh from the source that is now measured."""
        self.commit()
        self._hand_over()
        return None if self.measuring else Cause.MEASURING

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if arrays:
            self._hand_over()

    def _hand_over(self) -> None:
        self.measuring = self.frames < FRAMES
        if not self.measuring:
            self.source.measure_folded(self.statistics.read().reshape(2, -1))
