"""The service's loop: one frame from each source in turn."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edge_tta.errors import EdgeTTAError
from edge_tta.sources import SourceFrame
from edge_tta.sources.live import LiveStream

from .feed import Answer, Feed, FeedEvent
from .sample import Sample
from .stop import Stop, Stopped

if TYPE_CHECKING:
    from .dashboard import Dashboard

log = logging.getLogger("edge_tta")

IDLE_SECONDS = 0.1  # between looks at the clock and for a stop, while no source has a frame


@dataclass
class Runner:
    """One thread for all sources, so that they share a workspace and ONNX Runtime's cores."""

    feeds: Sequence[Feed]
    deliver: Callable[[Feed, Answer], None]
    stop: Stop
    with_frozen: bool = False
    max_frames: int | None = None  # for each source
    sample: Sample | None = None
    dashboard: Dashboard | None = None
    tell: Callable[[Feed, Sequence[FeedEvent]], None] | None = None  # after each turn
    _unreachable: set[Feed] = field(default_factory=set)

    def run(self) -> None:
        """Until every source has ended, or a stop. States are saved whatever happens."""
        news = threading.Event()
        for feed in self.feeds:
            if isinstance(feed.stream, LiveStream):
                feed.stream.news = news
        try:
            with suppress(Stopped):
                while running := [feed for feed in self.feeds if not feed.ended]:
                    news.clear()
                    if not sum(map(self._turn, running)):
                        self._check_connections(running)
                        news.wait(IDLE_SECONDS)
        finally:
            for feed in self.feeds:
                feed.stream.close()
            self._save_all()

    def _turn(self, feed: Feed) -> bool:
        """False if the source has nothing for now."""
        self.stop.check()
        # A folder may have many bad files to skip. A live source never waits, but takes locks.
        live = isinstance(feed.stream, LiveStream)
        try:
            with nullcontext() if live else self.stop.interruptible():
                frame = feed.stream.poll()
        except StopIteration:
            frame = None
            self._tell(feed)
            feed.end()
        if frame is not None:
            self._answer(feed, frame)
        elif any(each.answered for each in self.feeds):
            self._warn_if_unreachable(feed)
        if feed.answered == self.max_frames:
            feed.end()
        self._tell(feed)
        for each in self.feeds:  # one that has ended still has its last frames to save
            if each.state:
                each.state.save_if_due()
        return frame is not None or feed.ended

    def _answer(self, feed: Feed, frame: SourceFrame) -> None:
        if not (answer := feed.predict(frame, self.with_frozen)):
            return
        self._tell(feed)  # that a source is back comes before its answer
        self.deliver(feed, answer)
        feed.learn()
        events = self._tell(feed)
        if self.dashboard:
            self.dashboard.note(feed, answer, events)
        if self.sample and answer.differs:
            self.sample.offer(answer, feed.name)

    def _tell(self, feed: Feed) -> list[FeedEvent]:
        events = feed.take_news()
        if self.tell:
            self.tell(feed, events)
        return events

    def _check_connections(self, running: list[Feed]) -> None:
        """With no source that ever worked, a wrong address is likelier than an outage."""
        if not any(feed.answered for feed in self.feeds):
            failures = [feed.stream.failure for feed in running]
            if all(failures):
                raise EdgeTTAError(" ".join(map(str, failures)))

    def _warn_if_unreachable(self, feed: Feed) -> None:
        if (failure := feed.stream.failure) and feed not in self._unreachable:
            self._unreachable.add(feed)
            log.warning("%s It will be tried again, and the other sources go on.", failure)

    def _save_all(self) -> None:
        failures = []
        for feed in self.feeds:
            try:
                if feed.state:
                    feed.state.save()
            except EdgeTTAError as error:
                failures.append(str(error))
        if failures:
            raise EdgeTTAError(" ".join(failures))
