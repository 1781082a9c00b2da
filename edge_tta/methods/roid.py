"""ROID: diversity and certainty weights, its two losses, weight ensembling and prior correction."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from edge_tta.kernels import Average, Buffer, NewGradient, Score
from edge_tta.kernels.triton_losses import losses_of
from edge_tta.runtime.engine import Workspace

from .counters import Counters
from .decay import window_rate
from .objectives import DECAY
from .parameters import Parameters, SourceParameters
from .part import BATCH, Closing, Frame, Part
from .scorer import Scorer
from .steps import Optimiser, PictureStep, PlainStep, Window
from .views import roid_view

TEMPERATURE = 1 / 3
ENSEMBLING = 0.99  # of theta is kept, for each batch
SMALLEST_RANGE = 1e-6  # float32 rounds a cosine by a tenth of this


class Appraiser(Part):
    """Measures how unlike recent predictions each frame is, and corrects the answer by them."""

    name = "roid"
    saved = ("history", "in_window")

    def __init__(self, source: SourceParameters, corrects_prior: bool) -> None:
        classes, memory = source.manifest.classes, source.kernels.memory
        self._losses, self._corrects_prior = losses_of(source.kernels), corrects_prior
        self._even = memory.of(np.full(classes, 1 / classes))
        self.history = memory.of(np.full(3 * classes, 1 / classes))
        self._next_history, self._report = memory.zeros(3 * classes), memory.report(1 + 2 * classes)
        self._average, self._window_mean, _ = self.history.rows(3)
        self.in_window = 0
        self.diversity = 0.0  # of the frame that was last answered

    def answer(self, logits: Buffer, score: Score) -> Score:
        rates = 1 / (self.in_window + 1), 1 / BATCH
        self.diversity, corrected, probabilities = self._losses.appraise(
            logits, self.history, self._next_history, self._report, *rates
        )
        if not self._corrects_prior:
            return score
        return score._replace(logits=corrected, probabilities=probabilities)

    def commit(self, frame: Frame) -> None:
        self.history.copy_from(self._next_history)
        self.in_window += 1

    def plan(self, closing: Closing) -> None:
        rate = window_rate(DECAY, self.in_window)
        closing.update.average = Average(self._average, self._window_mean, rate)
        self.in_window = 0

    def finish(self, closing: Closing) -> None:
        if closing.update.keep >= 0:
            self._average.copy_from(self._even)


def weight_among(peers: np.ndarray, diversity: float, entropy: float) -> float:
    """0 for a frame that is left out. `peers` has the diversity and entropy of other frames."""
    if not len(peers) or np.ptp(peers, axis=0).min() < SMALLEST_RANGE:
        return 1.0
    if diversity < peers[:, 0].mean():
        return 0.0
    places = (np.array([diversity, entropy]) - peers.min(axis=0)) / np.ptp(peers, axis=0)
    diverse, uncertain = places.clip(0, 1)
    return math.exp(diverse * (1 - uncertain) / TEMPERATURE)


class RoidStep(PlainStep):
    """Weighs each frame against the batch before it, so no window is too short."""

    saved = (*PlainStep.saved, "windows")

    def __init__(
        self,
        parameters: Parameters,
        counters: Counters,
        length: int,
        scorer: Scorer,
        optimiser: Optimiser,
        appraiser: Appraiser,
        consistency: bool,
    ) -> None:
        super().__init__(parameters, counters, length, scorer, optimiser)
        source, classes = parameters.source, parameters.source.manifest.classes
        self._appraiser, self._consistency = appraiser, consistency
        self._losses, memory = losses_of(source.kernels), source.kernels.memory
        self._outputs = memory.zeros(classes), memory.zeros(classes), memory.report(1)
        self._with_view = source.zeros()
        self._peers = np.zeros((0, 2))
        self._weight = 0.0
        self.windows = 0  # seeds the view, which a window's frames share

    def stage(self, frame: Frame) -> bool:
        self._weight = weight_among(self._peers, self._appraiser.diversity, frame.score.entropy)
        if not self._weight:
            return Window.stage(self, frame)
        gradient = self._gradient(frame.workspace, frame.picture, self._weight)
        return gradient is not None and self._parameters.stage_with(frame.workspace, gradient)

    def commit(self, frame: Frame) -> None:
        self.frames += 1
        own = [self._appraiser.diversity, frame.score.entropy]
        self._peers = np.vstack([self._peers, own])[-max(self.frames, BATCH) :]
        if self._weight:
            self._sum.commit()
            self.accepted += 1

    def plan(self, closing: Closing) -> None:
        super().plan(closing)
        closing.update.gradient_scale = 1 / max(closing.frames, 1)
        self.windows += 1

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "peers": self._peers}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._peers = arrays.get("peers", self._peers).reshape(-1, 2)

    def _gradient(
        self, workspace: Workspace, picture: np.ndarray, weight: float
    ) -> NewGradient | None:
        """For the picture whose pass the workspace holds. None if its view's is not finite."""
        parameters, logits = self._parameters, workspace.buffer("logits")
        of_picture, of_view, _ = self._outputs
        if not self._consistency:
            self._losses.likelihood_ratio(logits, None, weight, *self._outputs)
            return self._sum.backward(workspace, of_picture)
        # Each backward pass needs both passes' logits, so the view can't take the same workspace.
        with workspace.another() as beside:
            beside.show(roid_view(picture, np.random.default_rng(self.windows)))
            self._counters.forward_passes += 1
            view_logits = beside.forward(parameters.affine)
            self._losses.likelihood_ratio(logits, view_logits, weight, *self._outputs)
            first = self._sum.backward(beside, of_view)._replace(next_total=self._with_view)
            if not parameters.source.kernels.stage(parameters.norms, None, first):
                return None
        return self._sum.backward(workspace, of_picture)._replace(total=self._with_view)


