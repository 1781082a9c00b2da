"""Keeps a stream's mean time a frame within a multiple of frozen inference.

Each frame earns that multiple, and pays what it took, both counted in frozen frames. A frozen
frame's time follows that of the stream's own forward passes, so a hot or busy machine moves both
sides. Savings go first to frames that can teach something, and then to second passes.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

import cv2
import numpy as np

from edge_tta.methods.parts.counters import Counters
from edge_tta.runtime.stopwatch import Stopwatch

# In frozen frames.
MOST_CREDIT = 32.0  # which bounds a burst after a quiet spell, and the debt that a stall leaves
DEAREST_PASS = 4.0  # time beyond this for each pass is taken for a stall
RESERVE = 8.0  # kept for frames that can teach something

CELL = 8  # pixels a side; their mean has an eighth of the sensor's noise
STILL = 3  # grey levels, the most that any cell may move


class Effort(Enum):
    REUSE = auto()  # the last answer
    ANSWER = auto()  # one pass, and no learning
    FULL = auto()  # all that the method would do without a budget


class Budget:
    def __init__(self, multiple: float, frozen_share: float, stopwatch: Stopwatch) -> None:
        """`frozen_share` is a frozen pass's time over a forward pass's."""
        self._multiple, self._frozen_share, self._stopwatch = multiple, frozen_share, stopwatch
        self._credit = 0.0
        self._forward = self._preprocess = 0.0  # the latest times, in nanoseconds
        self._cells: np.ndarray | None = None  # of the last picture that the model saw

    def choose(self, picture: np.ndarray, wanted: bool, can_reuse: bool) -> Effort:
        """`wanted` says that the method would learn from the picture."""
        cells = _cells(picture)
        if wanted and self._credit > 0:
            effort = Effort.FULL
        elif can_reuse and self._is_still(cells):
            return Effort.REUSE
        else:
            effort = Effort.FULL if self._credit > RESERVE else Effort.ANSWER
        self._cells = cells
        return effort

    @contextmanager
    def paying(self, counters: Counters, new_frame: bool) -> Iterator[None]:
        """Charges for what runs inside, except for passes that only the caller asked for."""
        watch, start = self._stopwatch, time.perf_counter_ns()
        before, runs, needed = watch.nanoseconds.copy(), watch.runs.copy(), counters.forward_passes
        yield
        spent, stages = float(time.perf_counter_ns() - start), watch.nanoseconds - before
        runs = watch.runs - runs
        if passes := runs["forward"]:
            self._forward = stages["forward"] / passes
            spent -= max(passes - (counters.forward_passes - needed), 0) * self._forward
            if new_frame:
                self._preprocess = stages["preprocess"]
        if frozen := self._preprocess + self._frozen_share * self._forward:
            credit = self._credit + new_frame * self._multiple - spent / frozen
            # A window that closes can run a hundred passes, and those are owed in full.
            deepest = -MOST_CREDIT - DEAREST_PASS * (passes + runs["backward"])
            self._credit = min(max(credit, min(deepest, self._credit)), MOST_CREDIT)

    def _is_still(self, cells: np.ndarray) -> bool:
        return self._cells is not None and cv2.norm(cells, self._cells, cv2.NORM_INF) <= STILL


def _cells(picture: np.ndarray) -> np.ndarray:
    height, width = (max(side // CELL, 1) for side in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
