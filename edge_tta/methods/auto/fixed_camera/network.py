"""The engine's passes, with NumPy arrays in and out, over pictures without their bars."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ...parts import Counters


@dataclass(frozen=True, eq=False)
class Outputs:
    scores: np.ndarray  # a classifier's logits
    feature: np.ndarray


class Network:
    workspace: Workspace  # lent for each frame, so no activation may be kept until the next

    def __init__(self, source: SourceParameters, counters: Counters) -> None:
        self.source, self.counters, self.sites = source, counters, source.manifest.sites
        self.frozen = source.affine.read()
        self.scale_at, self.shift_at, _ = source.channel_arrays()
        sizes = {tensor.role: tensor.size for tensor in source.manifest.graphs["forward"].outputs}
        self.classes, self.features = sizes["logits"], sizes["feature"]
        self._affine = source.zeros()
        self._written: np.ndarray | None = None  # what that buffer holds
        self._gradients = [source.kernels.memory.zeros(n) for n in (self.classes, self.features)]

    def scores(self, picture: np.ndarray, affine: np.ndarray | None = None) -> np.ndarray:
        """With no `affine`, the frozen model's."""
        if affine is not None and affine is not self._written:
            self._affine.write(affine)
            self._written = affine
        self.workspace.show(self.source.manifest.preprocessing.with_bars(picture))
        self.counters.forward_passes += 1
        return self.workspace.forward(self.source.affine if affine is None else self._affine).read()

    def feature(self) -> np.ndarray:
        """Of the workspace's last pass."""
        return self.workspace.buffer("feature").read().astype(np.float32)

    def forward(self, picture: np.ndarray, affine: np.ndarray | None = None) -> Outputs:
        return Outputs(self.scores(picture, affine), self.feature())

    def backward(self, gradient: Outputs) -> np.ndarray:
        self._gradients[0].write(gradient.scores)
        self._gradients[1].write(gradient.feature)
        self.counters.backward_passes += 1
        return self.workspace.backward(*self._gradients).read()

    def moments(self) -> np.ndarray:
        """The mean and mean square of what each channel's affine took in the last pass."""
        normalised = np.repeat([[0.0], [1.0]], len(self.scale_at), axis=1)
        if not self.source.manifest.has_statistics:
            return normalised
        stored = [site.epsilon is not None for site in self.sites]
        stored_channels = np.repeat(stored, [site.channels for site in self.sites])
        return np.where(stored_channels, self.workspace.moments().read().reshape(2, -1), normalised)

    def theta(self, affine: np.ndarray | None) -> np.ndarray:
        """That which the source's statistics fold into `affine`."""
        if affine is None:
            return self.source.theta.read()
        return self.source.unfold(affine, self.source.statistics.read().reshape(2, -1))
