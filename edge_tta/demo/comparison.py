"""Runs both models on a stream that a shift sets in on, and keeps their record.

There are no labels, so both are scored against the frozen model's answer on the undamaged frame.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_tta.adapter import Adapter, Result
from edge_tta.errors import EdgeTTAError
from edge_tta.evaluation.data.render import WithoutBars, check_keeps_boxes
from edge_tta.methods.parts.averages import BATCH
from edge_tta.model import Model
from edge_tta.shifts import apply_shift

from .agreement import agreement

CLEAN_SHARE = 0.1  # of the stream; the shift then takes as long again to reach full severity
CONCENTRATION = "concentration"  # as ASR defines it, over a batch; NaN until there is one


class ScoredModel:
    def __init__(self, name: str, camera: Adapter) -> None:
        self.name, self.camera = name, camera
        self.agreed: list[float] = []
        self.curves: dict[str, list[float]] = defaultdict(list)  # two more to plot, by title
        self.reset_frames: list[int] = []
        self._recent_logits: deque[np.ndarray] = deque(maxlen=BATCH)

    def answer(self, picture: np.ndarray, reference: Result) -> Result:
        result = self.camera(picture)
        if self.camera.stats.resets > len(self.reset_frames):
            self.reset_frames.append(len(self.agreed))
        self.agreed.append(agreement(result, reference))
        for title, value in self._measures(result).items():
            self.curves[title].append(value)
        return result

    def _measures(self, result: Result) -> dict[str, float]:
        if (task := self.camera.manifest.task) != "classify":
            things = "boxes" if task == "detect" else "labels"
            best = 100 * float(result.probabilities.max(initial=0))
            return {f"{things} a frame": len(result.indices), "best score, %": best}
        self._recent_logits.append(result.logits)
        full = len(self._recent_logits) == BATCH
        concentration = -_entropy(np.mean(self._recent_logits, axis=0)) if full else np.nan
        return {"entropy": _entropy(result.logits), CONCENTRATION: concentration}


@dataclass(frozen=True)
class DemoFrame:
    clean: np.ndarray
    shifted: np.ndarray
    severity: int
    reference: Result
    results: tuple[Result, ...]  # one for each model


class Comparison:
    def __init__(self, model: Model, method: str, shift: str, severity: int, length: int) -> None:
        if model.task == "raw":
            raise EdgeTTAError(
                "This model's task is raw, so the demo can't tell what its outputs mean. If it is "
                "a detector or gives labels, export it with --task detect or multilabel. If not, "
                "call camera(frame, with_frozen=True) in Python, and draw result.outputs and "
                "result.frozen.outputs yourself."
            )
        if model.task == "detect":
            check_keeps_boxes(shift)
        self.task, self.shift, self.length = model.task, shift, length
        self.models = (
            ScoredModel("frozen", model.adapter("frozen")),
            ScoredModel(f"adapted ({method})", model.adapter(method)),
        )
        self.severities: list[int] = []
        self._reference = model.adapter("frozen")
        uncropped = dataclasses.replace(model.source.manifest.preprocessing, crop=1.0)
        self._preprocessing = WithoutBars.of(uncropped)
        self._full_severity = severity
        self._random = np.random.default_rng(0)

    def step(self, frame: np.ndarray) -> DemoFrame:
        ramp = len(self.severities) / (CLEAN_SHARE * self.length) - 1
        severity = int(np.clip(np.ceil(ramp * self._full_severity), 0, self._full_severity))
        self.severities.append(severity)
        # Damage at the model's scale: shrinking a large frame afterwards would wash it out.
        clean = self._preprocessing.fit(frame)
        shifted = apply_shift(clean, self.shift, severity, self._random)
        reference = self._reference(clean)
        results = tuple(each.answer(shifted, reference) for each in self.models)
        return DemoFrame(clean, shifted, severity, reference, results)

    def summary(self) -> Iterator[tuple[str, int, float, float]]:
        """For the clean and the fully shifted frames: their count, and each model's agreement."""
        for severity in sorted({0, self._full_severity}):
            chosen = np.equal(self.severities, severity)
            if chosen.any():
                frozen, adapted = (
                    float(np.mean(each.agreed, where=chosen)) for each in self.models
                )
                phase = f"{self.shift} {severity}" if severity else "clean"
                yield phase, int(chosen.sum()), frozen, adapted


def _entropy(logits: np.ndarray) -> float:
    log_p = logits - np.logaddexp.reduce(logits)
    return float(-(np.exp(log_p) * log_p).sum())
