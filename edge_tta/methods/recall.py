"""What gradient steps learned under earlier shifts, for when one of them returns."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from .asr import AdaptiveSelectiveReset
from .detector import MIDDLING, ShiftDetector
from .parameters import Parameters
from .part import Frame, Part

SHIFTS = 8
RETAINED = 0.8  # so that many short visits, each too brief for ASR to judge, can't add up


class Recall(Part):
    """Keeps theta's offset from the source when the input changes, under that shift's signature.

    Statistics settle within a few dozen frames, so they are not kept. Theta takes thousands.
    ASR's baseline goes with the offset: measured anew, it would take a collapse for normal.
    """

    name = "recall"
    survives_change = watches = True

    def __init__(
        self, parameters: Parameters, detector: ShiftDetector, asr: AdaptiveSelectiveReset | None
    ) -> None:
        self._parameters, self._detector, self._asr = parameters, detector, asr
        self._kept: dict[str, np.ndarray] = {  # a row for each shift, oldest first
            "signatures": np.zeros((0, detector.signature().size), np.float32),
            "offsets": np.zeros((0, parameters.theta.size), np.float32),
            "baselines": np.zeros(0),
        }
        self._frames, self._limit = 0, 0.0

    def stage(self, frame: Frame) -> bool:
        # The detector clears both when it sees a change.
        self._frames, self._limit = self._detector.frames, self._detector.change_limit
        return True

    def commit(self, frame: Frame) -> None:
        if not self._detector.shifted:
            return
        if self._detector.restarts() and self._frames >= MIDDLING:
            self._put_away()
        elif self._frames < MIDDLING == self._detector.frames and len(self._kept["offsets"]):
            self._take_out()

    def state(self) -> dict[str, np.ndarray]:
        return {name: rows.copy() for name, rows in self._kept.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        given = {name: arrays.get(name, rows).copy() for name, rows in self._kept.items()}
        for name, rows in self._kept.items():
            shape = (given["baselines"].size, *rows.shape[1:])
            if (given[name].shape, given[name].dtype) != (shape, rows.dtype):
                raise ValueError(f"{self.name}.{name} has the wrong shape or type")
        self._kept = given

    def _put_away(self) -> None:
        signature = self._detector.signature()
        self._keep(self._distances(signature) > self._limit)  # ASR may have reset since
        offset = self._parameters.theta.read() - self._parameters.source.theta.read()
        baseline = self._asr.starting_baseline if self._asr else math.nan
        if offset.any() and baseline is not None:
            new = {"signatures": signature, "offsets": RETAINED * offset, "baselines": baseline}
            for name, row in new.items():
                self._kept[name] = np.concatenate([self._kept[name], np.array([row])])[-SHIFTS:]

    def _take_out(self) -> None:
        distances = self._distances(self._detector.signature())
        nearest = distances.argmin()
        offset, baseline = (self._kept[name][nearest] for name in ("offsets", "baselines"))
        if distances[nearest] > self._limit or (self._asr and math.isnan(baseline)):
            return
        self._parameters.set_theta(self._parameters.source.theta.read() + offset)
        if self._asr:
            self._asr.start_from(float(baseline))
        self._keep(np.arange(len(distances)) != nearest)

    def _distances(self, signature: np.ndarray) -> np.ndarray:
        return np.square(self._kept["signatures"] - signature).sum(axis=1)

    def _keep(self, chosen: np.ndarray) -> None:
        self._kept = {name: rows[chosen] for name, rows in self._kept.items()}
