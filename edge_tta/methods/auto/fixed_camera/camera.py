"""One fixed camera: its home, its verdict, and what answers it while it is shifted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edge_tta.formats.state import State
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ...parts import Cause, Counters, Saved, Status
from ..pictures.signature import LIMIT, NEAR, distance_from_imitations, light_of
from .home import Home, Memory
from .network import Network
from .remedy import Answer, Learned
from .review import Reviewer
from .scene import Scenes, View
from .verdict import Verdict

CALM_PERIOD = 6  # frames between looks, while all is well and the light is steady
PASSES = 4  # that a classifier's frame may spend on estimating and rehearsing
OTHER_TASKS_PASSES = 1.5, 1.0  # until a remedy answers, and then; a frame costs about three in all
EXPLAINED = 1.5 * LIMIT  # the largest misfit of a frame that a remedy answers
BUNDLED = "home_"  # starts the names of a bundle's arrays that hold a home


@dataclass(frozen=True, eq=False)
class Sight:
    """What a camera makes of one picture, before any pass."""

    picture: np.ndarray  # without its bars
    frame_size: tuple[int, int] | None
    light: float = 0.0
    signature: np.ndarray | None = None  # None where it was not looked at
    from_home: float = 0.0
    view: View | None = None  # where the signature leaves doubt about the scene, and now and then
    known: bool = True  # it shows the scene
    fixed: bool = True  # the frame is the camera's to answer
    wanted: bool = False  # there is work that should not wait for the scene to move
    misfit: float | None = None  # the distance from home, as the shift's estimate spoils it
    remedied: bool = False
    reshaped: np.ndarray | None = None  # a remedied picture, where its shape is not home's

    @property
    def explained(self) -> bool:
        return self.misfit is not None and self.misfit < min(self.from_home, EXPLAINED)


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
        self._light: float | None = None  # of the frame before
        self._reviewer = Reviewer(self.network, self.home, self.learned)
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
        if self.scenes.varied and frames % CALM_PERIOD:
            return Sight(picture, frame_size, fixed=False)
        whole, picture = picture, self._without_bars(picture)
        light, calm = light_of(picture), self._calm
        if calm and frames % CALM_PERIOD and self._is_steady(light):
            return Sight(picture, frame_size, light)
        sight, routine = Sight(picture, frame_size, light), frames % (4 * CALM_PERIOD) == 0
        if calm:
            sight = self._measured(sight)
            if sight.from_home < NEAR / 2 and not routine:
                return sight
        busy = not home.ready or verdict.doubt or self._reviewer.busy
        wanted = bool(busy or routine or (verdict.shifted and self._reviewer.due))
        sight = replace(sight, wanted=wanted)
        if verdict.shifted and learned.chain and not (learned.refuted or self.scenes.varied):
            # Judged for each frame, so the first clean one already has the frozen model's answer.
            sight = self._measured(sight, learned.expected)
        if routine or not sight.explained:
            known = self.scenes.knows(view := View(picture))
            # One match after a new scene may be chance.
            stays = known and bool(self.scenes.stayed or home.memories)
            fixed = not self.scenes.varied and (stays or home.ready or home.given)
            sight = replace(sight, view=view, known=known, fixed=fixed)
        if not (sight.explained and learned.remedy):
            return sight
        settings, reshaped = self._preprocessing, None
        if frame_size and settings.size_between_bars(frame_size) != picture.shape[:2]:
            reshaped = settings.without_bars(whole)
        return replace(sight, remedied=True, reshaped=reshaped)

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
        seldom = self.scenes.varied or (self._calm and self._is_steady(sight.light))
        frames, self._light = CALM_PERIOD if seldom else 1, sight.light
        if sight.view:
            self.scenes.commit(sight.view, sight.known or sight.explained, frames)
        elif sight.signature is not None:
            self.scenes.stay(frames)
        if self.scenes.varied and (verdict.shifted or (home.memories and not home.given)):
            self._leave_scene()
        if self.scenes.varied or not sight.fixed:
            return None
        if sight.signature is None:
            if not (sight.view or home.lacks(self.network.top_class(logits))):
                return None
            sight = self._measured(sight)
        assert sight.signature is not None
        verdict.commit(apart := sight.from_home, sight.explained)
        if apart > LIMIT and home.has_pictures:
            self._reviewer.recent.append(sight.picture)
        if verdict.shifted:
            return self._learn_shift(sight, hurried)
        self._reviewer.await_shift()
        self.learned.await_shift()
        # One spoiled picture at home would make all that follow look clean.
        limit = LIMIT if home.filling else NEAR
        if apart <= limit and sight.known and not (verdict.doubt or sight.remedied):
            outputs = self.network.to_remember(sight.picture, logits)
            if np.isfinite(outputs.feature).all():
                home.offer(Memory(sight.picture, sight.signature, outputs), frames)
        return None

    def mark_home(self) -> None:
        self._start_home(given=True)
        self.home.marked = True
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

    @property
    def _calm(self) -> bool:
        return self.in_charge and self.home.full and self.verdict.calm

    def _is_steady(self, light: float) -> bool:
        return self._light is None or abs(light - self._light) < LIMIT

    def _measured(self, sight: Sight, expected: np.ndarray | None = None) -> Sight:
        home, signature = self.home, self.home.signature_of(sight.picture)
        trusted = not home.ready or (home.marked and home.filling and not self.verdict.shifted)
        apart = 0.0 if trusted else home.distance(signature)
        misfit = (
            None if expected is None else distance_from_imitations(signature, expected, home.tiles)
        )
        return replace(sight, signature=signature, from_home=apart, misfit=misfit)

    def _learn_shift(self, sight: Sight, hurried: bool) -> Cause | None:
        if sight.remedied and self._answer:
            self.learned.commit(self._answer)
        if sight.misfit is not None:
            self._reviewer.note_fit(sight.explained and sight.misfit < NEAR)
        passes = PASSES if self.network.has_softmax else OTHER_TASKS_PASSES[sight.remedied]
        if cause := self._reviewer.advance(0 if hurried else passes, sight.frame_size):
            self._start_home(given=False)
        return cause

    def _without_bars(self, picture: np.ndarray) -> np.ndarray:
        """Home's pictures fix the size, since a dark frame's own edge can pass for a bar."""
        if not (self.home.memories and self.in_charge):
            return self._preprocessing.without_bars(picture)
        return self._preprocessing.centre(picture, self.home.memories[0].picture.shape[:2])

    def _leave_scene(self) -> None:
        if not self.home.given:
            self._start_home(given=False)
        self.verdict.clear()
        self._reviewer.clear()

    def _start_home(self, given: bool) -> None:
        self.home.clear(given)
        self.verdict.clear()
        self.learned.clear()
        self._reviewer.clear()
