"""The losses of ROID, AdaContrast and replay: what each back end provides, and its arguments.

K is the number of classes, and D the width of the feature. A loss writes its value to `report`,
which no method has to wait for. Input that is not finite gives a gradient that is not.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from .buffer import Buffer

LIKELIHOOD_CLIP = 0.99
LIKELIHOOD_FLOOR = 1e-5
DIVERSITY_FLOOR = 1e-8
TEMPERATURE = 0.07
NEIGHBOURS = 10
SHORTEST = 1e-6  # a shorter feature has no direction, and so no gradient


class Appraisal(NamedTuple):
    diversity: float  # 1 - cos(p, m)
    logits: np.ndarray  # after prior correction
    probabilities: np.ndarray

    @classmethod
    def parse(cls, report: np.ndarray) -> Appraisal:
        return cls(float(report[0]), *report[1:].reshape(2, -1))


class RunningMean(NamedTuple):
    """Of the probabilities. The frame moves it by `rate`, into `next_mean`."""

    mean: Buffer
    next_mean: Buffer
    rate: float


class Table(NamedTuple):
    """Past frames. The first `used` rows are in use."""

    keys: Buffer  # [rows, D], of unit length
    values: Buffer  # [rows, K] probabilities, or [rows, 1] labels
    similarities: Buffer  # [rows], scratch
    used: int


class Losses(Protocol):
    def appraise(
        self,
        logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        window_rate: float,
        prior_rate: float,
    ) -> Appraisal:
        """ROID's diversity and corrected answer. `report` takes 1 + 2 K values.

        `history` is [3, K]: m, the window's mean probabilities, and the prior. Logits are centred
        and then scaled by K times the smoothed prior, so that an even prior changes nothing.
        """

    def likelihood_ratio(
        self,
        logits: Buffer,
        view_logits: Buffer | None,
        weight: float,
        logits_gradient: Buffer,
        view_gradient: Buffer,
        report: Buffer,
    ) -> None:
        """The soft likelihood ratio, plus the symmetric cross-entropy with any view."""

    def cross_entropy(
        self,
        logits: Buffer,
        label: int,
        weight: float,
        diversity: RunningMean | None,
        logits_gradient: Buffer,
        report: Buffer,
    ) -> None:
        """Weighted cross-entropy. Given a running mean, AdaContrast's diversity loss is added."""

    def vote(self, feature: Buffer, logits: Buffer, bank: Table, report: Buffer) -> int:
        """The top class of the nearest rows' mean probabilities, or of `logits` with no rows."""

    def contrast(
        self,
        feature: Buffer,
        key: Buffer,
        label: int,
        queue: Table,
        feature_gradient: Buffer,
        report: Buffer,
    ) -> None:
        """InfoNCE that draws the feature to `key`, and away from the rows with other labels."""

    def remember(self, feature: Buffer, value: Buffer | int, table: Table, row: int) -> None:
        """Store a feature's direction, with a label or the softmax of logits.

        What is not finite is stored as zeros, which are near nothing and vote for nothing.
        """
