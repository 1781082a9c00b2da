"""Six scores of how well a model still knows a picture's class, from 0 to 1 (fully retained).

Their names and purposes are from The Gentle Collapse (2026). The formulas are our reconstruction.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Standing(NamedTuple):
    """All that the scores need to know of one answer."""

    rank: int  # of the true class: 1 is best, and ties count against it
    log_probability: float  # of the true class
    confidence: float  # the top probability

    @classmethod
    def of(cls, logits: np.ndarray, label: int) -> Standing:
        if not np.isfinite(logits).all():  # no answer knows no class
            return cls(len(logits), -float(np.log(len(logits))), 1 / len(logits))
        shifted = logits.astype(np.float64) - logits.max()
        total = float(np.exp(shifted).sum())
        rank = int(np.sum(logits >= logits[label]))
        return cls(rank, float(shifted[label] - np.log(total)), 1 / total)


def retention(
    rank: np.ndarray, log_probability: np.ndarray, confidence: np.ndarray, classes: int
) -> dict[str, np.ndarray]:
    """Each score, for arrays of the fields of `Standing`."""
    probability, log_classes = np.exp(log_probability), np.log(classes)
    return {
        "tlr": 1 - (rank - 1) / (classes - 1),
        "log_tlr": 1 - np.log(rank) / log_classes,
        "reciprocal_tlr": (classes / rank - 1) / (classes - 1),
        "ctl": probability,
        "cm": 1 - np.maximum(confidence - probability, 0),
        "nkl": np.maximum(1 + log_probability / log_classes, 0),
    }


def overall(scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in scores.items()}


def by_class(scores: Mapping[str, np.ndarray], labels: np.ndarray) -> dict[int, dict[str, float]]:
    counts = np.bincount(labels)
    sums = {name: np.bincount(labels, values) for name, values in scores.items()}
    return {
        int(label): {name: float(total[label] / counts[label]) for name, total in sums.items()}
        for label in np.flatnonzero(counts)
    }


@dataclass(frozen=True)
class Retention:
    """The six scores on a bundle's probe set, by name, as of its last whole round."""

    rounds: int
    scores: dict[str, float]
    source: dict[str, float]  # what the frozen model scores
    trend: dict[str, float]  # the change for each round, over the last three
    by_class: dict[int, dict[str, float]]
    trend_by_class: dict[int, dict[str, float]]
