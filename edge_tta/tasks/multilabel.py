"""Any number of labels for each frame, each from a sigmoid of its own."""

from __future__ import annotations

import numpy as np

from edge_tta.kernels import Score
from edge_tta.result import Result

from .task import Task, found


class MultiLabel(Task):
    default_threshold = 0.5

    def result(self, score: Score, frame_size: tuple[int, int], threshold: float) -> Result:
        logits = score.logits.copy()
        probabilities = sigmoid(logits)
        present = np.flatnonzero(probabilities >= threshold)
        indices = present[np.argsort(-logits[present], kind="stable")]
        return found(self.manifest.labels, indices, probabilities[indices], probabilities, logits)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
