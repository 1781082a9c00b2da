"""Runs both models through good conditions, a shift and a recovery, and keeps their scores.

Without true labels, both are scored against the frozen model's answer on the undamaged frame.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_tta.adapter import Result
from edge_tta.errors import EdgeTTAError
from edge_tta.evaluation.data.render import WithoutBars, check_keeps_boxes
from edge_tta.model import Model
from edge_tta.shifts import apply_shift

from .agreement import agreement

# Shares of the stream at which the shift begins, is full, begins to fade, and is gone.
SCHEDULE = 0.2, 0.25, 0.8, 0.85


@dataclass(frozen=True)
class DemoFrame:
    clean: np.ndarray
    shifted: np.ndarray
    reference: Result
    results: tuple[Result, Result]  # frozen and adapted


class Phase(NamedTuple):
    name: str
    frames: range
    shifted: bool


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
        self.task, self.method, self.shift, self.length = model.task, method, shift, length
        self.camera = model.adapter(method)
        middles = (np.arange(length) + 0.5) / length
        self.severities = np.interp(middles, SCHEDULE, (0, severity, severity, 0))
        self.phases = _phases(self.severities, f"{shift} {severity}")
        self.scores: list[list[float]] = []  # for each frame so far: frozen and adapted
        self.reset_frames: list[int] = []
        self.labelled = False
        self._labels = model.labels
        self._frozen = model.adapter("frozen")
        uncropped = dataclasses.replace(model.source.manifest.preprocessing, crop=1.0)
        self._preprocessing = WithoutBars.of(uncropped)
        self._random = np.random.default_rng(0)

    def step(self, frame: np.ndarray, truth: int | None = None) -> DemoFrame:
        """`truth` is the frame's class, where that is known. It only scores the answers."""
        severity = float(self.severities[len(self.scores)])
        # Damage at the model's scale: shrinking a large frame afterwards would wash it out.
        clean = self._preprocessing.fit(frame)
        shifted = apply_shift(clean, self.shift, severity, self._random)
        adapted = self.camera(shifted, with_frozen=True)
        assert adapted.frozen is not None
        self.labelled = truth is not None
        if truth is not None:
            reference = self._true_answer(truth)
        else:
            reference = self._frozen(clean) if severity else adapted.frozen
        if self.camera.stats.resets > len(self.reset_frames):
            self.reset_frames.append(len(self.scores))
        results = adapted.frozen, adapted
        self.scores.append([agreement(result, reference) for result in results])
        return DemoFrame(clean, shifted, reference, results)

    def _true_answer(self, truth: int) -> Result:
        label, nothing = self._labels[truth], np.zeros(0)
        return Result(truth, label, 1, nothing, nothing, indices=np.array([truth]), labels=(label,))

    def summary(self) -> list[tuple[Phase, int, float, float]]:
        """For each phase that was reached: its frames so far, and each model's mean score."""
        rows = []
        for phase in self.phases:
            if scores := self.scores[phase.frames.start : phase.frames.stop]:
                frozen, adapted = np.mean(scores, axis=0).tolist()
                rows.append((phase, len(scores), frozen, adapted))
        return rows


def _phases(severities: np.ndarray, shift: str) -> list[Phase]:
    """The shift's phase has every frame that it touches, however lightly."""
    touched = np.flatnonzero(severities).tolist()
    if not touched:
        return [Phase("clean", range(len(severities)), False)]
    start, stop = touched[0], touched[-1] + 1
    return [
        Phase("clean", range(start), False),
        Phase(shift, range(start, stop), True),
        Phase("clean again", range(stop, len(severities)), False),
    ]
