"""What a stream can say of itself without labels: its state now, and how it came to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .forgetting import Retention
from .saved import Saved

KEPT_EVENTS = 32

Code = TypeVar("Code", bound=int)


class Cause(IntEnum):
    """Why a stream is as it is. Stored states hold these numbers, so only ever add to them."""

    NEVER_ADAPTS = 0
    ALWAYS_ADAPTS = 1
    PERIOD = 2
    LOW_LOSS = 3
    CONCENTRATION = 4
    CHANGE = 5
    SHIFT_BEGAN = 6
    SHIFT_ENDED = 7
    NO_SHIFT = 8
    MEASURING = 9
    FEW_VIEWS = 10
    SHIFTED = 11
    UNDECIDED = 12


class Status(NamedTuple):
    cause: Cause  # of adapting, or of not doing so
    shifted: bool | None = None
    drift: float | None = None


@dataclass(frozen=True)
class Event:
    frame: int  # the count of answered frames when it happened
    kind: str  # shifted, clean, active, backed_off or reset
    reason: str


@dataclass(frozen=True)
class Health:
    shifted: bool | None  # None where the method or the bundle can't tell, or can't yet
    drift: float | None  # of the input from the source; a shift begins at 1
    active: bool  # whether adaptation shapes the answers
    reason: str  # why it does, or doesn't
    events: tuple[Event, ...]  # the latest, oldest first
    retention: Retention | None = None  # given a probe set, and a method that takes steps


_TEXT = {
    Cause.NEVER_ADAPTS: ("backed_off", "this method never adapts"),
    Cause.ALWAYS_ADAPTS: ("active", "it adapts whatever the input"),
    Cause.PERIOD: ("reset", "the period ran out"),
    Cause.LOW_LOSS: ("reset", "the loss fell so low that the model had probably collapsed"),
    Cause.CONCENTRATION: ("reset", "predictions were narrowing to a few classes"),
    Cause.CHANGE: ("reset", "the input changed, so what was learned no longer fits"),
    Cause.SHIFT_BEGAN: ("shifted", "the early layers see something unlike the source images"),
    Cause.SHIFT_ENDED: ("clean", "the early layers see something like the source images"),
    Cause.NO_SHIFT: ("backed_off", "the input has not shifted, so the frozen model answers"),
    Cause.UNDECIDED: ("backed_off", "it has seen too few views to tell if the input has shifted"),
    Cause.MEASURING: (
        "backed_off",
        "it needs more views for its source statistics, or --calibrate",
    ),
    Cause.FEW_VIEWS: ("active", "it has seen too few kinds of view, so it corrects only levels"),
    Cause.SHIFTED: ("active", "the input has shifted"),
}


def _is_active(status: Status) -> bool:
    return _TEXT[status.cause][0] == "active"


class EventLog(Saved, Generic[Code]):
    """A part that keeps its latest events, and stores them as numbers."""

    def __init__(self, text: Mapping[Code, tuple[str, str]]) -> None:
        self._text = text  # the kind and the reason of each code
        self._events: list[tuple[int, Code]] = []

    def note(self, frame: int, code: Code) -> None:
        self._events = [*self._events, (frame, code)][-KEPT_EVENTS:]

    def events(self) -> tuple[Event, ...]:
        return tuple(Event(frame, *self._text[code]) for frame, code in self._events)

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "events": np.array(self._events, np.int64).reshape(-1, 2)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if "events" in arrays:
            rows = arrays["events"].reshape(-1, 2).tolist()[-KEPT_EVENTS:]
            self._events = [(frame, code) for frame, code in rows if code in self._text]


class HealthLog(EventLog[Cause]):
    name = "health"
    survives_reset = True

    def __init__(self) -> None:
        super().__init__(_TEXT)

    def note_changes(self, frame: int, before: Status, after: Status) -> None:
        if bool(before.shifted) != bool(after.shifted):
            self.note(frame, Cause.SHIFT_BEGAN if after.shifted else Cause.SHIFT_ENDED)
        if _is_active(before) != _is_active(after):
            self.note(frame, after.cause)

    def snapshot(self, status: Status, retention: Retention | None) -> Health:
        active, reason = _is_active(status), _TEXT[status.cause][1]
        return Health(status.shifted, status.drift, active, reason, self.events(), retention)
