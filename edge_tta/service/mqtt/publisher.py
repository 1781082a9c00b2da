"""What a run says on each topic."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from edge_tta.result import Result
from edge_tta.service.answers import differ
from edge_tta.service.feed import Feed, FeedEvent
from edge_tta.service.report import event_record, status_record

from .address import Address, topic_level
from .broker import Broker


class Publisher:
    def __init__(self, address: Address, names: Sequence[str]) -> None:
        # The same after a restart, so that the old connection's will can't follow the new "online".
        digest = hashlib.sha256(json.dumps([address.prefix, *names]).encode()).hexdigest()
        self._broker = Broker(address, f"edgetta{digest[:16]}")
        self.failures = self._broker.failures
        self._published: dict[Feed, Result] = {}
        self._statuses: dict[Feed, tuple[object, ...]] = {}

    @contextmanager
    def held(self, feeds: Sequence[Feed]) -> Iterator[None]:
        with self._broker.held():
            for feed in feeds:
                self.tell(feed, [])
            try:
                yield
            finally:
                for feed in feeds:
                    if not feed.ended:
                        feed.end()
                    self.tell(feed, feed.take_news())

    def answer(self, feed: Feed, served: Result, record: dict[str, Any], time: float) -> None:
        if feed not in self._published or differ(self._published[feed], served):
            self._published[feed] = served
            self._put(feed, "answer", json.dumps({**record, "time": round(time, 3)}), retain=True)

    def tell(self, feed: Feed, events: Sequence[FeedEvent]) -> None:
        for event in events:
            record = {"source": feed.name, **event_record(event)}
            self._put(feed, "event", json.dumps(record), retain=False)
        status, health = feed.status, feed.stats.health
        shifted, active = (health.shifted, health.active) if status.answering else (None, None)
        gist = status, shifted, active
        if gist == self._statuses.get(feed):
            return
        self._statuses[feed] = gist
        adaptation = {"shifted": shifted, "active": active}
        record = {"source": feed.name, **status_record(status), **adaptation}
        self._put(feed, "status", json.dumps(record), retain=True)
        # A covered camera's answers mean nothing.
        available = "online" if status.state == "live" else "offline"
        self._put(feed, "availability", available, retain=True)
        if not status.answering:  # its first answer afterwards is news, even if it is the same
            self._published.pop(feed, None)

    def _put(self, feed: Feed, topic: str, payload: str, retain: bool) -> None:
        self._broker.put(f"{topic_level(feed.name)}/{topic}", payload, retain)
