"""What the live page shows. A frame only leaves notes; the viewers' threads do the rest."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from edge_tta.methods.parts.counters import totals
from edge_tta.methods.parts.health import Event

from .feed import Answer, Feed
from .metrics import Metrics
from .report import brief
from .timeline import SPANS, Sums, Timeline
from .write_failures import WriteFailures

KEPT_EVENTS = 50
PICTURE_SIDE = 640
FRESH_SECONDS = 0.2  # a status is reused for this long, so that more viewers cost no more work


class Dashboard:
    def __init__(
        self,
        feeds: Sequence[Feed],
        facts: Mapping[str, str],
        failures: Mapping[str, Sequence[WriteFailures]],
    ) -> None:
        self.metrics = Metrics(feeds, facts, failures)
        self._feeds, self._facts, self._failures = feeds, facts, failures
        self._started = time.monotonic()
        self._timelines = {feed: Timeline() for feed in feeds}
        self._events: dict[Feed, deque[tuple[float, Event]]] = {
            feed: deque(maxlen=KEPT_EVENTS) for feed in feeds
        }
        self._statuses: dict[str, tuple[float, bytes]] = {}
        self.viewers_lock = threading.Lock()  # the frame loop never takes it
        self._closed = False

    def note(self, feed: Feed, answer: Answer, events: Sequence[Event]) -> None:
        now, result = time.monotonic(), answer.result
        sums = Sums(
            frames=1,
            frozen=(result.frozen or result).confidence,
            adapted=result.confidence,
            differing=int(answer.differs),
            shifted=int(bool(answer.health.shifted)),
            active=int(answer.health.active),
            resets=sum(event.kind == "reset" for event in events),
        )
        self._timelines[feed].add(now, sums)
        self._events[feed].extend((now, event) for event in events)

    def status(self, span: str) -> bytes:
        """JSON. Times are in seconds ago, since a device's clock is often wrong."""
        with self.viewers_lock:
            made, status = self._statuses.get(span, (-math.inf, b"{}"))
            if time.monotonic() - made > FRESH_SECONDS and not self._closed:
                status = json.dumps(self._describe_run(span)).encode()
                self._statuses[span] = time.monotonic(), status
            return status

    def close(self) -> None:
        """A thread that returns from OpenCV while Python shuts down aborts the process."""
        with self.viewers_lock:
            self._closed = True

    def _describe_run(self, span: str) -> dict[str, Any]:
        failures = (each for group in self._failures.values() for each in group)
        return {
            **self._facts,
            "uptime": time.monotonic() - self._started,
            "span": SPANS[span],
            "problems": list(filter(None, (each.message for each in failures))),
            "sources": [self._describe(feed, span) for feed in self._feeds],
        }

    def _describe(self, feed: Feed, span: str) -> dict[str, Any]:
        now, stats, stream = time.monotonic(), feed.stats, feed.stream
        health, latest = stats.health, feed.latest
        saved_at = feed.state.saved_at if feed.state else None
        history = self._timelines[feed].read(span, now)
        return {
            "name": feed.name,
            "link": "ended" if feed.ended else "live" if stream.connected else "connecting",
            "latest": _describe_answer(latest) if latest else None,
            "shifted": health.shifted,
            "drift": health.drift if health.drift and math.isfinite(health.drift) else None,
            "agreement": health.agreement,
            "frozen_agreement": health.frozen_agreement,
            "active": health.active,
            "reason": health.reason,
            "counts": {
                **totals(stats),
                "answered": feed.answered,
                "differing": feed.differing,
                "dropped": stream.dropped,
                "reconnects": stream.reconnects,
                "unreadable": stream.unreadable + stream.damaged,
            },
            "keeps_state": feed.state is not None,
            "saved_ago": time.time() - saved_at if saved_at else None,
            "history": [sums._asdict() if sums else None for sums in history],
            "events": [
                {"ago": now - then, **dataclasses.asdict(event)}
                for then, event in reversed(self._events[feed].copy())
            ],
        }


def _describe_answer(answer: Answer) -> dict[str, Any]:
    """The picture comes with its answers, so the two always belong together."""
    return {
        "frame": answer.number,
        "file": answer.file.name if answer.file else None,
        "age": answer.age,
        "picture": _thumbnail(answer.image),
        "adapted": brief(answer.result),
        "frozen": brief(answer.result.frozen or answer.result),
    }


def _thumbnail(image: np.ndarray) -> str:
    zoom = min(PICTURE_SIDE / max(image.shape[:2]), 1)
    height, width = (max(round(side * zoom), 1) for side in image.shape[:2])
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
