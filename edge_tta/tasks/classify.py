"""One class for each frame, from a softmax."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edge_tta.kernels import Score
from edge_tta.result import Result

from .task import Task, found


class Classify(Task):
    def result(self, score: Score, frame_size: tuple[int, int], threshold: float) -> Result:
        return top_class(self.manifest.labels, score.probabilities.copy(), score.logits.copy())

    def no_answer(self) -> Result:
        uniform = np.full(self.manifest.classes, 1 / self.manifest.classes, np.float32)
        return Result(-1, "", 0.0, uniform, np.zeros_like(uniform), answered=False)


def top_class(labels: Sequence[str], probabilities: np.ndarray, logits: np.ndarray) -> Result:
    top = logits.argmax(0, keepdims=True)
    return found(labels, top, probabilities[top], probabilities, logits)
