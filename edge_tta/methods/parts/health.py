"""What a stream can say of itself without labels: its state now, and how it came to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .forgetting import Retention
from .saved import Saved

KEPT_EVENTS = 32


class Reason(IntEnum):
    """An event's number, kind and words. Stored states hold the numbers, so only add to them."""

    kind: str
    text: str

    def __new__(cls, number: int, kind: str, text: str) -> Reason:
        reason = int.__new__(cls, number)
        reason._value_, reason.kind, reason.text = number, kind, text
        return reason


class Cause(Reason):
    NEVER_ADAPTS = 0, "backed_off", "this method never adapts"
    ALWAYS_ADAPTS = 1, "active", "it adapts whatever the input"
    PERIOD = 2, "reset", "the period ran out"
    LOW_LOSS = 3, "reset", "the loss fell so low that the model had probably collapsed"
    CONCENTRATION = 4, "reset", "predictions were narrowing to a few classes"
    CHANGE = 5, "reset", "the input changed, so what was learned no longer fits"
    SHIFT_BEGAN = 6, "shifted", "the early layers see something unlike the source images"
    SHIFT_ENDED = 7, "clean", "the early layers see something like the source images"
    NO_SHIFT = 8, "backed_off", "the input has not shifted, so the frozen model answers"
    MEASURING = 9, "backed_off", "it needs more views for its source statistics, or --calibrate"
    FEW_VIEWS = 10, "active", "it has seen too few kinds of view, so it corrects only levels"
    SHIFTED = 11, "active", "the input has shifted"
    UNDECIDED = 12, "backed_off", "it has seen too few views to tell if the input has shifted"
    LEFT_HOME = 13, "shifted", "the picture is unlike those remembered from good conditions"
    CAME_HOME = 14, "clean", "the picture is like those remembered from good conditions"
    HOME_FILLING = 15, "backed_off", "it is still remembering how the scene looks"
    SEARCHING = 16, "backed_off", "the input has shifted, and it is looking for a remedy"
    REMEDIED = 17, "active", "the input has shifted, and a remedy beats the frozen model"
    NO_REMEDY = 18, "backed_off", "the input has shifted, but no remedy beats the frozen model"
    UNEXPLAINED = 19, "backed_off", "the input has shifted in a way that it cannot imitate"
    BAD_START = 20, "reset", "its first frames were bad ones, so it remembers these instead"
    MOVED = 21, "reset", "the camera shows another scene, so it remembers that instead"


class Status(NamedTuple):
    cause: Cause  # of adapting, or of not doing so
    shifted: bool | None = None
    drift: float | None = None
    agreement: float | None = None
    frozen_agreement: float | None = None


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
    # On a fixed camera under a shift: the share of home's answers that are expected to survive it,
    # from 0 to 1, for the model that answers and for the frozen one.
    agreement: float | None = None
    frozen_agreement: float | None = None


class EventLog(Saved):
    """A part that keeps its latest events, and stores them as numbers."""

    def __init__(self, reasons: type[Reason]) -> None:
        self._reasons = {int(reason): reason for reason in reasons}
        self._events: list[tuple[int, Reason]] = []

    def note(self, frame: int, reason: Reason) -> None:
        self._events = [*self._events, (frame, reason)][-KEPT_EVENTS:]

    def events(self) -> tuple[Event, ...]:
        return tuple(Event(frame, reason.kind, reason.text) for frame, reason in self._events)

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "events": np.array(self._events, np.int64).reshape(-1, 2)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        if "events" in arrays:
            rows = arrays["events"].reshape(-1, 2).tolist()[-KEPT_EVENTS:]
            self._events = [(frame, self._reasons[n]) for frame, n in rows if n in self._reasons]


class HealthLog(EventLog):
    name = "health"
    survives_reset = True

    def __init__(self) -> None:
        super().__init__(Cause)

    def note_changes(self, frame: int, before: Status, after: Status) -> None:
        if bool(before.shifted) != bool(after.shifted):
            self.note(frame, Cause.SHIFT_BEGAN if after.shifted else Cause.SHIFT_ENDED)
        if (before.cause.kind == "active") != (after.cause.kind == "active"):
            self.note(frame, after.cause)

    def note_spell(self, frame: int, before: Status, after: Status) -> None:
        """A fixed camera has one event at each end of a shift."""
        if bool(before.shifted) != bool(after.shifted):
            self.note(frame, Cause.LEFT_HOME if after.shifted else Cause.CAME_HOME)

    def snapshot(self, status: Status, retention: Retention | None) -> Health:
        cause, shifted, drift, agreement, frozen = status
        active, shifted = cause.kind == "active", None if shifted is None else bool(shifted)
        return Health(
            shifted, drift, active, cause.text, self.events(), retention, agreement, frozen
        )
