"""ASR: adaptive and selective reset, with knowledge recovery and on-the-fly adjustment."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_tta.kernels import Recovery, ScoreRule, UpdateRule

from .parameters import Parameters
from .part import BATCH, Cause, Closing, Frame, Part

LONG_TERM_DECAY = 0.9
CALIBRATION_GROUPS = 4
CALIBRATION_DEVIATIONS = 4.0
SMALLEST_MARGIN = 0.25  # four groups can agree by chance, and a margin near 0 would reset often


@dataclass(frozen=True)
class AsrSettings:
    alpha0: float | None  # None measures the starting baseline on the first groups
    mu0: float
    lambda0: float
    r0: float
    lambda_r: float
    margin: float = 0.0  # above the concentration: the baseline starts and falls no nearer


class AdaptiveSelectiveReset(Part):
    """Judges groups of whole windows that hold at least a batch of frames.

    One frame's concentration is only its confidence, so shorter windows can't be judged alone.
    Another part must run the source model, for the disagreements that this one counts.
    """

    name = "asr"
    saved = (
        *("group_gradient", "square_sum", "theta_sum", "fisher", "anchor"),
        *("frames", "compared", "disagreements", "steps", "concentration"),
        *("groups", "folds", "weight", "baseline", "first_baseline"),
        *("calibrated_groups", "calibration_sum", "calibration_square_sum"),
    )

    def __init__(self, parameters: Parameters, settings: AsrSettings) -> None:
        self._parameters, self._settings = parameters, settings
        source = parameters.source
        buffers = [source.zeros() for _ in range(5)]
        self.group_gradient, self.square_sum, self.theta_sum, self.fisher, self.anchor = buffers
        self._recovery = Recovery(*buffers)

        self.frames = self.compared = self.disagreements = self.steps = 0  # in this group
        self.concentration = 0.0
        self.groups = 0  # since the last reset
        self.folds = 0
        self.weight = 0.0  # the paper's lambda
        self.baseline = self.first_baseline = 0.0
        self.calibrated_groups = 0
        self.calibration_sum = self.calibration_square_sum = 0.0
        self._apply_alpha0()

    @property
    def starting_baseline(self) -> float | None:
        """None while it is being measured."""
        return self.first_baseline if self.calibrated_groups >= CALIBRATION_GROUPS else None

    def start_from(self, baseline: float) -> None:
        self.baseline = self.first_baseline = baseline
        self.calibrated_groups = CALIBRATION_GROUPS
        self._apply_alpha0()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._apply_alpha0()

    def prepare(self, rule: ScoreRule) -> None:
        rule.logits_rate = 1 / (self.frames + 1)

    def commit(self, frame: Frame) -> None:
        self.frames += 1
        self.compared += frame.compared
        self.disagreements += frame.score.disagrees
        self.concentration = frame.score.concentration

    def plan(self, closing: Closing) -> None:
        update = closing.update
        update.recovery, update.recovery_weight = self._recovery, self.weight
        self.steps += update.step
        closes_group = self.frames >= BATCH
        # A group without a step still has a gradient: that of EATA's penalty.
        update.track = update.step or (closes_group and not self.steps)
        if closes_group:
            update.group_scale = 1 / max(self.steps, 1)
            self.groups += 1
            self._judge(update, inconsistency=self.disagreements / max(self.compared, 1))
            if update.keep >= 0:
                closing.cause = Cause.CONCENTRATION
            self.frames = self.compared = self.disagreements = self.steps = 0

    def _apply_alpha0(self) -> None:
        """The option outranks a baseline that a stored state began from."""
        if self._settings.alpha0:
            start = -math.log(self._settings.alpha0 * self._parameters.source.manifest.classes)
            if start != self.first_baseline:
                self.baseline = self.first_baseline = start
            self.calibrated_groups = CALIBRATION_GROUPS

    def _judge(self, update: UpdateRule, inconsistency: float) -> None:
        self.weight = self._settings.lambda0 * inconsistency**2
        if self.calibrated_groups < CALIBRATION_GROUPS:
            self._calibrate()
        elif self.concentration <= self.baseline:
            rate = self._settings.mu0 * (1 - inconsistency)
            target = min(self._with_margin(self.concentration), self.baseline)
            self.baseline += rate * (target - self.baseline)
        else:
            self._reset(update)

    def _calibrate(self) -> None:
        self.calibrated_groups += 1
        self.calibration_sum += self.concentration
        self.calibration_square_sum += self.concentration**2
        mean = self.calibration_sum / self.calibrated_groups
        variance = max(self.calibration_square_sum / self.calibrated_groups - mean**2, 0.0)
        margin = max(CALIBRATION_DEVIATIONS * math.sqrt(variance), SMALLEST_MARGIN)
        self.baseline = self.first_baseline = max(mean + margin, self._with_margin(mean))

    def _with_margin(self, concentration: float) -> float:
        """At most half way to 0, which no concentration passes."""
        return min(concentration + self._settings.margin, concentration / 2)

    def _reset(self, update: UpdateRule) -> None:
        update.fold_rate = 1 - LONG_TERM_DECAY if self.folds else 1.0
        update.fold_scale = 1 / self.groups
        excess = self.concentration - self.baseline
        fraction = min(1.0, self._settings.r0 + self._settings.lambda_r * excess)
        starts = self._parameters.source.tensor_starts
        tensors = starts.index(update.adapted)
        update.keep = starts[math.ceil((1 - fraction) * tensors)]
        self.folds += 1
        self.groups = 0
        self.baseline = self.first_baseline
