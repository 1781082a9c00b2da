"""What an adapter does when adaptation itself fails: rest, answer frozen, and try again."""

from __future__ import annotations

import dataclasses
from enum import IntEnum

from edge_tta.methods.parts.health import KEPT_EVENTS, EventLog, Health

FIRST_REST = 16  # frames; it doubles with each failure in a row
LONGEST_REST = 4096
FORGIVEN_AFTER = 1000  # frames without a failure


class Fault(IntEnum):
    """Stored states hold these numbers, so add to them only."""

    NON_FINITE = 0
    ERROR = 1
    REPEATED = 2
    RETRY = 3


_TEXT = {
    Fault.NON_FINITE: ("backed_off", "adaptation failed with non-finite logits"),
    Fault.ERROR: ("backed_off", "adaptation failed with an error, which the log has"),
    Fault.REPEATED: ("reset", "adaptation failed more than once"),
    Fault.RETRY: ("active", "adaptation is being tried again after a failure"),
}


class Faults(EventLog[Fault]):
    """One failure may be passing, so what was learned is kept. A second soon after forgets it."""

    name = "faults"
    saved = ("in_a_row", "rest", "retried_at", "last")

    def __init__(self) -> None:
        super().__init__(_TEXT)
        self.in_a_row = 0
        self.rest = 0  # frames that the frozen model has yet to answer
        self.retried_at = 0
        self.last = 0

    def fail(self, frame: int, fault: Fault) -> bool:
        """Begin a rest. True if the failure is a repeat."""
        if frame - self.retried_at > FORGIVEN_AFTER:
            self.in_a_row = 0
        self.rest = min(FIRST_REST << min(self.in_a_row, 32), LONGEST_REST)
        self.in_a_row += 1
        self.last = int(fault)
        self.note(frame, fault)
        return self.in_a_row > 1

    def rested(self, frame: int) -> None:
        self.rest -= 1
        if not self.rest:
            self.retried_at = frame
            self.note(frame, Fault.RETRY)

    def forgive(self) -> None:
        self.in_a_row = self.rest = 0

    def amend(self, health: Health) -> Health:
        if own := self.events():
            events = sorted((*health.events, *own), key=lambda event: event.frame)
            health = dataclasses.replace(health, events=tuple(events[-KEPT_EVENTS:]))
        if self.rest:
            _, cause = _TEXT[Fault.ERROR if self.last else Fault.NON_FINITE]
            reason = f"{cause}; the frozen model answers for now"
            health = dataclasses.replace(health, active=False, reason=reason)
        return health
