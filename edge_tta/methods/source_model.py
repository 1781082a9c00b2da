"""The source model as ASR's authors compare with it: its own theta, and the stream's statistics."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.kernels import Buffer, NewMoments, Norms
from edge_tta.runtime.engine import Workspace

from .parameters import SLOWEST_RATE, SOURCE_WEIGHT, Parameters
from .part import Frame, Part, moving_rate


class StreamedSource(Part):
    """Streams BatchNorm statistics from its own passes.

    The adapted model's won't do. They cancel most of what theta has learned in the layer before,
    so beside the source's theta they make a model that disagrees on every frame.
    """

    name = "streamed_source"
    saved = ("statistics", "frames")

    def __init__(self, parameters: Parameters, every: int) -> None:
        self._parameters, self._source, self._every = parameters, parameters.source, every
        self.statistics, self._next_statistics, self._affine = (
            self._source.zeros() for _ in range(3)
        )
        self.frames = 0
        # Staging and folding never share a frame, which keeps it to four launches on a GPU.
        self._sampled_every = max(every, 2)
        self._staged, self._stale = False, True

    @property
    def _norms(self) -> Norms:
        # A folded model's source statistics may be measured after this part is made.
        own = self.statistics if self.frames else self._source.statistics
        return Norms(self._source.channels, own, own)

    def reference(self) -> Buffer | None:
        if self._stale:
            self._source.kernels.fold(self._source.theta, self._norms, self._affine)
            self._stale = False
        return None if self._parameters.frames % self._every else self._affine

    def observe_reference(self, workspace: Workspace) -> None:
        self._staged = False
        sampled = self._parameters.frames % self._sampled_every == 0
        if sampled and self._source.manifest.has_statistics:
            # The rate keeps up with the adapted model's statistics, which see every frame.
            rate = moving_rate(SOURCE_WEIGHT + self.frames, 1, self._sampled_every * SLOWEST_RATE)
            moments = NewMoments(workspace.moments(), rate, self._next_statistics)
            self._staged = self._source.kernels.stage(self._norms, moments, None)

    def commit(self, frame: Frame) -> None:
        if frame.compared and self._staged:
            self.statistics.swap(self._next_statistics)
            self.frames += 1
            self._stale = True

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._stale = True
