"""Time spent in each stage of a frame."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch(threading.local):
    """Each thread has its own totals, so a stream can tell what its own frame took."""

    def __init__(self) -> None:
        self.nanoseconds: Counter[str] = Counter()
        self.runs: Counter[str] = Counter()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            self.nanoseconds[name] += time.perf_counter_ns() - start
            self.runs[name] += 1
