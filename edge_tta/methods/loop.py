"""The one step that every method runs: answer a frame, learn from it, and update theta."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edge_tta.formats.state import State
from edge_tta.kernels import Drift, Score, UpdateRule
from edge_tta.runtime.engine import Workspace

from . import carry_over
from .auto.first_impression import FirstImpression
from .first_frames import FirstFramesStatistics
from .papers.asr import StreamedSource
from .parts import Closed, Frame, Method, Optimiser, Plan, Saved, Setup, Term, Window, state_of
from .parts.counters import Stats
from .parts.health import Cause, HealthLog, Status
from .parts.method import Sight
from .probe import probe_and_replay

_LEARN_FROM_ALL = Plan()


class _Staged(NamedTuple):
    """A frame's work, all of it finite, and none of it yet in the state."""

    terms: list[Term]
    drift: Drift | None


def _for_camera(sight: Sight) -> Plan:
    return Plan(idle=True, wanted=sight.wanted, sight=sight, camera_only=True)


class Loop:
    def __init__(self, setup: Setup, method: Method) -> None:
        self.method, self.source = method, setup.source
        self.counters, self.parameters, self.scorer = setup.counters, setup.parameters, setup.scorer
        self._gradients, self._health, self._window = setup.gradients, HealthLog(), Window()
        self._adapted = setup.theta_length(method.layers)
        # A gate runs the frozen model anyway, and ASR compares with that.
        self._streamed_source = StreamedSource(setup) if method.asr and not method.gate else None
        self._probe, self._replay = probe_and_replay(setup) if method.optimiser else (None, None)
        unmeasured = method.window and not self.source.measured
        self.first_frames = FirstFramesStatistics(self.source) if unmeasured else None
        # The papers' methods take the first frames on trust.
        wary = unmeasured and method.gate
        self._impression = FirstImpression(self.source.manifest.preprocessing) if wary else None

        parts = (
            *(self.counters, self._health, self.scorer, self.parameters, self.first_frames),
            *(method.window and self._window, method.optimiser and self._gradients),
            *(self._streamed_source, self._probe, self._replay, self._impression, *method.parts()),
        )
        self._parts = [part for part in parts if isinstance(part, Saved)]
        self._fresh = [(part, part.state()) for part in self._parts if not part.survives_reset]

    def plan(self, picture: np.ndarray, frame_size: tuple[int, int] | None = None) -> Plan:
        """What a picture is for, before any pass. `frame_size` is its frame's width and height."""
        sight = self.method.camera.look(picture, frame_size) if self.method.camera else None
        if not (sight and sight.fixed):
            return self.plan_for_varied(picture)._replace(sight=sight)
        new_scene = not (sight.known or sight.remedied or self._source_doubt())
        if new_scene and (plan := self.plan_for_varied(picture)).wanted:
            # The stream may yet turn out varied, so this is learned from, though not answered.
            return plan._replace(on_trial=not plan.idle, sight=sight)
        return _for_camera(sight)

    def plan_for_varied(self, picture: np.ndarray) -> Plan:
        plan = self.method.gate.plan(picture) if self.method.gate else _LEARN_FROM_ALL
        if self._source_doubt():
            return plan._replace(idle=True, compare=False)
        return plan

    def predict(
        self,
        picture: np.ndarray,
        workspace: Workspace,
        plan: Plan,
        with_frozen: bool = False,
        single_pass: bool = False,
    ) -> Frame:
        """The adapted pass goes last, so that its activations are the ones left for `learn`."""
        if plan.sight and plan.sight.remedied:
            return self._remedied(picture, workspace, plan, with_frozen, single_pass)
        if single_pass and plan.sight and plan.sight.fixed:
            plan = _for_camera(plan.sight)
        method, streamed_source = self.method, self._streamed_source
        frozen_answers = plan.idle or not method.window or (single_pass and plan.frozen_is_surer)
        compared = plan.compare and not (single_pass or plan.idle)
        reference = streamed_source.reference() if streamed_source and not plan.idle else None
        workspace.show(picture)

        frozen, veto, sampled = None, None, False
        if frozen_answers or compared or with_frozen:
            logits = workspace.forward(self.source.affine)
            if method.gate and plan.watch and (plan.idle or compared):
                method.gate.watch(workspace)
                veto = plan.veto if compared else None
            # A classifier's logits are kept, so it is asked later, and a GPU need not wait twice.
            if veto and not self.source.manifest.has_softmax and veto():
                plan, frozen_answers, compared, veto = plan._replace(idle=True), True, False, None
            if frozen_answers or with_frozen or plan.on_trial:
                frozen = self.scorer.answer_only(logits)
        if streamed_source and reference and not single_pass:
            logits, compared = workspace.forward(reference), True
            sampled = streamed_source.stage(workspace)
        if compared:
            self.scorer.keep_reference(logits)

        if frozen and frozen_answers:
            score = frozen
        else:
            if plan.view and (view := plan.view(picture)) is not picture:
                workspace.show(view)
            logits, rule = workspace.forward(self.parameters.affine), method.rule()
            if method.asr:
                rule.logits_rate = method.asr.logits_rate
            score = self.scorer.score(logits, rule, self.scorer.reference if compared else None)
            if method.correct and score.finite:
                score = method.correct(logits, score)
            if veto and veto():
                plan = plan._replace(idle=True)
                score = frozen = frozen or self.scorer.answer_only(self.scorer.reference)

        self.counters.frames += 1
        self.counters.forward_passes += 2 if compared else 1
        self.counters.skipped_frames += not score.finite
        return Frame(picture, workspace, plan, score, frozen, compared, sampled, single_pass)

    def _remedied(
        self,
        picture: np.ndarray,
        workspace: Workspace,
        plan: Plan,
        with_frozen: bool,
        hurried: bool,
    ) -> Frame:
        assert self.method.camera
        frozen = self.frozen_score(picture, workspace) if with_frozen else None
        logits, adapted = self.method.camera.answer(plan.sight, workspace)
        score = self.scorer.score_of(logits)
        frozen = frozen if adapted else score
        self.counters.frames += 1
        self.counters.skipped_frames += not score.finite
        return Frame(picture, workspace, plan, score, frozen, False, False, hurried)

    def learn(self, frame: Frame) -> None:
        """A frame is staged whole before any of it is committed, so a bad one changes nothing."""
        method, window = self.method, self._window
        if not (method.window and frame.score.finite):
            return
        if frame.plan.camera_only:
            return self._show_camera(frame)
        staged = self._stage(frame) if frame.plan.wanted else None
        if frame.plan.wanted and staged is None:
            self.counters.skipped_frames += 1
            return
        if staged or frame.compared:
            self._take_in(frame, staged)
        if frame.plan.sight:
            self._show_camera(frame)
        if not frame.plan.idle:
            window.elapsed += 1
            if window.elapsed >= method.window or self._gradients.accepted >= method.enough:
                self._close_window(frame.workspace)
        if self.parameters.stale:
            self.parameters.refold()  # here, so that the next answer needn't wait for it

    def mark_home(self) -> None:
        assert self.method.camera
        before = self._status()
        self.method.camera.mark_home()
        self._health.note_spell(self.counters.frames, before, self._status())

    def _show_camera(self, frame: Frame) -> None:
        camera, before = self.method.camera, self._status()
        assert camera
        cause = camera.learn(frame.plan.sight, frame.score.logits, frame.workspace, frame.hurried)
        note = self._health.note_spell if camera.in_charge else self._health.note_changes
        note(self.counters.frames, before, self._status())
        if cause:
            self._note_reset(cause)

    def _stage(self, frame: Frame) -> _Staged | None:
        """Compute into scratch buffers. None if any result is not finite."""
        method, parameters, workspace = self.method, self.parameters, frame.workspace
        terms, own, drift = [], None, None
        if frame.plan.learns:
            if method.loss:
                if (term := method.loss(frame)) is None:
                    return None
                terms, own = [term], term.gradient
            spread = method.outliers.spread if method.outliers else None
            if not parameters.stage(workspace, own, method.streamed, spread):
                return None
        if method.gate and frame.plan.watch:
            drift = method.gate.drift()
            if not drift.finite:
                return None
        if frame.plan.learns:
            fisher = method.penalty and method.penalty.estimate
            if fisher and fisher.measuring and not fisher.stage(workspace, parameters.norms):
                return None
            if method.view_loss:  # last, since its passes overwrite the frame's activations
                term = method.view_loss(frame)
                if term is None or not self._gradients.stage(term.gradient, parameters.norms, own):
                    return None
                terms.append(term)
        first_frames = self.first_frames
        if first_frames and first_frames.measuring and not first_frames.stage(workspace):
            return None
        return _Staged(terms, drift)

    def _take_in(self, frame: Frame, staged: _Staged | None) -> None:
        method = self.method
        before = self._status() if method.gate or self.first_frames else None
        if method.tally and frame.compared and not frame.plan.idle:
            method.tally(frame.score)
        if staged:
            self._commit(frame, staged)
        if before:
            self._health.note_changes(self.counters.frames, before, self._status())

    def _commit(self, frame: Frame, staged: _Staged) -> None:
        method, counters, first_frames = self.method, self.counters, self.first_frames
        if frame.plan.learns:
            counters.learned_frames += 1
            self._window.frames += 1
            self.scorer.commit()
            self.parameters.commit(method.outliers.commit() if method.outliers else 1.0)
            if any(term.gradient for term in staged.terms):
                self._gradients.commit()
            for term in staged.terms:
                if term.commit:
                    term.commit()
            if method.average:
                method.average.commit(frame.score)
            if (fisher := method.penalty and method.penalty.estimate) and fisher.measuring:
                fisher.commit()
            if method.asr:
                method.asr.commit(frame.score, frame.compared)
            if self._streamed_source and frame.sampled:
                self._streamed_source.commit()

        restart = method.gate.commit(frame, staged.drift) if method.gate else None
        if first_frames and not frame.plan.repeat:
            restart = self._follow_first_frames(first_frames, frame.picture) or restart
        if restart:
            self._start_afresh(input_changed=True)
            if frame.plan.compare or not frame.plan.idle:  # a veto leaves `compare` set
                self._note_reset(restart)

    def _follow_first_frames(
        self, first_frames: FirstFramesStatistics, picture: np.ndarray
    ) -> Cause | None:
        impression, gate = self._impression, self.method.gate
        if first_frames.measuring:
            return first_frames.take_in() if not impression or impression.admits(picture) else None
        if impression and gate:
            impression.follow(picture, bool(gate.status().shifted))
        return None

    def _source_doubt(self) -> Cause | None:
        """Why statistics that come from the first frames can't be used now."""
        if self.first_frames and self.first_frames.measuring:
            return Cause.MEASURING
        return Cause.POOR_START if self._impression and self._impression.outdone else None

    def _close_window(self, workspace: Workspace) -> None:
        method, counters, loss = self.method, self.counters, 0.0
        if method.second_pass and (again := method.second_pass(workspace)):
            counters.skipped_frames += again.skipped
            loss = again.total / max(self._gradients.accepted, 1)
        closed = self._window.close(self._gradients.accepted, loss)
        self._gradients.accepted = 0
        counters.accepted_frames += closed.accepted

        if self._probe:
            self._probe.look_at_next(workspace, closed.elapsed)
        if method.optimiser:
            self._update(method.optimiser, closed, workspace)
        if method.reset and (cause := method.reset.cause(closed)):
            self._start_afresh(input_changed=False)
            self._note_reset(cause)

    def _update(self, optimiser: Optimiser, closed: Closed, workspace: Workspace) -> None:
        """The mean gradient, the penalties, the step and any selective reset, in one launch."""
        method, gradient_sum = self.method, self._gradients.gradient_sum
        update = UpdateRule(self._adapted, step=closed.accepted > 0, **optimiser._asdict())
        update.gradient_scale = 1 / max(method.divisor(closed), 1)
        if self._replay:
            update.gradient_scale = self._replay.add(workspace, closed, update.gradient_scale)
        if method.average:
            update.average = method.average.close_window(closed.frames)
        if method.penalty:
            update.fisher, update.fisher_weight = method.penalty.fisher, method.penalty.weight
        if method.asr:
            update = method.asr.close_window(update)
        keep = update.keep if update.keep >= 0 else None
        if keep is not None and not method.asr_resets_theta:
            update.keep = gradient_sum.size  # this still clears the momentum

        if update.step or update.track or update.group_scale or update.average:
            self.parameters.update(gradient_sum, update)
        self.counters.updates += update.step
        if method.after_update:
            method.after_update(closed, keep)
        if keep is not None:
            if method.average:
                method.average.forget()
            self._note_reset(Cause.CONCENTRATION)

    def _start_afresh(self, input_changed: bool) -> None:
        for part, arrays in self._fresh:
            if not (input_changed and part.survives_change):
                part.restore(arrays)
        self.parameters.return_to_source()

    def _note_reset(self, cause: Cause) -> None:
        if self.method.camera and self.method.camera.in_charge:  # no answer rests on what was lost
            return
        self.counters.resets += 1
        self._health.note(self.counters.frames, cause)

    def _status(self) -> Status:
        if self.method.camera and self.method.camera.in_charge:
            return self.method.camera.status()
        status = Status(Cause.ALWAYS_ADAPTS if self.method.window else Cause.NEVER_ADAPTS)
        if self.method.gate:
            status = self.method.gate.status()
        doubt = self._source_doubt()
        return status._replace(cause=doubt) if doubt else status

    @property
    def stats(self) -> Stats:
        retention = self._probe.retention if self._probe else None
        return self.counters.snapshot(self._health.snapshot(self._status(), retention))

    def theta(self) -> np.ndarray:
        camera = self.method.camera
        return camera.theta() if camera and camera.in_charge else self.parameters.theta.read()

    def frozen_score(self, picture: np.ndarray, workspace: Workspace) -> Score:
        workspace.show(picture)
        return self.scorer.answer_only(workspace.forward(self.source.affine))

    def state(self) -> State:
        basis = carry_over.Basis.of(self.source).arrays()
        return {carry_over.SOURCE: basis, **state_of(self._parts)}

    def record(self) -> State:
        """The part of the state that says what has happened, rather than what was learned."""
        return state_of([self.counters, self._health])

    def lasting_state(self) -> State:
        """The part that no reset clears."""
        return state_of(part for part in self._parts if part.survives_reset)

    def restore(self, state: State) -> None:
        """The state may come from an export of this model with other source statistics."""
        if basis := carry_over.stored_basis(state, self.source):
            if self.first_frames:  # it settles the source's statistics
                self.first_frames.restore(carry_over.first_frames_of(state, basis))
            state = carry_over.carried_over(state, basis, self.source)
        if self.method.camera:
            state = self.method.camera.usable(state)
        for part in self._parts:
            part.restore(state.get(part.name, {}))
        if self.parameters.name not in state:
            self.parameters.return_to_source()
