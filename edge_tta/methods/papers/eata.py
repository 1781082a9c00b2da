"""ETA and EATA: Efficient Test-Time Model Adaptation without Forgetting (Niu et al., 2022).

ETA keeps frames with H < E0 and cos(p, m) < eps, and steps on the mean of exp(E0 - H) H.
EATA adds beta sum F (theta - theta0)^2, where F is a Fisher estimate.
"""

from __future__ import annotations

import math
from dataclasses import replace

from edge_tta.kernels import Average, Norms, Score, ScoreRule
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ..parts import GradientSum, Method, Penalty, Saved, Scorer, Setup
from ..parts.averages import BATCH, filtered_rate
from ..parts.counters import Counters
from .tent import tent

BETA = 2000.0
FEWEST_FOR_COSINES = 10  # classes
FISHER_FRAMES = 2 * BATCH  # of the stream, for a bundle that has no estimate


def eta(setup: Setup) -> Method:
    return with_filters(tent(setup), setup, setup.published)


def eata(setup: Setup) -> Method:
    return replace(eta(setup), penalty=fisher_penalty(setup, BETA))


def with_filters(method: Method, setup: Setup, published: bool) -> Method:
    # No prediction's cosine with a uniform m is below 1 / sqrt(K), so the limit must follow K.
    scaled = 0.05 * math.sqrt(1000 / setup.classes)
    eps = setup.options.get("eps", scaled if setup.classes >= FEWEST_FOR_COSINES else None)
    e0 = setup.entropy_limit
    if eps is None:
        return replace(method, rule=lambda: ScoreRule(e0, weighted=True))
    redundancy = RedundancyFilter(setup.scorer, published)

    def rule() -> ScoreRule:
        rate = 1 / (redundancy.in_window + 1)
        return ScoreRule(e0, eps, True, average_reliable=not published, probabilities_rate=rate)

    return replace(method, rule=rule, average=redundancy)


def fisher_penalty(setup: Setup, beta: float) -> Penalty:
    weight = setup.options.get("beta", beta)
    if setup.source.fisher is not None:
        return Penalty(setup.source.fisher, weight)
    estimate = FisherEstimate(setup.source, setup.counters)
    return Penalty(estimate.values, weight, estimate)


class RedundancyFilter(Saved):
    """Keeps m, the average of recent predictions.

    As published, only accepted frames move m, so a camera that stays on one class stalls for good.
    Away from the published setting, every reliable frame moves it, at the same pace per frame.
    """

    name = "redundancy_filter"
    saved = ("in_window", "in_average")

    def __init__(self, scorer: Scorer, published: bool) -> None:
        self._scorer, self._published = scorer, published
        self.in_window = self.in_average = 0

    def commit(self, score: Score) -> None:
        self.in_window += score.selected if self._published else score.reliable

    def close_window(self, frames: int) -> Average | None:
        if not self.in_window:
            return None
        rate = filtered_rate(self.in_average, self.in_window, frames, self._published)
        self.in_average, self.in_window = self.in_average + self.in_window, 0
        return Average(self._scorer.accepted_average, self._scorer.window_probabilities, rate)

    def forget(self) -> None:
        self._scorer.accepted_average.clear()
        self.in_average = 0


class FisherEstimate(Saved):
    """The mean square of a batch's mean gradient, for cross-entropy against the top class.

    Squaring single frames' gradients would make it up to 64 times what beta expects.
    """

    name = "fisher"
    saved = ("values", "group_sum", "in_group", "groups")
    survives_reset = True

    def __init__(self, source: SourceParameters, counters: Counters | None = None) -> None:
        self._kernels, self._scorer = source.kernels, Scorer(source)
        self._sum = GradientSum(source, counters or Counters())
        self.values, self.group_sum = source.zeros(), self._sum.gradient_sum
        self.in_group = self.groups = 0

    @property
    def measuring(self) -> bool:
        return self.groups * BATCH < FISHER_FRAMES

    def stage(self, workspace: Workspace, norms: Norms) -> bool:
        """The gradient of the workspace's last forward pass. False if it is not finite."""
        if not self._scorer.score(workspace.buffer("logits"), ScoreRule(pseudo_label=True)).finite:
            return False
        return self._sum.stage(self._sum.backward(workspace, self._scorer.logits_gradient), norms)

    def commit(self) -> None:
        self._sum.commit()
        self.in_group += 1
        if self.in_group >= BATCH:
            self.close_group(self.in_group)

    def close_group(self, size: int) -> None:
        self.groups += 1
        self._kernels.blend(self.values, self.group_sum, 1 / self.groups, 1 / size, True)
        self._sum.clear()
        self.in_group = 0
