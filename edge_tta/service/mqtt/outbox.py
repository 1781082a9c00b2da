"""Messages that wait for a broker, in a bounded amount of memory."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

MOST_EVENTS = 1000
MOST_STATES = 200  # beyond the newest of each topic


class Message(NamedTuple):
    topic: str
    payload: str
    retain: bool  # it is a state, which a newer one replaces; the others are events


class Outbox:
    """In order while the broker keeps up. Otherwise old states go first, and then old events."""

    def __init__(self) -> None:
        self.waiting = deque[Message]()
        self.lost = 0  # events
        self._newest: dict[str, Message] = {}
        self._since_catch_up = 0

    def put(self, message: Message) -> None:
        self.waiting.append(message)
        if message.retain:
            self._newest[message.topic] = message
        self._since_catch_up = min(self._since_catch_up + 1, len(self.waiting))
        if self._since_catch_up > MOST_STATES + len(self._newest):
            self.catch_up()

    def catch_up(self) -> None:
        """Leave the events, and then every topic's newest state, even one that was sent."""
        events = [message for message in self.waiting if not message.retain]
        self.lost += max(len(events) - MOST_EVENTS, 0)
        self.waiting = deque([*events[-MOST_EVENTS:], *self._newest.values()])
        self._since_catch_up = 0
