"""What an adapter does when adaptation itself fails: rest, answer frozen, and try again."""

from __future__ import annotations

import dataclasses

from edge_tta.methods.parts.health import KEPT_EVENTS, EventLog, Health, Reason

FIRST_REST = 16  # frames; it doubles with each failure in a row
LONGEST_REST = 4096
FORGIVEN_AFTER = 1000  # frames without a failure


class Fault(Reason):
    NON_FINITE = 0, "backed_off", "adaptation failed by giving invalid numbers, and will be retried"
    ERROR = 1, "backed_off", "adaptation failed with an error, and will be retried; see the log"
    REPEATED = 2, "reset", "adaptation failed again, so it starts afresh; see the log"
    RETRY = 3, "active", "adaptation is being tried again after a failure"


class Faults(EventLog):
    """One failure may be passing, so what was learned is kept. A second soon after forgets it."""

    name = "faults"
    saved = ("in_a_row", "rest", "retried_at", "last")

    def __init__(self) -> None:
        super().__init__(Fault)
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
            fault = Fault.ERROR if self.last else Fault.NON_FINITE
            reason = f"{fault.text}; the original model answers for now"
            health = dataclasses.replace(health, active=False, reason=reason)
        return health
