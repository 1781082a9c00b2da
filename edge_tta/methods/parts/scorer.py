"""The buffers of the `score` kernel, and the per-class averages that it carries between frames."""

from __future__ import annotations

import numpy as np

from edge_tta.kernels import HOST, SCORE_SCALARS, Buffer, HistoryRow, Score, ScoreRule
from edge_tta.kernels.interface import LARGEST
from edge_tta.runtime.source import SourceParameters

from .saved import Saved


class Scorer(Saved):
    name = "scores"
    saved = (
        "accepted_average",
        "window_probabilities",
        "window_logits",
        "centre",
        "last_deviation",
    )

    def __init__(self, source: SourceParameters) -> None:
        self._has_softmax = source.manifest.has_softmax
        classes = source.manifest.softmax_classes
        self._kernels = source.kernels
        memory = source.kernels.memory
        self._history = memory.zeros(len(HistoryRow) * classes)
        self._next_history = memory.zeros(len(HistoryRow) * classes)
        self._report = memory.report(SCORE_SCALARS + 2 * classes)
        self.logits_gradient, self.reference = memory.zeros(classes), memory.zeros(classes)
        self._rows = rows = self._history.rows(len(HistoryRow))
        self._next_rows = self._next_history.rows(len(HistoryRow))
        self.accepted_average = rows[HistoryRow.ACCEPTED_AVERAGE]
        self.window_probabilities = rows[HistoryRow.WINDOW_PROBABILITIES]
        self.window_logits = rows[HistoryRow.WINDOW_LOGITS]
        self.centre = rows[HistoryRow.CENTRE]
        self.last_deviation = rows[HistoryRow.LAST_DEVIATION]

    def score(self, logits: Buffer, rule: ScoreRule, reference: Buffer | None = None) -> Score:
        if not self._has_softmax:
            return plain_score(logits.read())
        return self._kernels.score(
            logits,
            reference or logits,
            self._history,
            self._next_history,
            self.logits_gradient,
            self._report,
            rule,
        )

    def keep_reference(self, logits: Buffer) -> None:
        """Before the next pass overwrites them."""
        if self._has_softmax:
            self.reference.copy_from(logits)

    def answer_only(self, logits: Buffer) -> Score:
        """On a GPU the kernel writes its report straight to the host, so none is downloaded."""
        if self._kernels.memory is HOST:
            return self.score_of(logits.read())
        return self.score(logits, ScoreRule())

    def score_of(self, logits: np.ndarray) -> Score:
        """For logits on the host that nothing learns from, so only their softmax is wanted."""
        score = plain_score(logits)
        if not (self._has_softmax and score.finite):
            return score
        exponentials = np.exp(logits - logits.max())
        top = 1 / float(exponentials.sum())
        return score._replace(
            probabilities=exponentials * top, confidence=top, reference_confidence=top
        )

    def commit(self) -> None:
        self._history.swap(self._next_history)
        for row, next_row in zip(self._rows, self._next_rows, strict=True):
            row.swap(next_row)


def plain_score(outputs: np.ndarray) -> Score:
    """Of outputs that are no distribution: they pass no filter, and their task reads them."""
    finite = bool(outputs.max() < LARGEST and outputs.min() > -LARGEST)
    return Score(finite, False, False, False, 0.0, 0.0, 1.0, 1.0, 0.0, outputs, outputs[:0])