class WholeWindowRoidStep(RoidStep, PictureStep):
    """The paper's form: frames are weighed within their window, and run again when it closes."""

    def stage(self, frame: Frame) -> bool:
        return Window.stage(self, frame)

    def commit(self, frame: Frame) -> None:
        super().commit(frame)
        self.pictures.append(frame.picture)

    def plan(self, closing: Closing) -> None:
        parameters, workspace = self._parameters, closing.workspace
        pictures, self.pictures = self.pictures, []
        peers = self._peers[len(self._peers) - len(pictures) :]
        for picture, own in zip(pictures, peers, strict=True):
            if weight := weight_among(peers, *own):
                workspace.show(picture)
                self._counters.forward_passes += 1
                workspace.forward(parameters.affine)
                gradient = self._gradient(workspace, picture, weight)
                if gradient and parameters.source.kernels.stage(parameters.norms, None, gradient):
                    self._sum.commit()
                    self.accepted += 1
                else:
                    self._counters.skipped_frames += 1
        super().plan(closing)


class WeightEnsembling(Part):
    """Draws theta towards an anchor, which is the source until ASR moves it. It follows ASR."""

    name = "ensembling"
    saved = ("anchor", "moved")

    def __init__(self, parameters: Parameters, takes_resets: bool) -> None:
        self._parameters, self._takes_resets = parameters, takes_resets
        self.anchor, self.moved = parameters.source.zeros(), False
        self._keep = -1

    def plan(self, closing: Closing) -> None:
        self._keep = closing.update.keep if self._takes_resets else -1
        if self._keep >= 0:
            closing.update.keep = self.anchor.size  # this still clears the momentum

    def finish(self, closing: Closing) -> None:
        parameters, source = self._parameters, self._parameters.source.theta
        rate = window_rate(ENSEMBLING, closing.frames)
        parameters.move_towards(self.anchor if self.moved else source, rate)
        if self._keep >= 0:
            kept, rest = parameters.theta.read()[: self._keep], source.read()[self._keep :]
            self.anchor.write(np.concatenate([kept, rest]))
            self.moved = True
