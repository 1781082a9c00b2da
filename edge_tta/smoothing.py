"""Averaging answers over time. It steadies any model's answers, so it is no part of a method."""

from __future__ import annotations

import dataclasses

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Manifest
from edge_tta.methods.auto.novelty import SIMILARITY_LIMIT, thumbnail
from edge_tta.methods.parts.averages import moving_rate
from edge_tta.result import Result
from edge_tta.tasks.classify import top_class


class Smoother:
    """A moving average of probabilities that starts again when the view changes."""

    def __init__(self, span: int, manifest: Manifest) -> None:
        if not manifest.has_softmax:
            raise EdgeTTAError(
                f"smooth averages a classifier's answers, and this model's task is {manifest.task}."
                " Leave it out."
            )
        self._span, self._labels = span, manifest.labels
        self._view: np.ndarray | None = None
        self._average = np.zeros(1, np.float32)  # a row for each model that answered
        self._frames = 0

    def add(self, picture: np.ndarray, result: Result) -> Result:
        """The frozen answer is smoothed alike, so that smoothing never looks like adaptation."""
        if not result.answered:
            return result
        probabilities = np.stack([each.probabilities for each in (result, result.frozen) if each])
        view = thumbnail(picture)
        same = view is not None and self._view is not None and view @ self._view >= SIMILARITY_LIMIT
        if not same or self._average.shape != probabilities.shape:
            self._average, self._frames = probabilities, 0
        rate = moving_rate(self._frames, 1, 1 / self._span)
        self._average = self._average + rate * (probabilities - self._average)
        self._view, self._frames = view, self._frames + 1
        frozen = self._result(self._average[1]) if result.frozen else None
        return dataclasses.replace(
            self._result(self._average[0]), frozen=frozen, adapted=result.adapted
        )

    def forget(self) -> None:
        self._view = None

    def _result(self, average: np.ndarray) -> Result:
        logits = np.log(np.maximum(average, np.finfo(average.dtype).tiny))
        return top_class(self._labels, average.copy(), logits)
