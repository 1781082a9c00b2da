"""A classifier's score without labels: do spoiled pictures still get the answers of home?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from .network import Outputs

# A class's standing is its mean margin in deviations, so that 1 is a recall of 84%, and 3 of 99.9%.
ASSURED = 1.0  # the standing that a class keeps at all times, if it has that when frozen
BORNE_OUT = 0.75  # true estimates give 0.85 to 1.1, and the most harmful ones under 0.6


@dataclass(frozen=True, eq=False)
class Grade:
    offset: np.ndarray  # to add to the scores
    agreement: float  # the expected recall, as a mean over the classes that home has
    harmless: bool


class Check:
    """Judges scores, one row for each trial picture, against the frozen model's on the same."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, frozen: np.ndarray) -> None:
        self._targets, self._answers = targets, targets.argmax(axis=1)
        self.classes = np.unique(self._answers)
        # A picture that the model was torn over at home says little by changing its answer.
        sureness = np.tanh(self._margins(targets) / 2) + 1e-6
        members = (self._answers == self.classes[:, None]) * weights * sureness
        self._members = members / members.sum(axis=1, keepdims=True)
        self._frozen = np.divide(*self._fit(frozen))
        self.frozen_agreement = _mean_recall(self._frozen)

    def grade(self, scores: np.ndarray) -> Grade:
        """Removes the mean error, then favours each class that does better when frozen."""
        offset = (self._members @ (self._targets - scores)).mean(axis=0)
        wanted = np.minimum(self._frozen, ASSURED)
        step = np.abs(self._margins(scores + offset)).mean() / 50
        for _ in range(200):
            means, deviations = self._fit(scores + offset)
            if not (short := means < wanted * deviations).any():
                break
            offset[self.classes[short]] += step
        harmless = np.isfinite(scores).all() and not short.any()
        return Grade(offset.astype(np.float32), _mean_recall(means / deviations), harmless)

    def loss(self, scores: np.ndarray) -> float:
        """The share of the targets' variance that the scores miss, whatever their offset.

        Unlike the agreement of so few pictures, it still falls once all of them are answered right.
        """
        return self._variance(scores - self._targets) / (self._variance(self._targets) + 1e-12)

    def _variance(self, scores: np.ndarray) -> float:
        weights, scores = self._members.mean(axis=0), scores - scores.mean(axis=1, keepdims=True)
        return float(weights @ np.square(scores - weights @ scores).sum(axis=1))

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        own = np.arange(scores.shape[1]) == self._answers[:, None]
        return np.asarray(scores[own] - np.where(own, -np.inf, scores).max(axis=1))

    def _fit(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of each class's margins, since a count of so few is too coarse."""
        margins = self._margins(scores)
        means = self._members @ margins
        variances = (self._members * (margins - means[:, None]) ** 2).sum(axis=1)
        # Half of each variance is pooled, so that a class with one picture has some.
        return means, np.sqrt((variances + variances.mean()) / 2) + 1e-6


def is_borne_out(
    at_home: Sequence[Outputs], imitated: Sequence[Outputs], real: Sequence[Outputs]
) -> bool:
    """Given the frozen model's outputs for good, spoiled and live pictures: did the real shift move
    its features as far as the estimate does? If not, a remedy would correct what never happened.

    The directions in which pictures differ from each other are left out, since subjects move those.
    """
    good, spoiled, live = (
        np.array([one.feature for one in each], float) for each in (at_home, imitated, real)
    )
    origin, end = good.mean(axis=0), spoiled.mean(axis=0)
    subjects, move = np.vstack([good - origin, spoiled - end]), end - origin
    products = subjects @ subjects.T
    products += (0.01 * products.diagonal().mean() + 1e-12) * np.eye(len(products))
    direction = move - np.linalg.solve(products, subjects @ move) @ subjects
    return bool((live.mean(axis=0) - origin) @ direction >= BORNE_OUT * move @ direction)


def _mean_recall(standings: np.ndarray) -> float:
    return float(np.mean([NormalDist().cdf(z) for z in np.nan_to_num(standings, nan=-np.inf)]))
