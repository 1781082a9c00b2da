"""The one loop that every method runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_tta.kernels import Score, ScoreRule, UpdateRule
from edge_tta.runtime.engine import Workspace

from . import carry_over
from .carry_over import State
from .counters import Counters, Stats
from .first_frames import FirstFramesStatistics
from .health import Monitor
from .parameters import Parameters
from .part import Cause, Closing, Frame, Part, Status
from .scorer import Scorer
from .steps import Window


@dataclass(frozen=True)
class Recipe:
    counters: Counters
    monitor: Monitor
    parameters: Parameters
    scorer: Scorer
    window: Window | None  # None for a method that never learns
    others: Sequence[Part]
    adapted: int  # how much of theta learns, from its start


@dataclass(frozen=True)
class Look:
    """What is known of a frame before any pass."""

    repeat: bool
    wanted: bool  # some part would take it in


class Loop:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        core = [recipe.counters, recipe.monitor, recipe.scorer, recipe.parameters, recipe.window]
        self.parts = [part for part in (*core, *recipe.others) if part is not None]
        self._source = recipe.parameters.source
        self._reference_logits = self._source.kernels.memory.zeros(self._source.manifest.classes)
        self._fresh = {part.name: part.state() for part in self.parts if not part.survives_reset}

    @property
    def stats(self) -> Stats:
        return self.recipe.counters.snapshot(self.recipe.monitor.snapshot(self._status()))

    def record(self) -> State:
        """The part of the state that says what has happened, rather than what was learned."""
        return {part.name: part.state() for part in (self.recipe.counters, self.recipe.monitor)}

    def look(self, picture: np.ndarray) -> Look:
        repeat = any(part.repeats(picture) for part in self.parts)
        return Look(repeat, wanted=not repeat or any(part.awaits() for part in self.parts))

    def predict(
        self,
        picture: np.ndarray,
        workspace: Workspace,
        with_frozen: bool = False,
        look: Look | None = None,
        single_pass: bool = False,
    ) -> Frame:
        source, counters = self._source, self.recipe.counters
        repeat = (look or self.look(picture)).repeat
        idle = any(part.idles() for part in self.parts)
        rule, reference = ScoreRule(), None
        if not idle:
            for part in self.parts:
                part.prepare(rule)
            reference = next(filter(None, (part.reference() for part in self.parts)), None)
        if single_pass:
            reference = None
        workspace.show(picture)

        # The adapted pass goes last, so that its activations are the ones left for `learn`.
        watched = idle or self.recipe.window is None or reference is source.affine
        needs_frozen = watched or (single_pass and any(p.needs_both_passes() for p in self.parts))
        frozen = None
        if needs_frozen or with_frozen:
            logits = workspace.forward(source.affine)
            for part in self.parts if watched else ():
                part.observe(workspace)
            if with_frozen or not reference:
                frozen = self.recipe.scorer.score(logits, ScoreRule())
        if frozen and needs_frozen and not reference:
            score = frozen
        else:
            if reference:
                if not needs_frozen:
                    logits = workspace.forward(reference)
                    for part in self.parts:
                        part.observe_reference(workspace)
                self._reference_logits.copy_from(logits)
            score = self._adapted_score(picture, workspace, rule, compared=bool(reference))
        counters.frames += 1
        counters.forward_passes += 2 if reference else 1
        counters.skipped_frames += not score.finite
        return Frame(picture, workspace, score, bool(reference), idle, repeat, frozen)

    def frozen_score(self, workspace: Workspace) -> Score:
        """The source model's answer for the picture in the workspace."""
        return self.recipe.scorer.score(workspace.forward(self._source.affine), ScoreRule())

    def learn(self, frame: Frame) -> None:
        counters, window = self.recipe.counters, self.recipe.window
        if window is None or not frame.score.finite:
            return
        parts = [part for part in self.parts if part.watches or not (frame.idle or frame.repeat)]
        if all(part.admits(frame) for part in parts):
            if not all(part.stage(frame) for part in parts):
                counters.skipped_frames += 1
                return
            self._commit(frame, parts)
        if not frame.idle:
            window.elapsed += 1
            if window.is_due():
                self._close(window, frame.workspace)
        self.recipe.parameters.refold()  # here, so that the next answer needn't wait for it

    def state(self) -> State:
        basis = carry_over.Basis.of(self._source).arrays()
        return {carry_over.SOURCE: basis, **{part.name: part.state() for part in self.parts}}

    def restore(self, state: State) -> None:
        """The state may come from an export of this model with other source statistics."""
        if basis := carry_over.stored_basis(state, self._source):
            for part in self.parts:
                if isinstance(part, FirstFramesStatistics):  # it settles the source's statistics
                    part.restore(carry_over.first_frames_of(state, basis))
            state = carry_over.carried_over(state, basis, self._source)
        self._restore_parts(state)

    def _restore_parts(self, state: State) -> None:
        # Watchers go first, since one may change the source values that the others lean on.
        for part in sorted(self.parts, key=lambda part: not part.watches):
            part.restore(state.get(part.name, {}))
        if self.recipe.parameters.name not in state:
            self.recipe.parameters.return_to_source()

    def _adapted_score(
        self, picture: np.ndarray, workspace: Workspace, rule: ScoreRule, compared: bool
    ) -> Score:
        view = picture
        for part in self.parts:
            view = part.view(view)
        if view is not picture:
            workspace.show(view)
        logits = workspace.forward(self.recipe.parameters.affine)
        score = self.recipe.scorer.score(logits, rule, self._reference_logits if compared else None)
        for part in self.parts if score.finite else ():
            score = part.answer(logits, score)
        return score

    def _status(self) -> Status:
        status = Status(Cause.NEVER_ADAPTS if self.recipe.window is None else Cause.ALWAYS_ADAPTS)
        for part in self.parts:
            part.report(status)
        return status

    def _commit(self, frame: Frame, parts: Sequence[Part]) -> None:
        counters, monitor, before = self.recipe.counters, self.recipe.monitor, self._status()
        for part in parts:
            part.commit(frame)
        counters.learned_frames += not (frame.idle or frame.repeat)
        if cause := next(filter(None, (part.restarts() for part in parts)), None):
            self._start_afresh(keep=[part.name for part in self.parts if part.survives_change])
            if not frame.idle:
                counters.resets += 1
                monitor.note(counters.frames, cause)
        monitor.note_changes(counters.frames, before, self._status())

    def _start_afresh(self, keep: Sequence[str] = ()) -> None:
        self._restore_parts({name: each for name, each in self._fresh.items() if name not in keep})
        self.recipe.parameters.return_to_source()

    def _close(self, window: Window, workspace: Workspace) -> None:
        counters, parameters = self.recipe.counters, self.recipe.parameters
        update = UpdateRule(self.recipe.adapted)
        closing = Closing(update, workspace)
        for part in self.parts:
            part.plan(closing)
        if update.step or update.track or update.group_scale or update.average:
            parameters.update(window.gradient_sum, update)
        for part in self.parts:
            part.finish(closing)
        if closing.full_reset:
            self._start_afresh()
        counters.accepted_frames += closing.accepted
        counters.updates += update.step
        if closing.cause is not None:
            counters.resets += 1
            self.recipe.monitor.note(counters.frames, closing.cause)
