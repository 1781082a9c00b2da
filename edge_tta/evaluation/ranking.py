"""Average precision for any weighting of the frames, which is what resampling them needs.

A detector's follows COCO, to the last digit. Multi-label heads are reported without interpolation.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .coco_scores import Guesses
from .records import Record

RECALLS = np.linspace(0, 1, 101)
MOST_STEPS = 500  # of a class's curve under many weightings, which bounds their time and memory


class Ranking:
    """One model's guesses and the true objects, in records that follow one another."""

    def __init__(self, records: Sequence[Record], prefix: str, interpolated: bool) -> None:
        starts = np.cumsum([0, *(len(record["active"]) for record in records[:-1])])

        def column(name: str) -> np.ndarray:
            return np.concatenate([record[name] for record in records])

        def frames(name: str) -> np.ndarray:
            return column(name) + np.repeat(starts, [len(record[name]) for record in records])

        self.interpolated = interpolated
        self.true_frames, true_indices = frames("true_frame"), column("true_indices")
        self.classes: list[int] = np.unique(true_indices).tolist()  # others have no AP
        self._true = [self.true_frames[true_indices == index] for index in self.classes]
        guesses = Guesses(*(column(prefix + name) for name in Guesses._fields))
        order = np.lexsort((-guesses.scores, guesses.indices))
        ends = np.searchsorted(guesses.indices[order], np.add.outer(self.classes, [0, 1]))
        self._guesses, self._frames = guesses, frames(f"{prefix}frame")
        self._best_first = [order[first:end] for first, end in ends]

    def by_class(self, blocks: np.ndarray, weights: np.ndarray, overlap: int = 0) -> np.ndarray:
        """In percent, a row for each row of `weights`. NaN where that leaves a class no object.

        `blocks` has each frame's column of `weights`.
        """
        table = np.full((len(weights), len(self.classes)), np.nan)
        for column, (rows, true) in enumerate(zip(self._best_first, self._true, strict=True)):
            objects = weights @ np.bincount(blocks[true], minlength=weights.shape[1])
            rows = rows[self._guesses.ignored[rows] >> overlap & 1 == 0]
            right, said = self._curve(rows, overlap, blocks, weights)
            precision, recall = right / said.clip(1), right / objects.clip(1)[:, None]
            if self.interpolated:
                precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
                recall = np.searchsorted(RECALLS, recall, "right") / len(RECALLS)
            area = np.sum(precision * np.diff(recall, prepend=0), axis=1)
            table[objects > 0, column] = 100 * area[objects > 0]
        return table

    def _curve(
        self, rows: np.ndarray, overlap: int, blocks: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The weight of the right guesses, and of all of them, down to each right one."""
        hit = self._guesses.hits[rows] >> overlap & 1 == 1
        # COCO takes equal scores in turn. Otherwise they are one step, so that no order is lucky.
        places = np.arange(len(rows)) if self.interpolated else -self._guesses.scores[rows]
        stops = np.unique(places[hit])
        if len(weights) > 1:
            stops = stops[:: -1 - len(stops) // MOST_STEPS][::-1]
        shape = len(stops) + 1, weights.shape[1]
        cells = np.searchsorted(stops, places) * shape[1] + blocks[self._frames[rows]]
        counts = (np.bincount(each, minlength=shape[0] * shape[1]) for each in (cells[hit], cells))
        return np.cumsum([weights @ each.reshape(shape)[:-1].T for each in counts], axis=2)


def mean_over_classes(table: np.ndarray) -> np.ndarray:
    """NaN for a row that has no class."""
    known = np.isfinite(table).sum(axis=-1)
    return np.nansum(table, axis=-1) / np.where(known, known, np.nan)
