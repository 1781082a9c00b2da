"""How far an answer is from the one on the undamaged frame."""

from __future__ import annotations

import numpy as np

from edge_tta.result import Result

LEAST_OVERLAP = 0.5  # the IoU at which two boxes of one class are the same


def confirmed(result: Result, reference: Result) -> np.ndarray:
    """Whether the reference has each class or box too. Each of its own confirms one at most."""
    fits = np.equal.outer(result.indices, reference.indices).astype(float)
    if result.boxes.size and reference.boxes.size:
        fits *= _overlaps(result.boxes, reference.boxes)
    found = np.zeros(len(fits), bool)
    for row, each in enumerate(fits):
        if each.max(initial=0) >= LEAST_OVERLAP:
            found[row] = True
            fits[:, each.argmax()] = 0
    return found


def agreement(result: Result, reference: Result) -> float:
    """The F1 score, which for a classifier is 1 or 0. Two empty answers agree."""
    total = len(result.indices) + len(reference.indices)
    return 2 * int(confirmed(result, reference).sum()) / total if total else 1.0


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.prod((high - low).clip(0), axis=-1)

    (low, high), (other_low, other_high) = np.split(first[:, None], 2, -1), np.split(second, 2, -1)
    shared = area(np.maximum(low, other_low), np.minimum(high, other_high))
    return shared / (area(low, high) + area(other_low, other_high) - shared)
