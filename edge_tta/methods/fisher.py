"""EATA's penalty, which holds the values that matter to the source model near where they began."""

from __future__ import annotations

from edge_tta.kernels import Buffer, Norms, ScoreRule
from edge_tta.runtime.engine import Workspace

from .counters import Counters
from .gradient_sum import GradientSum
from .parameters import Parameters, SourceParameters
from .part import BATCH, Closing, Frame, Part
from .scorer import Scorer

STREAM_FRAMES = 2 * BATCH


class FisherEstimate(Part):
    """The mean square of a batch's mean gradient, for cross-entropy against the top class.

    Squaring single frames' gradients would make it up to 64 times what EATA's weight expects.
    """

    name = "fisher"
    saved = ("values", "group_sum", "in_group", "groups")
    survives_reset = True

    def __init__(self, source: SourceParameters, counters: Counters | None = None) -> None:
        self._kernels = source.kernels
        self._scorer = Scorer(source)
        self._sum = GradientSum(source, counters or Counters())
        self.values, self.group_sum = source.zeros(), self._sum.total
        self.in_group = self.groups = 0

    def measure(self, workspace: Workspace, norms: Norms) -> bool:
        """Stage the gradient of the workspace's last forward pass. False if it is not finite."""
        score = self._scorer.score(workspace.buffer("logits"), ScoreRule(pseudo_label=True))
        return score.finite and self._sum.stage(workspace, self._scorer.logits_gradient, norms)

    def include(self) -> None:
        self._sum.commit()
        self.in_group += 1
        if self.in_group >= BATCH:
            self.close_group()

    def close_group(self) -> None:
        if self.in_group:
            self.groups += 1
            self._kernels.blend(
                self.values, self.group_sum, 1 / self.groups, 1 / self.in_group, True
            )
            self.group_sum.clear()
            self.in_group = 0


class FirstFramesFisher(FisherEstimate):
    """The estimate for a bundle that was exported without calibration images."""

    def __init__(self, parameters: Parameters, counters: Counters) -> None:
        super().__init__(parameters.source, counters)
        self._parameters = parameters

    @property
    def _complete(self) -> bool:
        return self.groups * BATCH >= STREAM_FRAMES

    def stage(self, frame: Frame) -> bool:
        return self._complete or self.measure(frame.workspace, self._parameters.norms)

    def commit(self, frame: Frame) -> None:
        if not self._complete:
            self.include()


class FisherPenalty(Part):
    name = "fisher_penalty"

    def __init__(self, fisher: Buffer, weight: float) -> None:
        self._fisher, self._weight = fisher, weight

    def plan(self, closing: Closing) -> None:
        closing.update.fisher, closing.update.fisher_weight = self._fisher, self._weight
