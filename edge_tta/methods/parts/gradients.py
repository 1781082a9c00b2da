"""A sum of gradients with respect to theta, and the counted passes that add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from edge_tta.kernels import Buffer, NewGradient, Norms
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from .counters import Counters
from .saved import Saved


class Term(NamedTuple):
    """One picture's part of a loss."""

    gradient: NewGradient | None = None  # None leaves the picture out
    commit: Callable[[], None] | None = None  # what else to keep, if the whole frame is finite
    value: float = 0.0  # for `replay` to add up


class Replayed(NamedTuple):
    total: float  # of the values of the terms that were added
    skipped: int  # pictures that were not finite


class GradientSum(Saved):
    """It only ever takes finite terms: each is staged, and then committed."""

    name = "step"
    saved = ("accepted", "gradient_sum")

    def __init__(self, source: SourceParameters, counters: Counters) -> None:
        self._kernels, self._counters = source.kernels, counters
        self.gradient_sum, self._next, self._partial = (source.zeros() for _ in range(3))
        self.accepted = 0

    def forward(self, workspace: Workspace, picture: np.ndarray, affine: Buffer) -> Buffer:
        workspace.show(picture)
        self._counters.forward_passes += 1
        return workspace.forward(affine)

    def backward(
        self, workspace: Workspace, logits_gradient: Buffer, feature_gradient: Buffer | None = None
    ) -> NewGradient:
        """Its result is yet to be staged."""
        gradient = workspace.backward(logits_gradient, feature_gradient)
        self._counters.backward_passes += 1
        return NewGradient(gradient, self.gradient_sum, self._next)

    def after_staged(self, gradient: NewGradient) -> NewGradient:
        """The same, to be added to the gradient that was last staged, and committed with it."""
        self._partial.swap(self._next)
        return gradient._replace(total=self._partial)

    def stage(
        self, gradient: NewGradient | None, norms: Norms, after: NewGradient | None = None
    ) -> bool:
        """Whether it is finite. `norms` are those that its forward pass was folded with."""
        if gradient is None:
            return True
        return self._kernels.stage(norms, None, self.after_staged(gradient) if after else gradient)

    def commit(self) -> None:
        self.gradient_sum.swap(self._next)
        self.accepted += 1

    def clear(self) -> None:
        self.gradient_sum.clear()
        self.accepted = 0

    def replay(
        self,
        workspace: Workspace,
        pictures: Iterable[np.ndarray],
        affine: Buffer,
        norms: Norms,
        loss: Callable[[int, Buffer], Term | None],
    ) -> Replayed:
        """Run kept pictures, and add their terms. `loss` takes a picture's place and its logits."""
        total, skipped = 0.0, 0
        for place, picture in enumerate(pictures):
            term = loss(place, self.forward(workspace, picture, affine))
            if term is None or not self.stage(term.gradient, norms):
                skipped += 1
            elif term.gradient:
                self.commit()
                total += term.value
        return Replayed(total, skipped)
