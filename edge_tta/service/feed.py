"""One source in a service, with its adapter, its status and what it last answered."""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from time import monotonic

import numpy as np

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.methods.parts.health import Health
from edge_tta.result import Result
from edge_tta.sources import Region, SourceFrame, Stream
from edge_tta.sources.cover import Cover
from edge_tta.sources.status import Status

from .answers import differ
from .state_file import StateFile

log = logging.getLogger("edge_tta")

KEPT_EVENTS = 50
KEPT_STATUSES = 2000
COVERED = "its pictures show nothing, so the lens may be covered or the light off"


@dataclass(frozen=True, eq=False)
class Answer:
    number: int  # in this run, from 0
    image: np.ndarray  # the whole frame, in whose pixels any boxes are
    file: Path | None
    result: Result
    health: Health
    time: float  # Unix
    age: float | None  # seconds from a live frame's arrival to its answer
    task: str = "classify"
    region: Region | None = None  # what the model was shown
    covered: bool = False
    at: float = field(default_factory=monotonic)

    @cached_property
    def differs(self) -> bool:
        return self.result.frozen is not None and differ(self.result.frozen, self.result)

    def served(self, shadow: bool) -> Result:
        return self.result.frozen if shadow and self.result.frozen else self.result


@dataclass(frozen=True)
class FeedEvent:
    frame: int  # numbered as the answers are
    kind: str  # that of a health event, or the source's new state
    reason: str
    at: float = field(default_factory=monotonic)


class Feed:
    """Other threads may read its attributes, and copy its collections, with no lock."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        camera: Adapter,
        state: StateFile | None,
        region: Region | None = None,
    ) -> None:
        self.name, self.stream, self.camera, self.state = name, stream, camera, state
        self.stats = camera.stats
        self.latest: Answer | None = None
        # Frames, in this run.
        self.answered = self.differing = self.shifted = self.active = self.failed = 0
        self.ended = False
        self.attended = monotonic()  # when the run last came to it
        self.status = self._link = stream.status
        self.statuses = deque([self.status], maxlen=KEPT_STATUSES)  # each lasted until the next
        self.spells = Counter[str]()  # how often each state began
        self.events = deque[FeedEvent](maxlen=KEPT_EVENTS)
        self._news: list[FeedEvent] = []
        self._earlier_frames = self.stats.frames
        self._region = self._given_region = region
        self._size: tuple[int, int] | None = None
        self._first_size: tuple[int, int] | None = None  # that the region was given for
        self._unusable: Status | None = None
        self._cover = Cover()

    def predict(self, frame: SourceFrame, with_frozen: bool) -> Answer | None:
        """None while a live source's frames don't hold the region."""
        image = self._crop(frame)
        self._cover.see(frame)
        self._follow_stream()
        if image is None:
            return None
        result, region = self.camera.predict(image, with_frozen=with_frozen), self._region
        health = self.camera.stats.health
        self.latest = answer = Answer(
            self.answered,
            frame.image,
            frame.file,
            result.moved(region.x, region.y) if region else result,
            health,
            time.time(),
            None if frame.arrived is None else monotonic() - frame.arrived,
            self.camera.manifest.task,
            region,
            self._cover.covered,
        )
        self.answered += 1
        self.differing += answer.differs
        self.shifted += bool(health.shifted)
        self.active += health.active
        self.failed += not result.answered
        return answer

    def learn(self) -> None:
        self.camera.learn()
        known, self.stats = self.stats.health.events, self.camera.stats
        if self.stats.health.events == known:
            return
        for event in self.stats.health.events:
            if event not in known:
                frame = max(event.frame - self._earlier_frames - 1, 0)
                kind = event.kind.replace("_", " ")
                log.info("%s, frame %d: %s (%s).", self.name, frame, kind, event.reason)
                self._note(FeedEvent(frame, event.kind, event.reason))

    def take_news(self) -> list[FeedEvent]:
        """The events since it was last called."""
        self.attended = monotonic()
        self._follow_stream()
        news, self._news = self._news, []
        return news

    def end(self) -> None:
        self.ended = True
        self.stream.close()
        self._enter(Status("ended", "it has no more frames for this run"))

    def _follow_stream(self) -> None:
        if self.ended:
            return
        while self.stream.changes:
            self._link = self.stream.changes.popleft()
            self._settle()
        self._settle()

    def _settle(self) -> None:
        link, cover = self._link, self._cover
        if link.state != "live":
            self._enter(link)
        elif self._unusable:
            self._enter(Status("unusable", self._unusable.reason))
        elif cover.covered:
            self._enter(Status("covered", COVERED, max(cover.since, link.since)))
        elif self.status.state == "covered":
            self._enter(Status("live", "its pictures show something again", cover.since))
        elif self.status.state == "unusable":
            self._enter(Status("live", "its frames hold the region again"))
        elif self.status.state != "live":
            self._enter(link)

    def _enter(self, status: Status) -> None:
        before = self.status
        if (status.state, status.reason) == (before.state, before.reason):
            return
        if status.state == before.state:  # the same spell, now better explained
            self.status = Status(status.state, status.reason, before.since)
            self.statuses[-1] = self.status
        else:
            self.status = Status(status.state, status.reason, max(status.since, before.since))
            self.statuses.append(self.status)
            self.spells[status.state] += 1
        if status.state != before.state or not before.reason:
            self._note(FeedEvent(self.answered, status.state, status.reason, self.status.since))
        # A stream logs its own connection.
        if status.state in ("covered", "unusable"):
            log.warning("%s is %s: %s.", self.name, status.state, status.reason)
        elif status.state == "live" and before.state in ("covered", "unusable"):
            log.info("%s: %s.", self.name, status.reason)

    def _note(self, event: FeedEvent) -> None:
        self.events.append(event)
        self._news.append(event)

    def _crop(self, frame: SourceFrame) -> np.ndarray | None:
        if self._given_region is None:
            return frame.image
        if frame.file:  # each image has pixels of its own
            return self._given_region.crop(frame.image, frame.file)
        size = frame.image.shape[1], frame.image.shape[0]
        if size != self._size:
            self._size, self._unusable = size, None
            try:
                self._place_region(self._given_region, frame.image, size)
            except EdgeTTAError as error:
                # At the start it is a mistake in the command. Later, other cameras must go on.
                at_start = not self._first_size and not self.statuses[0].reason  # never missed
                if frame.arrived is None or at_start:
                    raise
                self._unusable = Status("unusable", str(error).rstrip("."))
        return None if self._unusable or not self._region else self._region.crop(frame.image, "")

    def _place_region(self, given: Region, image: np.ndarray, size: tuple[int, int]) -> None:
        if self._first_size is None:
            given.crop(image, self.name)
            self._first_size = size
            return
        first = self._first_size
        change = "The frames of {} went from {} x {} to {} x {}".format(self.name, *first, *size)
        if not (region := given.rescaled(first, size)):
            raise EdgeTTAError(
                f"{change}, so the region {given} would show something else. "
                "Set the size back, or run again with a --roi for the new one."
            )
        if size != first:
            log.warning("%s, so the region is now %s. Give that to the next run.", change, region)
        self._region = region
