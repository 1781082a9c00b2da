"""What every task provides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import Score
from edge_tta.result import Result
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.tail import Tail

from .objective import Objective, parts


class Task:
    """Gives meaning to the forward graph's flat `logits`. Streams share one."""

    default_threshold: ClassVar[float | None] = None  # None for a task that takes none

    def __init__(self, engine: Engine) -> None:
        self.engine, self.manifest = engine, engine.bundle.manifest
        self._tail = Tail(engine.bundle) if "tail" in self.manifest.graphs else None

    @classmethod
    def objective(cls, manifest: Manifest, examples: Sequence[np.ndarray]) -> Objective:
        """What rehearsal minimises, given a few outputs from good conditions."""
        return Objective(manifest, examples)

    def outputs(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """The source model's. Without a tail they are the parts."""
        views = parts(self.manifest, flat)
        return self._tail.run(views) if self._tail else views

    def result(self, score: Score, frame_size: tuple[int, int], threshold: float) -> Result:
        """For a finite score, whose arrays last only until the next pass. The size is W x H."""
        raise NotImplementedError

    def no_answer(self) -> Result:
        probabilities, logits = np.zeros((2, self.manifest.classes), np.float32)
        return Result(-1, "", 0.0, probabilities, logits, answered=False)


def found(
    labels: Sequence[str],
    indices: np.ndarray,
    scores: np.ndarray,
    probabilities: np.ndarray,
    logits: np.ndarray,
    **more: Any,
) -> Result:
    """The result that lists these classes, which come best first."""
    names = tuple(labels[index] for index in indices.tolist())
    index, label, score = (int(indices[0]), names[0], float(scores[0])) if names else (-1, "", 0.0)
    return Result(index, label, score, probabilities, logits, None, indices, names, scores, **more)
