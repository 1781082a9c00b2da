"""The engine's passes, with NumPy arrays in and out, over pictures without their bars."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_tta.kernels import Buffer
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ...parts import Counters
from ..pictures.signature import TILES, tile_patches


@dataclass(frozen=True, eq=False)
class Outputs:
    scores: np.ndarray  # the forward graph's `logits`
    feature: np.ndarray


class Network:
    workspace: Workspace  # lent for each frame, so no activation may be kept until the next

    def __init__(self, source: SourceParameters, counters: Counters) -> None:
        self.source, self.counters, self.sites = source, counters, source.manifest.sites
        self.frozen = source.affine.read()
        self.scale_at, self.shift_at, _ = source.channel_arrays()
        manifest = source.manifest
        self.has_softmax, self.classes = manifest.has_softmax, manifest.softmax_classes
        self.has_labels, self.features = manifest.task == "multilabel", manifest.features
        self.remembered_features = self.features if self.has_softmax else 3 * (2 * TILES) ** 2
        self._affine = source.zeros()
        self._written: np.ndarray | None = None  # what that buffer holds
        self._gradients: list[Buffer] = []  # made on first use, since a segmenter's is large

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
        if not self.features:
            return np.zeros(0, np.float32)
        return self.workspace.buffer("feature").read().astype(np.float32)

    def to_remember(self, picture: np.ndarray, scores: np.ndarray) -> Outputs:
        """Of the last pass. Other tasks' outputs are large, so their pictures' layout stands in."""
        if self.has_softmax:
            return Outputs(scores, self.feature())
        return Outputs(np.zeros(1, np.float32), tile_patches(picture, 2).ravel() / 255)

    def top_class(self, scores: np.ndarray) -> int:
        return int(scores.argmax()) if self.has_softmax else 0

    def forward(self, picture: np.ndarray, affine: np.ndarray | None = None) -> Outputs:
        return Outputs(self.scores(picture, affine), self.feature())

    def backward(self, gradient: Outputs) -> np.ndarray:
        arrays = [each for each in (gradient.scores, gradient.feature) if each.size]
        memory = self.source.kernels.memory
        self._gradients = self._gradients or [memory.zeros(each.size) for each in arrays]
        for buffer, array in zip(self._gradients, arrays, strict=True):
            buffer.write(array)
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
