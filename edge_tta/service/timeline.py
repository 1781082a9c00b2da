"""A stream's recent past at three scales, in a fixed amount of memory."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

SPANS = {"minutes": 5 * 60, "day": 24 * 3600, "month": 30 * 24 * 3600}  # in seconds
BUCKETS = 150


class Sums(NamedTuple):
    """Sums over frames."""

    frames: int
    frozen: float  # confidence
    adapted: float
    differing: int
    shifted: int
    active: int
    resets: int
    frozen_found: int  # frames that have a confidence, which one with no box or label has not
    adapted_found: int


class Timeline:
    """One thread adds, and any may read."""

    def __init__(self) -> None:
        self.buckets: dict[str, deque[tuple[int, Sums]]] = {
            span: deque(maxlen=BUCKETS) for span in SPANS
        }

    def add(self, now: float, sums: Sums) -> None:
        for span, buckets in self.buckets.items():
            index = _bucket(span, now)
            if buckets and buckets[-1][0] == index:
                added = (old + new for old, new in zip(buckets[-1][1], sums, strict=True))
                buckets[-1] = index, Sums._make(added)
            else:
                buckets.append((index, sums))

    def read(self, span: str, now: float) -> list[Sums | None]:
        """Up to now, with None where no frame was answered."""
        known, last = dict(self.buckets[span].copy()), _bucket(span, now)
        return [known.get(index) for index in range(last - BUCKETS + 1, last + 1)]


def seconds_ahead(span: str, now: float) -> float:
    """Until the newest bucket ends."""
    return (_bucket(span, now) + 1) * SPANS[span] / BUCKETS - now


def _bucket(span: str, now: float) -> int:
    return int(now * BUCKETS / SPANS[span])
