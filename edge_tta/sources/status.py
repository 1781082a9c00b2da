"""Whether a source is giving pictures, and since when."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Literal, get_args

State = Literal[
    "waiting",  # it has given no frame in this run
    "live",
    "covered",  # its frames show nothing
    "unusable",  # its frames no longer hold the region
    "stalled",  # it is connected, but silent
    "down",  # its connection is lost, and is being tried again
    "ended",
]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""
    since: float = field(default_factory=time.monotonic)

    @property
    def answering(self) -> bool:
        return self.state in ("live", "covered")


def unix_time(monotonic: float) -> float:
    """By the clock as it is now, since a device often learns the time only after it starts."""
    return round(time.time() - (time.monotonic() - monotonic), 3)
