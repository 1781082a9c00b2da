"""What an adapter says of one frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_tta.kernels import Score


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's answer. It owns its arrays.

    If even the frozen model gives no finite answer, `index` is -1 and `confidence` is 0.
    """

    index: int
    label: str
    confidence: float
    probabilities: np.ndarray
    logits: np.ndarray
    frozen: Result | None = None  # the frozen model's answer, given `with_frozen`


def result_of(labels: Sequence[str], score: Score, frozen: Score | None = None) -> Result:
    other = result_of(labels, frozen) if frozen else None
    if not score.finite:
        uniform = np.full(len(labels), 1 / len(labels), np.float32)
        return Result(-1, "", 0.0, uniform, np.zeros_like(uniform), other)
    index = int(score.logits.argmax())
    arrays = score.probabilities.copy(), score.logits.copy()
    return Result(index, labels[index], float(score.probabilities[index]), *arrays, other)
