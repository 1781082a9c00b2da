"""What gradient steps learned under earlier shifts, for when one of them returns."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ..papers.asr import AdaptiveSelectiveReset
from ..parts import MIDDLING, Parameters, Saved
from .detector import ShiftDetector

SHIFTS = 8
RETAINED = 0.8  # so that many short visits, each too brief for ASR to judge, can't add up


class Recall(Saved):
    """Keeps theta's offset from the source when the input changes, under that shift's signature.

    Statistics settle within a few dozen frames, so they are not kept. Theta takes thousands.
    ASR's baseline goes with the offset: measured anew, it would take a collapse for normal.
    """

    name = "recall"
    saved = growing = ("signatures", "offsets", "baselines")  # a row for each shift, oldest first
    survives_change = True

    def __init__(
        self, parameters: Parameters, detector: ShiftDetector, asr: AdaptiveSelectiveReset | None
    ) -> None:
        self._parameters, self._detector, self._asr = parameters, detector, asr
        self.signatures = np.zeros((0, detector.signature().size), np.float32)
        self.offsets = np.zeros((0, parameters.theta.size), np.float32)
        self.baselines = np.zeros(0)

    def commit(self, changed: bool, frames: int, limit: float) -> None:
        """`frames` and `limit` are the detector's from before this frame."""
        if changed and frames >= MIDDLING:
            self._put_away(limit)
        elif frames < MIDDLING == self._detector.frames and len(self.offsets):
            self._take_out(limit)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if not len(self.signatures) == len(self.offsets) == len(self.baselines):
            raise ValueError(f"{self.name}.offsets has the wrong shape or type")

    def _put_away(self, limit: float) -> None:
        signature = self._detector.signature()
        self._keep(self._distances(signature) > limit)  # ASR may have reset since
        offset = self._parameters.theta.read() - self._parameters.source.theta.read()
        baseline = self._asr.starting_baseline if self._asr else math.nan
        if offset.any() and baseline is not None:
            for name, row in zip(self.saved, (signature, RETAINED * offset, baseline), strict=True):
                setattr(
                    self, name, np.concatenate([getattr(self, name), np.array([row])])[-SHIFTS:]
                )

    def _take_out(self, limit: float) -> None:
        distances = self._distances(self._detector.signature())
        nearest = distances.argmin()
        if distances[nearest] > limit or (self._asr and math.isnan(self.baselines[nearest])):
            return
        self._parameters.set_theta(self._parameters.source.theta.read() + self.offsets[nearest])
        if self._asr:
            self._asr.start_from(float(self.baselines[nearest]))
        self._keep(np.arange(len(distances)) != nearest)

    def _distances(self, signature: np.ndarray) -> np.ndarray:
        return np.square(self.signatures - signature).sum(axis=1)

    def _keep(self, chosen: np.ndarray) -> None:
        for name in self.saved:
            setattr(self, name, getattr(self, name)[chosen])
