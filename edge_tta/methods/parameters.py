"""Theta and the normalisation statistics, and the affine that they fold into."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer, Channels, Kernels, NewGradient, NewMoments, Norms, UpdateRule
from edge_tta.runtime.engine import Workspace

from .part import Frame, Part, moving_rate

SOURCE_WEIGHT = 4  # the stored statistics count as this many frames
SLOWEST_RATE = 1 / 128


class SourceParameters:
    """The frozen model's values. Streams share them, and change only a copy of their own."""

    def __init__(self, bundle: Bundle, kernels: Kernels) -> None:
        self.bundle, self.manifest, self.kernels = bundle, bundle.manifest, kernels
        sites, memory = bundle.manifest.sites, kernels.memory
        sizes = [site.channels for site in sites]
        self.tensor_starts: list[int] = [0, *np.cumsum(np.repeat(sizes, 2)).tolist()]
        is_scale = np.repeat(np.tile([True, False], len(sites)), np.repeat(sizes, 2))
        self.channels = Channels(
            scale_at=memory.of(np.flatnonzero(is_scale), np.int32),
            shift_at=memory.of(np.flatnonzero(~is_scale), np.int32),
            epsilon=memory.of(np.repeat([site.epsilon or 0.0 for site in sites], sizes)),
        )
        self.theta = memory.of(bundle.arrays["theta0"])
        self.statistics = memory.of(bundle.arrays["statistics"])
        self.fisher = memory.of(bundle.arrays["fisher"]) if "fisher" in bundle.arrays else None
        self.norms = Norms(self.channels, self.statistics, self.statistics)
        self.affine = self.zeros()
        kernels.fold(self.theta, self.norms, self.affine)

        self.folded = np.repeat([site.kind == "folded" for site in sites], sizes)
        # What clean images give each channel: its mean and variance, or NaN where nothing says.
        self.usual: np.ndarray | None = bundle.arrays.get("calibration_statistics")
        self.measured = self.usual is not None or not self.folded.any()
        if self.usual is None and self.manifest.has_statistics:
            stored = np.repeat([site.epsilon is not None for site in sites], sizes)
            self.usual = np.where(stored, bundle.arrays["statistics"], np.nan)

    def measure_folded(self, measured: np.ndarray) -> None:
        """Give folded sites these statistics, and the theta that keeps their affine as it is."""
        assert self.usual is not None
        scale_at, shift_at, epsilon = (each[self.folded] for each in self.channel_arrays())
        mean, variance = measured[:, self.folded]
        theta, affine = self.theta.read(), self.affine.read()
        theta[scale_at] = affine[scale_at] * np.sqrt(variance + epsilon)
        theta[shift_at] = affine[shift_at] + affine[scale_at] * mean
        self.theta.write(theta)
        self.statistics.write(np.where(self.folded, measured, self.bundle.arrays["statistics"]))
        self.usual, self.measured = np.where(self.folded, measured, self.usual), True

    def channel_arrays(self) -> list[np.ndarray]:
        """The fields of `channels`, on the host."""
        return [each.read() for each in vars(self.channels).values()]

    def zeros(self) -> Buffer:
        return self.kernels.memory.zeros(self.theta.size)


class Parameters(Part):
    """One stream's theta. BatchNorm statistics stream, and use earlier frames only."""

    name = "parameters"
    saved = ("theta", "velocity", "statistics", "frames", "share", "suspended")

    def __init__(self, source: SourceParameters) -> None:
        self.source = source
        self.theta, self.velocity, self._affine = (source.zeros() for _ in range(3))
        self.statistics, self._next_statistics = source.zeros(), source.zeros()
        self.frames = 0
        self.share = 1.0  # of the way from the source's statistics to the stream's
        self.suspended = False  # while a view is in front of the camera that they don't describe
        self.streamed = source.manifest.channels  # the later ones keep the source's statistics
        self.spread: Buffer | None = None  # for `Outliers`, which then weighs each staged frame
        self.weight = 1.0
        self._streams = source.manifest.has_statistics
        self.return_to_source()

    @property
    def affine(self) -> Buffer:
        self.refold()
        return self._affine

    @property
    def norms(self) -> Norms:
        """The statistics that the affine is folded with."""
        source = self.source
        return Norms(source.channels, self.statistics, source.statistics, self.share_in_use)

    @property
    def share_in_use(self) -> float:
        return 0.0 if self.suspended and self._streams else self.share

    def return_to_source(self) -> None:
        self.theta.copy_from(self.source.theta)
        self.statistics.copy_from(self.source.statistics)
        self._stale = True

    def set_theta(self, theta: np.ndarray) -> None:
        self.theta.write(theta)
        self._stale = True

    def set_share(self, share: float) -> None:
        self._stale |= share != self.share
        self.share = share

    def suspend(self, suspended: bool) -> None:
        self._stale |= suspended != self.suspended
        self.suspended = suspended

    def stage_with(self, workspace: Workspace, gradient: NewGradient | None) -> bool:
        """The window calls this, so that its gradient and the statistics share one launch."""
        moments = None
        if self._streams:
            rate = moving_rate(SOURCE_WEIGHT + self.frames, 1, SLOWEST_RATE)
            moments = NewMoments(
                workspace.moments(), rate, self._next_statistics, self.streamed, self.spread
            )
        return not (moments or gradient) or self.source.kernels.stage(self.norms, moments, gradient)

    def commit(self, frame: Frame) -> None:
        self.frames += 1
        if not self._streams:
            return
        if self.weight < 1:
            self.source.kernels.blend(
                self.statistics, self._next_statistics, self.weight, 1.0, False
            )
        else:
            self.statistics.swap(self._next_statistics)
        self._stale = True

    def update(self, gradient_sum: Buffer, rule: UpdateRule) -> None:
        source = self.source
        source.kernels.update(
            self.theta, source.theta, self.velocity, gradient_sum, rule, self.norms, self._affine
        )
        self._stale = False

    def move_towards(self, anchor: Buffer, rate: float) -> None:
        self.source.kernels.blend(self.theta, anchor, rate, 1.0, False)
        self._stale = True

    def refold(self) -> None:
        """One launch for all that has changed since the last."""
        if self._stale:
            self.source.kernels.fold(self.theta, self.norms, self._affine)
            self._stale = False

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._stale = True
