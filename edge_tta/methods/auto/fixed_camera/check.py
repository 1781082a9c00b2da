"""A classifier's score without labels: do spoiled pictures still get the answers of home?"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from .network import Outputs

BORNE_OUT = 0.75  # true estimates give 0.85 to 1.1, and the most harmful ones under 0.6


class Check:
    """Judges scores, one row for each trial picture, against the frozen model's on the same."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, frozen: np.ndarray) -> None:
        self._targets, self._answers = targets, targets.argmax(axis=1)
        # A picture that the model was torn over at home says little by changing its answer.
        sureness = np.tanh(self._margins(targets) / 2) + 1e-6
        members = (self._answers == np.unique(self._answers)[:, None]) * weights * sureness
        self._members = members / members.sum(axis=1, keepdims=True)
        self.frozen_agreement = self.agreement(frozen)

    def offset(self, scores: np.ndarray) -> np.ndarray:
        """What to add to the scores to remove their mean error."""
        return np.asarray((self._members @ (self._targets - scores)).mean(axis=0), np.float32)

    def agreement(self, scores: np.ndarray) -> float:
        """The expected recall, as a mean over the classes that home has.

        A normal distribution is fitted to each class's margins, since a count of so few is coarse.
        """
        margins = self._margins(scores)
        means = self._members @ margins
        variances = (self._members * (margins - means[:, None]) ** 2).sum(axis=1)
        # Half of each variance is pooled, so that a class with one picture has some.
        standings = means / (np.sqrt((variances + variances.mean()) / 2) + 1e-6)
        return float(np.mean([*map(NormalDist().cdf, np.nan_to_num(standings, nan=-np.inf))]))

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
