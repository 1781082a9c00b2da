"""ASR: When and Where to Reset Matters for Long-Term Test-Time Adaptation (Lim et al., 2026).

When the concentration C = -H(softmax(mean z)) passes a baseline, theta's last layers return to the
source, and a penalty recovers what they knew. Disagreement with the source model sets both rates.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edge_tta.kernels import Buffer, Recovery, Score, UpdateRule
from edge_tta.runtime.engine import Workspace

from ..parts import BATCH, Saved, Setup, StreamedModel

LONG_TERM_DECAY = 0.9
CALIBRATION_GROUPS = 4
CALIBRATION_DEVIATIONS = 4.0
SMALLEST_MARGIN = 0.25  # four groups can agree by chance, and a margin near 0 would reset often


class AdaptiveSelectiveReset(Saved):
    """Judges groups of whole windows that hold at least a batch of frames.

    One frame's concentration is only its confidence, so shorter windows can't be judged alone.
    """

    name = "asr"
    saved = (
        *("group_gradient", "square_sum", "theta_sum", "fisher", "anchor"),
        *("frames", "compared", "disagreements", "steps", "concentration"),
        *("groups", "folds", "weight", "baseline", "first_baseline"),
        *("calibrated_groups", "calibration_sum", "calibration_square_sum"),
    )

    def __init__(self, setup: Setup, margin: float = 0.0) -> None:
        """The baseline starts `margin` above the concentration, and falls no nearer."""
        source, get = setup.source, setup.options.get
        self._source, self._margin = source, margin
        self._alpha0 = get("alpha0", None)  # None measures the baseline on the first groups
        self._mu0, self._lambda0 = get("mu0", 0.15), get("lambda0", 5.0)
        self._r0, self._lambda_r = get("r0", 0.5), get("lambda_r", 20.0)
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

    @property
    def logits_rate(self) -> float:
        """For the group's mean logits, which the scorer keeps."""
        return 1 / (self.frames + 1)

    def commit(self, score: Score, compared: bool) -> None:
        self.frames += 1
        self.compared += compared
        self.disagreements += score.disagrees
        self.concentration = score.concentration

    def close_window(self, update: UpdateRule) -> UpdateRule:
        """The update with ASR's penalty, its sums and any reset."""
        self.steps += update.step
        closes_group = self.frames >= BATCH
        # A group without a step still has a gradient: that of EATA's penalty.
        track = update.step or (closes_group and not self.steps)
        update = replace(update, recovery=self._recovery, recovery_weight=self.weight, track=track)
        if closes_group:
            update.group_scale = 1 / max(self.steps, 1)
            self.groups += 1
            self._judge(update, inconsistency=self.disagreements / max(self.compared, 1))
            self.frames = self.compared = self.disagreements = self.steps = 0
        return update

    def _apply_alpha0(self) -> None:
        """The option outranks a baseline that a stored state began from."""
        if self._alpha0:
            start = -math.log(self._alpha0 * self._source.manifest.classes)
            if start != self.first_baseline:
                self.baseline = self.first_baseline = start
            self.calibrated_groups = CALIBRATION_GROUPS

    def _judge(self, update: UpdateRule, inconsistency: float) -> None:
        self.weight = self._lambda0 * inconsistency**2
        if self.calibrated_groups < CALIBRATION_GROUPS:
            self._calibrate()
        elif self.concentration <= self.baseline:
            rate = self._mu0 * (1 - inconsistency)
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
        return min(concentration + self._margin, concentration / 2)

    def _reset(self, update: UpdateRule) -> None:
        update.fold_rate = 1 - LONG_TERM_DECAY if self.folds else 1.0
        update.fold_scale = 1 / self.groups
        excess = self.concentration - self.baseline
        fraction = min(1.0, self._r0 + self._lambda_r * excess)
        starts = self._source.tensor_starts
        tensors = starts.index(update.adapted)
        update.keep = starts[math.ceil((1 - fraction) * tensors)]
        self.folds += 1
        self.groups = 0
        self.baseline = self.first_baseline


class StreamedSource(StreamedModel):
    """The source model as the authors compare with it: its own theta, and the stream's statistics.

    The adapted model's statistics won't do. They cancel most of what theta has learned in the layer
    before, so beside the source's theta they make a model that disagrees on every frame.
    """

    name = "streamed_source"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.source, setup.source.theta)
        self._adapted, self._every = setup.parameters, 1 if setup.window >= BATCH else 8
        # Staging and folding never share a frame, which keeps it to four launches on a GPU.
        self._sampled_every = max(self._every, 2)

    def reference(self) -> Buffer | None:
        """The affine, if the next frame is to be compared with this model."""
        affine = self.affine
        return None if self._adapted.frames % self._every else affine

    def stage(self, workspace: Workspace) -> bool:
        """Whether its pass left statistics to commit."""
        if self._adapted.frames % self._sampled_every or not self._streams:
            return False
        # The rate keeps up with the adapted model's statistics, which see every frame.
        return self._stage_statistics(workspace, self._rate(self._sampled_every))
