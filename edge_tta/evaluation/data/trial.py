"""What a method is run on: frames in a fixed order, with their true classes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from edge_tta.errors import EdgeTTAError

from .truth import Truth

UNLABELLED = -1
RUNS = "edge-tta-runs"  # the folder in which an evaluation keeps its runs


@dataclass(frozen=True)
class Trial:
    stream: str
    shift: str
    labels: np.ndarray  # for each frame; an UNLABELLED one is shown, but not scored
    groups: np.ndarray  # frames of one image or time range share one, as they aren't independent
    frames: Callable[[int], Iterator[np.ndarray]]  # fitted pictures without bars, from a position
    recipe: str  # differs whenever the frames would
    paused: np.ndarray | None = None  # frames that only examine theta, and teach nothing
    truth: Callable[[int], Truth] | None = None  # of a frame, where it has no one class


def laps(pool: np.ndarray, count: int, random: Generator) -> np.ndarray:
    """Every image comes once before any comes twice."""
    return np.concatenate([random.permutation(pool) for _ in range(count // len(pool) + 1)])[:count]


def setting(stream: str, default: int) -> int:
    """The number in NAME:NUMBER."""
    _, colon, text = stream.partition(":")
    if colon and not (text.isdecimal() and len(text) < 10 and int(text)):
        raise EdgeTTAError(f"In the stream {stream!r}, put a whole number above 0 after the colon.")
    return int(text) if colon else default


def stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
