"""What gradient steps learned under earlier shifts, for when one of them returns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .detector import MIDDLING, ShiftDetector
from .parameters import Parameters
from .part import Closing, Frame, Part

SHIFTS = 8
RETAINED = 0.8  # ASR measures its baseline anew at each return, so it would miss a slow build-up


class Recall(Part):
    """Keeps theta's offset from the source when the input changes, under that shift's signature.

    Statistics settle within a few dozen frames, so they are not kept. Theta takes thousands.
    An offset is taken out while it is in use, so a reset in the meantime applies to it too.
    """

    name = "recall"
    survives_reset = watches = True

    def __init__(self, parameters: Parameters, detector: ShiftDetector) -> None:
        self._parameters, self._detector = parameters, detector
        self._signatures = np.zeros((0, detector.signature().size), np.float32)
        self._offsets = np.zeros((0, parameters.theta.size), np.float32)
        self._frames = 0  # the detector's count before this frame

    def stage(self, frame: Frame) -> bool:
        self._frames = self._detector.frames
        return True

    def commit(self, frame: Frame) -> None:
        if not self._detector.shifted:
            return
        if self._detector.restarts() and self._frames >= MIDDLING:
            self._put_away()
        elif self._frames < MIDDLING == self._detector.frames and len(self._offsets):
            self._take_out()

    def finish(self, closing: Closing) -> None:
        if closing.full_reset:
            self._signatures, self._offsets = self._signatures[:0], self._offsets[:0]

    def state(self) -> dict[str, np.ndarray]:
        return {"signatures": self._signatures.copy(), "offsets": self._offsets.copy()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        own = self.state()
        given = {**own, **arrays}
        for name, array in own.items():
            shape = (*given["offsets"].shape[:1], array.shape[1])
            if (given[name].shape, given[name].dtype) != (shape, array.dtype):
                raise ValueError(f"{self.name}.{name} has the wrong shape or type")
        self._signatures, self._offsets = (given[name].copy() for name in own)

    def _put_away(self) -> None:
        offset = self._parameters.theta.read() - self._parameters.source.theta.read()
        if offset.any():
            self._signatures = np.vstack([self._signatures, self._detector.signature()])[-SHIFTS:]
            self._offsets = np.vstack([self._offsets, RETAINED * offset])[-SHIFTS:]

    def _take_out(self) -> None:
        distances = np.square(self._signatures - self._detector.signature()).sum(axis=1)
        nearest = distances.argmin()
        if distances[nearest] <= self._detector.change_limit:
            self._parameters.set_theta(self._parameters.source.theta.read() + self._offsets[nearest])
            self._signatures = np.delete(self._signatures, nearest, axis=0)
            self._offsets = np.delete(self._offsets, nearest, axis=0)
