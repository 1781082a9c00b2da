"""The work that a shift calls for, spread over its frames: estimates, and the search."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator

import numpy as np

from ...parts import Cause
from ..pictures.explanation import FITTING, explain
from .class_search import ClassSearch
from .home import Home
from .mending import (
    home_was_spoiled,
    is_another_scene,
    is_blank,
    may_be_better,
    may_be_mended,
)
from .network import Network
from .output_search import OutputSearch
from .remedy import Learned
from .verdict import PATIENCE

REVIEW = 300  # frames between estimates, while a shift lasts
FIRST_RETRY = 40  # frames after an estimate that explained nothing; it doubles


class Reviewer:
    """None of its progress is saved, so a restart begins with a review."""

    def __init__(self, network: Network, home: Home, learned: Learned) -> None:
        self._network, self._home, self._learned = network, home, learned
        self.clear()

    def clear(self) -> None:
        self.recent: deque[np.ndarray] = deque(maxlen=PATIENCE)  # frames that were far from home
        self._searching: Generator[int, None, bool] | None = None
        self._credit = 0.0  # passes; below 0 after a step that took more than its frame had
        self._unexplained = 0.0
        self.await_shift()

    def await_shift(self) -> None:
        """A search that is half done carries on if the same shift returns."""
        self._reviewing: Generator[int, None, Cause | None] | None = None
        self._wait, self._retry = 0, FIRST_RETRY  # frames until the next review
        self._moved = False  # at the last review
        self._renewed = False  # the remedy's backdrop, in this spell

    @property
    def busy(self) -> bool:
        return bool(self._reviewing or self._searching)

    @property
    def due(self) -> bool:
        return self._wait <= 0

    def note_fit(self, fits: bool) -> None:
        """Frames that the estimate no longer fits, as when dusk deepens, bring a review forward."""
        self._unexplained = max(self._unexplained + 1 - fits / FITTING, 0)

    def advance(self, passes: float, frame_size: tuple[int, int] | None) -> Cause | None:
        """Spends one frame's passes. Returns why home must be replaced, if it must."""
        self._wait -= 1
        due = self.due or self._unexplained > 2 * PATIENCE
        if due and not self._reviewing and len(self.recent) == PATIENCE:
            self._reviewing, self._wait = self._review(frame_size), REVIEW
        self._credit = min(self._credit, 0) + passes
        try:
            while self._credit > 0 and (work := self._reviewing or self._searching):
                self._credit -= next(work)
        except StopIteration as end:
            if self._reviewing:
                self._reviewing, self._unexplained = None, 0
                cause: Cause | None = end.value
                return cause
            self._searching, self._learned.settled = None, True
            if not self._renewed:
                self._wait = 0
            if not end.value:
                self._learned.clear()
                self._refute()
        except BaseException:
            self.clear()  # a generator that has raised can't go on
            raise
        return None

    def _review(self, frame_size: tuple[int, int] | None) -> Generator[int, None, Cause | None]:
        home, learned = self._home, self._learned
        good, live = home.pictures, list(self.recent)
        settings = self._network.source.manifest.preprocessing
        shown_size = frame_size and settings.size_in_frame(frame_size)
        expected = learned.expected if self._renewed else None  # home changes only between spells
        found = yield from explain(good, live, shown_size, home.tiles, learned.chain, expected)
        if not found and is_blank(good) and not is_blank(live):
            return Cause.BAD_START
        if not home.given:
            # A lorry may stand in the view for a while, so a new scene must last two reviews.
            moved, self._moved = self._moved, not found and is_another_scene(good, live)
            if moved and self._moved:
                return Cause.MOVED
            if may_be_mended(found.chain if found else None, good, live):
                reverse = yield from explain(live, good, shown_size, home.tiles)
                if reverse and home_was_spoiled(reverse.chain, good, live):
                    return Cause.BAD_START
        # Unless the user vouches for home, the live frames may be the better ones.
        if not found or (not home.given and may_be_better(found.chain, good, live)):
            self._refute()
            return None
        has_grown = (home.counts > 2 * learned.classes).any()  # in the pictures of some class
        if found.chain is not learned.chain or has_grown:
            learned.clear()
            self._searching = None
        learned.chain, learned.expected, learned.refuted = found.chain, found.expected, False
        if not self._renewed:
            yield from learned.renew_backdrop()
            self._renewed = not self._searching  # one from an earlier spell has the old backdrop
        if not (learned.settled or self._searching):
            learned.classes = home.counts
            given = self._network, home.memories, learned
            search = ClassSearch(*given, live) if learned.by_classes else OutputSearch(*given)
            self._searching = search.run()
        return None

    def _refute(self) -> None:
        self._learned.refuted = True
        if not self._moved:
            self._wait, self._retry = self._retry, min(2 * self._retry, REVIEW)
