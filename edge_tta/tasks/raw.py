"""Any outputs, as the source model gives them."""

from __future__ import annotations

import numpy as np

from edge_tta.kernels import Score
from edge_tta.result import Result

from .task import Task


class Raw(Task):
    def result(self, score: Score, frame_size: tuple[int, int], threshold: float) -> Result:
        nothing = np.zeros(0, np.float32)
        return Result(-1, "", 0.0, nothing, nothing, outputs=self.outputs(score.logits.copy()))
