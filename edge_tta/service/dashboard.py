"""What the live page shows. A frame only leaves notes; the viewers' threads do the rest."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from edge_tta.methods.parts.counters import totals
from edge_tta.result import Result

from .answers import as_json, in_words
from .feed import Answer, Feed, FeedEvent
from .metrics import Metrics
from .report import event_record, status_record
from .timeline import SPANS, Sums, Timeline, seconds_ahead
from .write_failures import WriteFailures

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
        self._run, self._started = uuid.uuid4().hex, time.monotonic()
        self._timelines = {feed: Timeline() for feed in feeds}
        self._statuses: dict[str, tuple[float, bytes]] = {}
        self.viewers_lock = threading.Lock()  # the frame loop never takes it
        self._closed = False

    def note(self, feed: Feed, answer: Answer, events: Sequence[FeedEvent]) -> None:
        now, result = time.monotonic(), answer.result
        frozen = result.frozen or result
        sums = Sums(
            frames=1,
            frozen=frozen.confidence,
            adapted=result.confidence,
            differing=int(answer.differs),
            shifted=int(bool(answer.health.shifted)),
            active=int(answer.health.active),
            resets=sum(event.kind == "reset" for event in events),
            frozen_found=int(frozen.index >= 0),
            adapted_found=int(result.index >= 0),
        )
        self._timelines[feed].add(now, sums)

    def status(self, span: str) -> bytes:
        """JSON. Each time is also in seconds ago, since a device's clock is often wrong."""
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
        now = time.monotonic()
        return {
            **self._facts,
            "run": self._run,
            "uptime": now - self._started,
            # This thread still answers while the frames' thread is blocked, as by a full pipe.
            "stuck_for": now - max(feed.attended for feed in self._feeds),
            "span": SPANS[span],
            "ahead": seconds_ahead(span, now),
            "problems": list(filter(None, (each.message for each in failures))),
            "sources": [self._describe(feed, span, now) for feed in self._feeds],
        }

    def _describe(self, feed: Feed, span: str, now: float) -> dict[str, Any]:
        stats, stream = feed.stats, feed.stream
        health, latest, status = stats.health, feed.latest, feed.status
        shadow = self._facts.get("serving") == "frozen"
        saved_at = feed.state.saved_at if feed.state else None
        history = self._timelines[feed].read(span, now)
        return {
            "name": feed.name,
            "status": {**status_record(status), "ago": now - status.since},
            "outages": _outages(feed, now, SPANS[span]),
            "latest": _describe_answer(latest, shadow, now) if latest else None,
            "shifted": health.shifted,
            "drift": health.drift if math.isfinite(health.drift or 0) else None,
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
                {"id": f"{event.at} {event.kind}", "ago": now - event.at, **event_record(event)}
                for event in reversed(sorted(feed.events.copy(), key=lambda event: event.at))
            ],
        }


def _outages(feed: Feed, now: float, seconds: float) -> list[dict[str, Any]]:
    """Each spell in any state but "live" that reaches into the last seconds, oldest first.

    Only a first connection that went well has no reason, and that is no outage.
    """
    statuses = list(feed.statuses.copy())
    ends = [*(status.since for status in statuses[1:]), now]
    return [
        {"state": status.state, "ago": now - status.since, "seconds": end - status.since}
        for status, end in zip(statuses, ends, strict=True)
        if status.state != "live" and status.reason and end > max(now - seconds, status.since)
    ]


def _describe_answer(answer: Answer, shadow: bool, now: float) -> dict[str, Any]:
    """The picture comes with its answers, so the two always belong together."""
    return {
        "frame": answer.number,
        "file": answer.file.name if answer.file else None,
        "time": answer.time,
        "ago": now - answer.at,
        "age": answer.age,
        "picture": _thumbnail(answer.image),
        "size": answer.image.shape[1::-1],
        "region": dataclasses.astuple(answer.region) if answer.region else None,
        "served": "adapted" if answer.result.adapted and not shadow else "frozen",
        "adapted": _describe_result(answer.result, answer.task) if answer.result.adapted else None,
        "frozen": _describe_result(answer.result.frozen or answer.result, answer.task),
    }


def _describe_result(result: Result, task: str) -> dict[str, Any]:
    if task == "raw":  # whose values are too long to send
        shapes = [{"name": name, "shape": array.shape} for name, array in result.outputs.items()]
        return {"answered": result.answered, "outputs": shapes}
    return {**as_json(result, task), "answered": result.answered, "words": in_words(result, task)}


def _thumbnail(image: np.ndarray) -> str:
    zoom = min(PICTURE_SIDE / max(image.shape[:2]), 1)
    height, width = (max(round(side * zoom), 1) for side in image.shape[:2])
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
