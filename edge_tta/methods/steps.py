"""Steps: when a window closes, and which gradient it ends with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edge_tta.kernels import ScoreRule

from .counters import Counters
from .gradient_sum import GradientSum
from .parameters import Parameters
from .part import Closing, Frame, Part
from .scorer import Scorer


@dataclass(frozen=True)
class Optimiser:
    lr: float
    momentum: float
    nesterov: bool


class Window(Part):
    """Closes after a number of frames and takes no step, which is all that `stats` needs."""

    name = "step"
    saved: ClassVar[tuple[str, ...]] = ("elapsed", "frames")

    def __init__(self, parameters: Parameters, counters: Counters, length: int) -> None:
        self._parameters, self._length = parameters, length
        self._sum = GradientSum(parameters.source, counters)
        self.gradient_sum = self._sum.total
        self.elapsed = 0  # also counts frames that were not admitted
        self.frames = 0

    def is_due(self) -> bool:
        return self.elapsed >= self._length

    def stage(self, frame: Frame) -> bool:
        return self._parameters.stage_with(frame.workspace, None)

    def commit(self, frame: Frame) -> None:
        self.frames += 1

    def plan(self, closing: Closing) -> None:
        closing.elapsed, closing.frames = self.elapsed, self.frames
        self.elapsed = self.frames = 0


class PlainStep(Window):
    """One step on the mean gradient of the window's accepted frames, and none if there are none."""

    saved = (*Window.saved, "accepted", "gradient_sum")

    def __init__(
        self,
        parameters: Parameters,
        counters: Counters,
        length: int,
        scorer: Scorer,
        optimiser: Optimiser,
    ) -> None:
        super().__init__(parameters, counters, length)
        self._scorer, self._optimiser, self._counters = scorer, optimiser, counters
        self.accepted = 0

    def stage(self, frame: Frame) -> bool:
        if not frame.score.selected:
            return super().stage(frame)
        gradient = self._sum.backward(frame.workspace, self._scorer.logits_gradient)
        return self._parameters.stage_with(frame.workspace, gradient)

    def commit(self, frame: Frame) -> None:
        super().commit(frame)
        if frame.score.selected:
            self._sum.commit()
            self.accepted += 1

    def plan(self, closing: Closing) -> None:
        super().plan(closing)
        update, optimiser = closing.update, self._optimiser
        update.lr, update.momentum = optimiser.lr, optimiser.momentum
        update.nesterov = optimiser.nesterov
        update.step = self.accepted > 0
        update.gradient_scale = 1 / max(self.accepted, 1)
        closing.accepted, self.accepted = self.accepted, 0


class CountedStep(PlainStep):
    """Steps on a count of accepted frames, because a full step on a handful of them does harm.

    A window that is slow to fill closes anyway, with a step that is smaller in proportion.
    """

    PATIENCE = 16  # the longest wait, in multiples of the count

    def is_due(self) -> bool:
        return self.accepted >= self._length or self.elapsed >= self.PATIENCE * self._length

    def plan(self, closing: Closing) -> None:
        super().plan(closing)
        closing.update.gradient_scale = 1 / max(closing.accepted, self._length)


class PictureStep(PlainStep):
    """Keeps pictures until its window closes, to run them again then."""

    def __init__(
        self,
        parameters: Parameters,
        counters: Counters,
        length: int,
        scorer: Scorer,
        optimiser: Optimiser,
    ) -> None:
        super().__init__(parameters, counters, length, scorer, optimiser)
        self._picture_shape = (*parameters.source.manifest.preprocessing.size, 3)
        self.pictures: list[np.ndarray] = []

    def state(self) -> dict[str, np.ndarray]:
        pictures = np.array(self.pictures, np.uint8).reshape(-1, *self._picture_shape)
        return {**super().state(), "pictures": pictures}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if "pictures" in arrays:
            self.pictures = list(arrays["pictures"].reshape(-1, *self._picture_shape))


class SharpnessAwareStep(PictureStep):
    """SAR's step: the gradient at a theta moved uphill, from the frames that stay reliable there.

    The move depends on the whole window, so its accepted pictures are kept until it closes.
    """

    def __init__(
        self,
        parameters: Parameters,
        counters: Counters,
        length: int,
        scorer: Scorer,
        optimiser: Optimiser,
        radius: float,
        entropy_limit: float,
    ) -> None:
        super().__init__(parameters, counters, length, scorer, optimiser)
        self._radius, self._rule = radius, ScoreRule(entropy_limit=entropy_limit)
        self._perturbed, self._affine = parameters.source.zeros(), parameters.source.zeros()

    def commit(self, frame: Frame) -> None:
        super().commit(frame)
        if frame.score.selected:
            self.pictures.append(frame.picture)

    def plan(self, closing: Closing) -> None:
        if self.pictures:
            entropies = self._second_pass(closing)
            self.accepted = len(entropies)
            closing.loss = sum(entropies) / max(len(entropies), 1)
        super().plan(closing)

    def _second_pass(self, closing: Closing) -> list[float]:
        parameters, workspace = self._parameters, closing.workspace
        source, norms = parameters.source, parameters.norms
        source.kernels.perturb(
            parameters.theta,
            self.gradient_sum,
            closing.update.adapted,
            self._radius,
            self._perturbed,
        )
        source.kernels.fold(self._perturbed, norms, self._affine)
        self.gradient_sum.clear()
        pictures, self.pictures = self.pictures, []
        entropies = []
        for picture in pictures:
            workspace.show(picture)
            self._counters.forward_passes += 1
            score = self._scorer.score(workspace.forward(self._affine), self._rule)
            if score.finite and not score.selected:
                continue
            if score.finite and self._sum.stage(workspace, self._scorer.logits_gradient, norms):
                self._sum.commit()
                entropies.append(score.entropy)
            else:
                self._counters.skipped_frames += 1
        return entropies
