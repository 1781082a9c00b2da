"""The frozen model's theta and statistics, in the memory of the kernels."""

from __future__ import annotations

import numpy as np

from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer, Channels, Kernels, Norms


class SourceParameters:
    """Streams share these values, and change only a copy of their own."""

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
        theta = self.unfold(self.affine.read(), measured, self.folded)
        self.theta.write(theta)
        self.statistics.write(np.where(self.folded, measured, self.bundle.arrays["statistics"]))
        self.usual, self.measured = np.where(self.folded, measured, self.usual), True

    def unfold(
        self, affine: np.ndarray, statistics: np.ndarray, channels: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """The theta that these statistics fold into `affine`. Other channels keep the source's."""
        scale_at, shift_at, epsilon = (each[channels] for each in self.channel_arrays())
        mean, variance = statistics[:, channels]
        theta = self.theta.read()
        theta[scale_at] = affine[scale_at] * np.sqrt(variance + epsilon)
        theta[shift_at] = affine[shift_at] + affine[scale_at] * mean
        return theta

    def channel_arrays(self) -> list[np.ndarray]:
        """The fields of `channels`, on the host."""
        return [each.read() for each in vars(self.channels).values()]

    def zeros(self) -> Buffer:
        return self.kernels.memory.zeros(self.theta.size)
