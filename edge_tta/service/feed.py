"""One source in a service, with its adapter and what it last answered."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_tta.adapter import Adapter
from edge_tta.methods.parts.health import Event, Health
from edge_tta.result import Result
from edge_tta.sources import SourceFrame, Stream

from .state_file import StateFile

log = logging.getLogger("edge_tta")


@dataclass(frozen=True, eq=False)
class Answer:
    number: int  # in this run, from 0
    image: np.ndarray
    file: Path | None
    result: Result
    health: Health
    time: float  # Unix
    age: float | None  # seconds from a live frame's arrival to its answer

    @property
    def differs(self) -> bool:
        return self.result.frozen is not None and self.result.frozen.index != self.result.index


class Feed:
    """Other threads may read its attributes: each is replaced whole, so they need no lock."""

    def __init__(self, name: str, stream: Stream, camera: Adapter, state: StateFile | None) -> None:
        self.name, self.stream, self.camera, self.state = name, stream, camera, state
        self.stats = camera.stats
        self.latest: Answer | None = None
        self.answered = self.differing = self.shifted = self.active = 0  # frames, in this run
        self.ended = False
        self._earlier_frames = self.stats.frames

    def predict(self, frame: SourceFrame, with_frozen: bool) -> Answer:
        result = self.camera.predict(frame.image, with_frozen=with_frozen)
        health = self.camera.stats.health
        age = None if frame.arrived is None else time.monotonic() - frame.arrived
        self.latest = answer = Answer(
            self.answered, frame.image, frame.file, result, health, time.time(), age
        )
        self.answered += 1
        self.differing += answer.differs
        self.shifted += bool(health.shifted)
        self.active += health.active
        return answer

    def learn(self) -> list[Event]:
        """Gives the events that are new, with their frames numbered as the answers are."""
        self.camera.learn()
        known, self.stats = self.stats.health.events, self.camera.stats
        if self.stats.health.events == known:
            return []
        events = [
            Event(max(event.frame - self._earlier_frames - 1, 0), event.kind, event.reason)
            for event in self.stats.health.events
            if event not in known
        ]
        for event in events:
            kind = event.kind.replace("_", " ")
            log.info("%s, frame %d: %s (%s).", self.name, event.frame, kind, event.reason)
        return events
