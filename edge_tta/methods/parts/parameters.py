"""Theta and the normalisation statistics, and the affine that they fold into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from edge_tta.kernels import Buffer, NewGradient, NewMoments, Norms, UpdateRule
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from .averages import SLOW, moving_rate
from .saved import Saved

SOURCE_WEIGHT = 4  # the stored statistics count as this many frames


class StreamedModel(Saved):
    """A theta over BatchNorm statistics that follow the stream, and use earlier frames only."""

    saved: ClassVar[tuple[str, ...]] = ("statistics", "frames")

    def __init__(self, source: SourceParameters, theta: Buffer) -> None:
        self.source, self.theta, self._streams = source, theta, source.manifest.has_statistics
        self.statistics, self._next_statistics, self._affine = (source.zeros() for _ in range(3))
        self.frames = 0
        self.stale = True  # the affine is yet to be folded from the rest

    @property
    def norms(self) -> Norms:
        """The statistics that the affine is folded with."""
        # A folded model's source statistics may be measured after this is made.
        own = self.statistics if self.frames else self.source.statistics
        return Norms(self.source.channels, own, own)

    @property
    def affine(self) -> Buffer:
        if self.stale:
            self.refold()
        return self._affine

    def refold(self) -> None:
        self.source.kernels.fold(self.theta, self.norms, self._affine)
        self.stale = False

    def commit(self, weight: float = 1.0) -> None:
        """Take in the staged statistics, or that share of the way to them."""
        self.frames += 1
        if not self._streams:
            return
        if weight < 1:
            self.source.kernels.blend(self.statistics, self._next_statistics, weight, 1.0, False)
        else:
            self.statistics.swap(self._next_statistics)
        self.stale = True

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self.stale = True

    def _stage_statistics(self, workspace: Workspace, rate: float) -> bool:
        moments = NewMoments(workspace.moments(), rate, self._next_statistics)
        return self.source.kernels.stage(self.norms, moments, None)

    def _rate(self, every: int = 1) -> float:
        return moving_rate(SOURCE_WEIGHT + self.frames, 1, every / SLOW)


class Parameters(StreamedModel):
    """One stream's adapted model."""

    name = "parameters"
    saved = ("theta", "velocity", "statistics", "frames", "share", "suspended")

    def __init__(self, source: SourceParameters) -> None:
        super().__init__(source, source.zeros())
        self.velocity = source.zeros()
        self.share = 1.0  # of the way from the source's statistics to the stream's
        self.suspended = False  # while a view is in front of the camera that they don't describe
        self.return_to_source()

    @property
    def norms(self) -> Norms:
        source = self.source
        return Norms(source.channels, self.statistics, source.statistics, self.share_in_use)

    @property
    def share_in_use(self) -> float:
        return 0.0 if self.suspended and self._streams else self.share

    def return_to_source(self) -> None:
        self.theta.copy_from(self.source.theta)
        self.statistics.copy_from(self.source.statistics)
        self.stale = True

    def set_theta(self, theta: np.ndarray) -> None:
        self.theta.write(theta)
        self.stale = True

    def set_share(self, share: float) -> None:
        self.stale |= share != self.share
        self.share = share

    def suspend(self, suspended: bool) -> None:
        self.stale |= suspended != self.suspended
        self.suspended = suspended

    def stage(
        self,
        workspace: Workspace,
        gradient: NewGradient | None,
        streamed: int,
        spread: Buffer | None,
    ) -> bool:
        """A frame's statistics and its gradient, in one launch. False if either is not finite."""
        new = None
        if self._streams:
            moments = workspace.moments()
            new = NewMoments(moments, self._rate(), self._next_statistics, streamed, spread)
        return not (new or gradient) or self.source.kernels.stage(self.norms, new, gradient)

    def update(self, gradient_sum: Buffer, rule: UpdateRule) -> None:
        source = self.source
        source.kernels.update(
            self.theta, source.theta, self.velocity, gradient_sum, rule, self.norms, self._affine
        )
        self.stale = False

    def move_towards(self, anchor: Buffer, rate: float) -> None:
        self.source.kernels.blend(self.theta, anchor, rate, 1.0, False)
        self.stale = True

    def on_source_statistics(self, affine: Buffer) -> Buffer:
        """Fold theta for clean pictures, whatever the stream's statistics are."""
        self.source.kernels.fold(self.theta, self.source.norms, affine)
        return affine
