"""A sum of gradients with respect to theta that only ever takes finite terms."""

from __future__ import annotations

from edge_tta.kernels import Buffer, NewGradient, Norms
from edge_tta.runtime.engine import Workspace

from .counters import Counters
from .parameters import SourceParameters


class GradientSum:
    def __init__(self, source: SourceParameters, counters: Counters) -> None:
        self._source, self._counters = source, counters
        self.total, self._next = source.zeros(), source.zeros()

    def backward(
        self, workspace: Workspace, logits_gradient: Buffer, feature_gradient: Buffer | None = None
    ) -> NewGradient:
        """Run the backward pass. Its result is yet to be staged."""
        gradient = workspace.backward(logits_gradient, feature_gradient)
        self._counters.backward_passes += 1
        return NewGradient(gradient, self.total, self._next)

    def stage(self, workspace: Workspace, logits_gradient: Buffer, norms: Norms) -> bool:
        """`norms` are those that the forward pass was folded with."""
        return self._source.kernels.stage(norms, None, self.backward(workspace, logits_gradient))

    def commit(self) -> None:
        self.total.swap(self._next)
