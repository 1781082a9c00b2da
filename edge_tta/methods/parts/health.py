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
    NEVER_ADAPTS = 0, "backed_off", "this method never adapts, so the original model answers"
    ALWAYS_ADAPTS = 1, "active", "this method adapts all the time, whatever the picture"
    PERIOD = 2, "reset", "it starts afresh after each set period; nothing needs doing"
    LOW_LOSS = 3, "reset", "it had grown too sure of itself; if this repeats, check its answers"
    CONCENTRATION = 4, "reset", "answers were narrowing to a few classes; if often, check them"
    CHANGE = 5, "reset", "conditions changed again, so it learns them anew; nothing needs doing"
    SHIFT_BEGAN = 6, "shifted", "the pictures look unusual; check the lens, focus and light"
    SHIFT_ENDED = 7, "clean", "the pictures look normal again"
    NO_SHIFT = 8, "backed_off", "the pictures look normal, so the original model answers"
    MEASURING = 9, "backed_off", "it is measuring normal pictures; wait, or export with --calibrate"
    FEW_VIEWS = 10, "active", "it has seen few different scenes, so it makes only basic corrections"
    SHIFTED = 11, "active", "the pictures look unusual, and it is correcting for that"
    UNDECIDED = 12, "backed_off", "it has seen too few different pictures to judge; give it time"
    LEFT_HOME = 13, "shifted", "the scene looks unusual; check the lens, focus and light"
    CAME_HOME = 14, "clean", "the scene looks as usual again"
    HOME_FILLING = 15, "backed_off", "it is learning how the scene looks; keep the view clear"
    SEARCHING = 16, "backed_off", "it is looking for a correction; until then, answers may be worse"
    REMEDIED = 17, "active", "the scene looks unusual, and it found a correction that helps"
    NO_REMEDY = 18, "backed_off", "no correction helps; check the lens, focus and light"
    UNEXPLAINED = 19, "backed_off", "it can't correct this change; check the camera's lens and aim"
    BAD_START = 20, "reset", "it began in poor conditions, so takes these better ones as usual"
    MOVED = 21, "reset", "the camera shows a new scene, now taken as usual; check its aim"
    UNCALIBRATED = 22, "backed_off", "the view keeps changing, so to adapt, export with --calibrate"
    SLIGHT = 23, "backed_off", "the pictures look unusual, but that hardly changes the answers"
    NO_PICTURES = 24, "backed_off", "the pictures look unusual, and with remember=0 it can't adapt"
    POOR_START = 25, "backed_off", "it began on poorer pictures; reset it, or use --calibrate"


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
