"""Objectives: which frames enter the loss, and with what weight."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from edge_tta.kernels import Average, Buffer, Score, ScoreRule

from .parameters import Parameters
from .part import BATCH, Closing, Frame, Part, moving_rate
from .scorer import Scorer

DECAY = 0.9  # of m, for each batch


class EntropyFilter(Part):
    """Learn only from frames with entropy under a limit; EATA also weights them by the margin."""

    name = "entropy_filter"

    def __init__(self, limit: float, weighted: bool) -> None:
        self._limit, self._weighted = limit, weighted

    def prepare(self, rule: ScoreRule) -> None:
        rule.entropy_limit, rule.weighted = self._limit, self._weighted


class RedundancyFilter(Part):
    """EATA's second filter: reject a prediction that resembles m, the average of recent ones.

    As published, only accepted frames move m, so a camera that stays on one class stalls for good.
    Away from the published setting, every reliable frame moves it, at the same pace per frame.
    """

    name = "redundancy_filter"
    saved = ("in_window", "in_average")

    def __init__(self, scorer: Scorer, limit: float, published: bool) -> None:
        self._scorer = scorer
        self._limit, self._published = limit, published
        self.in_window = self.in_average = 0

    def prepare(self, rule: ScoreRule) -> None:
        rule.similarity_limit = self._limit
        rule.average_reliable = not self._published
        rule.probabilities_rate = 1 / (self.in_window + 1)

    def commit(self, frame: Frame) -> None:
        self.in_window += frame.score.selected if self._published else frame.score.reliable

    def plan(self, closing: Closing) -> None:
        if self.in_window:
            if self._published:
                rate = 1 - DECAY if self.in_average else 1.0
            else:
                floor = 1 - DECAY ** (closing.frames / BATCH)
                rate = moving_rate(self.in_average, self.in_window, floor)
            average, window = self._scorer.accepted_average, self._scorer.window_probabilities
            closing.update.average = Average(average, window, rate)
            self.in_average += self.in_window
            self.in_window = 0

    def finish(self, closing: Closing) -> None:
        if closing.update.keep >= 0:
            self._scorer.accepted_average.clear()
            self.in_average = 0


class ClassQuota(Part):
    """Takes the second filter's place where classes are too few for a cosine to tell them apart.

    Each class gets an even share of a window. Otherwise one that fills the stream would make
    nearly all of the gradient, and the model would learn to answer with it.
    """

    name = "class_quota"

    def __init__(self, classes: int, window: int) -> None:
        self._quota = math.ceil(window / classes)
        self._accepted = np.zeros(classes, np.int64)
        self._top = 0

    def answer(self, logits: Buffer, score: Score) -> Score:
        if not score.selected:
            return score
        self._top = int(logits.read().argmax())  # the gradient sharpens this, not the mixed answer
        return score._replace(selected=bool(self._accepted[self._top] < self._quota))

    def commit(self, frame: Frame) -> None:
        self._accepted[self._top] += frame.score.selected

    def plan(self, closing: Closing) -> None:
        self._accepted[:] = 0

    def state(self) -> dict[str, np.ndarray]:
        return {"accepted": self._accepted.copy()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        accepted = arrays.get("accepted", self._accepted)
        if (accepted.shape, accepted.dtype) != (self._accepted.shape, self._accepted.dtype):
            raise ValueError(f"{self.name}.accepted has the wrong shape or type")
        self._accepted = accepted.copy()


class WaitForStatistics(Part):
    """Accept no frame while the statistics still move fast: its gradient would soon be stale."""

    name = "wait_for_statistics"

    def __init__(self, parameters: Parameters, frames: int) -> None:
        self._parameters, self._frames = parameters, frames

    def prepare(self, rule: ScoreRule) -> None:
        if self._parameters.frames < self._frames or self._parameters.share_in_use < 1:
            rule.entropy_limit = -1.0
