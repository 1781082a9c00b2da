"""What every kind of source gives."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError

from .status import Status

log = logging.getLogger("edge_tta")

KEPT_CHANGES = 64


@dataclass(frozen=True)
class SourceFrame:
    image: np.ndarray
    file: Path | None = None
    arrived: float | None = None  # by time.monotonic, from a live source
    time: float | None = None  # seconds from the start of a video


@dataclass(eq=False)
class Stream:
    frames: Iterator[SourceFrame]
    length: int | None  # an estimate for a video; None for a live source
    fps: float | None = None
    status: Status = field(default_factory=lambda: Status("live"))
    # Each new status of a live source, oldest first, until someone takes it.
    changes: deque[Status] = field(default_factory=lambda: deque(maxlen=KEPT_CHANGES))
    failure: EdgeTTAError | None = None  # why a live source has never given a frame
    dropped: int = 0  # live frames that a newer one replaced
    reconnects: int = 0
    unreadable: int = 0  # image files that were skipped
    damaged: int = 0  # frames of a video that were skipped

    @property
    def connected(self) -> bool:
        return self.status.state == "live"

    def poll(self) -> SourceFrame | None:
        """The next frame, or None if it hasn't arrived. Raises StopIteration after the last."""
        return next(self.frames)

    def close(self) -> None:
        """Let go of a live source."""

    def count_unreadable(self) -> None:
        self.unreadable += 1

    def count_damaged(self) -> None:
        self.damaged += 1


def warn_if_cut_short(name: str, shortfall: str | None) -> None:
    if shortfall:
        log.warning("%s ended after %s: it may be cut short.", name, shortfall)
