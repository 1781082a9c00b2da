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

from .channel import Answer, Channel
from .metrics import Metrics
from .report import brief
from .timeline import SPANS, Tally, Timeline
from .trouble import Trouble

KEPT_EVENTS = 50
PICTURE_SIDE = 640
FRESH_SECONDS = 0.2  # a status is reused for this long, so that more viewers cost no more work


class Dashboard:
    def __init__(
        self,
        channels: Sequence[Channel],
        facts: Mapping[str, str],
        troubles: Mapping[str, Sequence[Trouble]],
    ) -> None:
        self.metrics = Metrics(channels, facts, troubles)
        self._channels, self._facts, self._troubles = channels, facts, troubles
        self._started = time.monotonic()
        self._timelines = {channel: Timeline() for channel in channels}
        self._events: dict[Channel, deque[tuple[float, Event]]] = {
            channel: deque(maxlen=KEPT_EVENTS) for channel in channels
        }
        self._statuses: dict[str, tuple[float, bytes]] = {}
        self._viewers = threading.Lock()  # the frame loop never takes it
        self._closed = False

    def note(self, channel: Channel, answer: Answer, events: Sequence[Event]) -> None:
        now, result = time.monotonic(), answer.result
        tally = Tally(
            frames=1,
            frozen=(result.frozen or result).confidence,
            adapted=result.confidence,
            differing=int(answer.differs),
            shifted=int(bool(answer.health.shifted)),
            active=int(answer.health.active),
            resets=sum(event.kind == "reset" for event in events),
        )
        self._timelines[channel].add(now, tally)
        self._events[channel].extend((now, event) for event in events)

    def status(self, span: str) -> bytes:
        """JSON. Times are in seconds ago, since a device's clock is often wrong."""
        with self._viewers:
            made, status = self._statuses.get(span, (-math.inf, b"{}"))
            if time.monotonic() - made > FRESH_SECONDS and not self._closed:
                status = json.dumps(self._describe_run(span)).encode()
                self._statuses[span] = time.monotonic(), status
            return status

    def close(self) -> None:
        """A thread that returns from OpenCV while Python shuts down aborts the process."""
        with self._viewers:
            self._closed = True

    def _describe_run(self, span: str) -> dict[str, Any]:
        troubles = (trouble for group in self._troubles.values() for trouble in group)
        return {
            **self._facts,
            "uptime": time.monotonic() - self._started,
            "span": SPANS[span],
            "problems": list(filter(None, (trouble.message for trouble in troubles))),
            "sources": [self._describe(channel, span) for channel in self._channels],
        }

    def _describe(self, channel: Channel, span: str) -> dict[str, Any]:
        now, stats, stream = time.monotonic(), channel.stats, channel.stream
        health, latest = stats.health, channel.latest
        saved_at = channel.state.saved_at if channel.state else None
        history = self._timelines[channel].read(span, now)
        return {
            "name": channel.name,
            "link": "ended" if channel.ended else "live" if stream.connected else "connecting",
            "latest": _describe_answer(latest) if latest else None,
            "shifted": health.shifted,
            "drift": health.drift if health.drift and math.isfinite(health.drift) else None,
            "active": health.active,
            "reason": health.reason,
            "counts": {
                **totals(stats),
                "answered": channel.answered,
                "differing": channel.differing,
                "dropped": stream.dropped,
                "reconnects": stream.reconnects,
                "unreadable": stream.unreadable + stream.damaged,
            },
            "keeps_state": channel.state is not None,
            "saved_ago": time.time() - saved_at if saved_at else None,
            "history": [tally._asdict() if tally else None for tally in history],
            "events": [
                {"ago": now - then, **dataclasses.asdict(event)}
                for then, event in reversed(self._events[channel].copy())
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
