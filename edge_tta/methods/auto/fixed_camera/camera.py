"""One fixed camera: its home, its verdict, and what answers it while it is shifted."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edge_tta.formats.state import State
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ...parts import RELEASE, Cause, Counters, Saved, Status
from .estimate import estimate, explains, signatures_after
from .home import Home, Memory
from .mending import home_was_spoiled, is_another_scene, is_blank, may_be_mended
from .network import Network
from .output_search import OutputSearch
from .remedy import Answer, Learned
from .scene import Scenes, View
from .search import Search
from .signature import LIMIT, distance, with_coding
from .verdict import PATIENCE, Verdict

CALM_PERIOD = 6  # frames between looks, while all is well
PASSES = 4  # that a classifier's frame may spend on estimating and rehearsing
OTHER_TASKS_PASSES = 1.5, 1.0  # until a remedy answers, and then; a frame costs about three in all
REVIEW = 300  # frames between estimates, while a shift lasts
FIRST_RETRY = 40  # frames after an estimate that explained nothing; it doubles
# The furthest that frames may be from home's pictures after the chain: most of them, for the
# estimate to stand, and any one, to be answered by its remedy.
WELL_EXPLAINED, EXPLAINED = RELEASE * LIMIT, 1.5 * LIMIT
BUNDLED = "home_"  # starts the names of a bundle's arrays that hold a home


@dataclass(frozen=True, eq=False)
class Sight:
    """What a camera makes of one picture, before any pass."""

    picture: np.ndarray  # without its bars
    frame_size: tuple[int, int] | None
    view: View | None = None  # None where it was not looked at
    known: bool = True  # it shows the scene
    fixed: bool = True  # the frame is the camera's to answer
    wanted: bool = False  # there is work that should not wait for the scene to move
    signature: np.ndarray | None = None  # only while shifted
    from_home: float = 0.0  # its distance
    explained: bool = False  # by the present estimate
    remedied: bool = False
    misfit: float = 0.0  # its distance from home's pictures after that estimate
    reshaped: np.ndarray | None = None  # a remedied picture, where its shape is not home's


class FixedCamera:
    """For each frame: `look`, then the frozen model or `answer` as that says, then `learn`."""

    def __init__(self, source: SourceParameters, counters: Counters, remember: int) -> None:
        self._preprocessing, self._counters = source.manifest.preprocessing, counters
        self.network = Network(source, counters)
        self.scenes, self.home, self.verdict = Scenes(), Home(self.network, remember), Verdict()
        self.learned = Learned(self.network, self.home)
        self.parts: list[Saved] = [self.scenes, self.home, self.verdict]
        self.parts += [self.learned] * self.home.has_pictures
        self._answer: Answer | None = None  # to the frame that is waiting for `learn`
        self._reviewing: Generator[int, None, Cause | None] | None = None
        self._stop_work()
        arrays = source.bundle.arrays
        self.home.restore({k[len(BUNDLED) :]: arrays[k] for k in arrays if k.startswith(BUNDLED)})
        for view in map(View, arrays.get(f"{BUNDLED}pictures", ())):
            self.scenes.commit(view, known=True)
            self.scenes.establish()

    @property
    def in_charge(self) -> bool:
        """Whether the stream is taken for a fixed camera's, so far."""
        home = self.home
        return not self.scenes.varied and (home.given or bool(home.memories))

    @property
    def remedying(self) -> bool:
        return self.in_charge and bool(
            self.verdict.shifted and self.learned.remedy and not self.learned.refuted
        )

    @property
    def rehearses(self) -> bool:
        return self.home.has_pictures

    def look(self, picture: np.ndarray, frame_size: tuple[int, int] | None) -> Sight:
        """Changes nothing."""
        home, verdict, learned = self.home, self.verdict, self.learned
        frames = self._counters.frames
        calm = self.in_charge and home.full and verdict.calm
        if (calm or self.scenes.varied) and frames % CALM_PERIOD:
            return Sight(self._without_bars(picture) if calm else picture, frame_size, fixed=calm)
        whole, picture = picture, self._without_bars(picture)
        known = self.scenes.knows(view := View(picture))
        # One match after a new scene may be chance.
        stays = known and bool(self.scenes.stayed or home.memories)
        fixed = not self.scenes.varied and (stays or home.ready or home.given)
        busy = not home.ready or verdict.doubt or self._reviewing or self._searching
        wanted = (
            bool(busy or (verdict.shifted and self._wait <= 0)) or frames % (4 * CALM_PERIOD) == 0
        )
        if not (fixed and verdict.shifted and learned.chain and not learned.refuted):
            return Sight(picture, frame_size, view, known, fixed, wanted)
        # Judged for each frame, so the first clean one already has the frozen model's answer.
        signature = with_coding(picture)
        from_home = home.distance(signature)
        misfit = distance(signature, learned.expected, home.tiles)
        explained = misfit < min(from_home, EXPLAINED)
        remedied = explained and learned.remedy is not None
        settings, reshaped = self._preprocessing, None
        if remedied and frame_size and settings.size_between_bars(frame_size) != picture.shape[:2]:
            reshaped = settings.without_bars(whole)
        judged = signature, from_home, explained, remedied, misfit
        return Sight(picture, frame_size, view, known, True, wanted, *judged, reshaped)

    def answer(self, sight: Sight, workspace: Workspace) -> tuple[np.ndarray, bool]:
        """For a sight that is `remedied`: the logits, and whether they are the remedy's."""
        self.network.workspace = workspace
        picture = sight.picture if sight.reshaped is None else sight.reshaped
        self._answer = answer = self.learned.answer(picture)
        return answer.scores, answer.adapted

    def learn(
        self, sight: Sight, logits: np.ndarray, workspace: Workspace, hurried: bool
    ) -> Cause | None:
        """Returns why home was replaced, if it was. A `hurried` frame gets no further pass."""
        self.network.workspace, home, verdict = workspace, self.home, self.verdict
        calm = self.scenes.varied or (sight.fixed and home.full and verdict.calm)
        frames = CALM_PERIOD if calm else 1
        if sight.view:
            self.scenes.commit(sight.view, sight.known or sight.explained, frames)
        if self.scenes.varied and (verdict.shifted or (home.memories and not home.given)):
            self._leave_scene()
        if self.scenes.varied or not sight.fixed:
            return None
        if not (sight.view or home.lacks(self.network.top_class(logits))):
            return None

        signature, apart = sight.signature, sight.from_home
        if signature is None:
            signature = with_coding(sight.picture)
            trusted = not home.ready or (home.given and not home.full and not verdict.shifted)
            apart = 0.0 if trusted else home.distance(signature)
        verdict.commit(apart, sight.explained)
        if apart > LIMIT and home.has_pictures:
            self._recent.append(sight.picture)
        if verdict.shifted:
            if sight.remedied and self._answer:
                self.learned.commit(self._answer)
            return self._work(sight, 0 if hurried else self._passes(sight))
        self._reviewing, self._wait, self._retry, self._moved = None, 0, FIRST_RETRY, False
        self.learned.await_shift()
        # One spoiled picture at home would make all that follow look clean.
        limit = RELEASE * LIMIT if home.full else LIMIT
        if apart <= limit and sight.known and not (verdict.doubt or sight.remedied):
            outputs = self.network.to_remember(sight.picture, logits)
            if np.isfinite(outputs.feature).all():
                home.offer(Memory(sight.picture, signature, outputs), frames)
        return None

    def mark_home(self) -> None:
        self._start_home(given=True)
        self.scenes.establish()

    def theta(self) -> np.ndarray:
        remedy = self.learned.remedy
        return self.network.theta(remedy.affine if remedy and self.remedying else None)

    def status(self) -> Status:
        if not self.home.ready:
            return Status(Cause.HOME_FILLING)
        drift = self.verdict.distance / LIMIT
        if not self.verdict.shifted:
            return Status(Cause.NO_SHIFT, False, drift)
        if not self.home.has_pictures:
            return Status(Cause.NO_PICTURES, True, drift)
        learned, cause = self.learned, Cause.SEARCHING
        if learned.refuted:
            return Status(Cause.UNEXPLAINED, True, drift)
        if learned.remedy:
            cause = Cause.REMEDIED
        elif learned.settled:
            cause = Cause.NO_REMEDY
        agreements = (None if each < 0 else each for each in learned.agreements.tolist())
        return Status(cause, True, drift, *agreements)

    def usable(self, state: State) -> State:
        """A home that was exported with the model outranks one that a stream found for itself."""
        stored: Mapping[str, np.ndarray] = state.get(self.home.name, {})
        outranked = self.home.given and not np.any(stored.get("given", False))
        if outranked or (self.home.has_pictures and "signatures" in stored):  # from remember=0
            return {name: state[name] for name in state.keys() - {p.name for p in self.parts}}
        return state

    def _without_bars(self, picture: np.ndarray) -> np.ndarray:
        """Home's pictures fix the size, since a dark frame's own edge can pass for a bar."""
        if not (self.home.memories and self.in_charge):
            return self._preprocessing.without_bars(picture)
        return self._preprocessing.centre(picture, self.home.memories[0].picture.shape[:2])

    def _leave_scene(self) -> None:
        if not self.home.given:
            self._start_home(given=False)
        self.verdict.clear()
        self._stop_work()

    def _start_home(self, given: bool) -> None:
        self.home.clear(given)
        self.verdict.clear()
        self.learned.clear()
        self._stop_work()

    def _stop_work(self) -> None:
        self._recent: deque[np.ndarray] = deque(maxlen=PATIENCE)  # frames that were far from home
        self._reviewing = None
        self._searching: Iterator[int] | None = None
        self._credit = 0.0  # passes; below 0 after a step that took more than its frame had
        self._wait = 0  # frames until the next review
        self._retry, self._unexplained = FIRST_RETRY, 0
        self._moved = False  # at the last review

    def _passes(self, sight: Sight) -> float:
        return PASSES if self.network.has_softmax else OTHER_TASKS_PASSES[sight.remedied]

    def _work(self, sight: Sight, passes: float) -> Cause | None:
        """Carry on with the review of the estimate, or else with the search for a remedy."""
        self._wait -= 1
        fits = sight.explained and sight.misfit < WELL_EXPLAINED  # or the shift is deepening
        self._unexplained = max(self._unexplained + (-1 if fits else 1), 0)
        outdated = sight.signature is not None and self._unexplained > 2 * PATIENCE
        if not self._reviewing and (self._wait <= 0 or outdated) and len(self._recent) == PATIENCE:
            self._reviewing, self._wait = self._review(sight.frame_size), REVIEW
        self._credit = min(self._credit, 0) + passes
        try:
            while self._credit > 0 and (work := self._reviewing or self._searching):
                self._credit -= next(work)
        except StopIteration as end:
            if self._reviewing:
                self._reviewing, self._unexplained = None, 0
            else:
                self._searching, self.learned.settled = None, True
            cause: Cause | None = end.value
            if cause:
                self._start_home(given=False)
                return cause
        except BaseException:
            self._stop_work()  # a generator that has raised can't go on
            raise
        return None

    def _review(self, frame_size: tuple[int, int] | None) -> Generator[int, None, Cause | None]:
        """Returns why home must be replaced, if it must."""
        home, learned = self.home, self.learned
        good, live = home.pictures, list(self._recent)
        fit = yield from estimate(good, live, frame_size, learned.chain)
        expected = signatures_after(fit.chain, good)
        fits = explains(fit, expected, live, home.tiles, WELL_EXPLAINED)
        if not fits and is_blank(good) and not is_blank(live):
            return Cause.BAD_START
        if not home.given:
            # A lorry may stand in the view for a while, so a new scene must last two reviews.
            moved, self._moved = self._moved, not fits and is_another_scene(good, live)
            if moved and self._moved:
                return Cause.MOVED
            if may_be_mended(fit.chain if fits else None, good):
                reverse = yield from estimate(live, good, frame_size)
                spoiled = signatures_after(reverse.chain, live)
                reverse_fits = explains(reverse, spoiled, good, home.tiles, WELL_EXPLAINED)
                if reverse_fits and home_was_spoiled(reverse.chain, good, live):
                    return Cause.BAD_START
        if not fits:
            learned.refuted = True
            if not self._moved:
                self._wait, self._retry = self._retry, min(2 * self._retry, REVIEW)
            return None
        new_class = ((home.counts > 0) & (learned.classes == 0)).any()
        if fit.chain is not learned.chain or new_class:
            learned.clear()
            self._searching = None
        learned.chain, learned.expected, learned.refuted = fit.chain, expected, False
        if not (learned.settled or self._searching):
            learned.classes = home.counts
            given = self.network, home.memories, learned
            search = Search(*given, live) if self.network.has_softmax else OutputSearch(*given)
            self._searching = search.run()
        return None
