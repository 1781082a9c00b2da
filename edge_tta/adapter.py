"""One stream's view of a model."""

from __future__ import annotations

import copy
import dataclasses
import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from edge_tta.budget import Budget, Effort
from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.faults import Fault, Faults
from edge_tta.formats.state import State, damaged, encode_state, read_state, write_state
from edge_tta.kernels import HOST, Score
from edge_tta.methods import first_frames
from edge_tta.methods.loop import Loop
from edge_tta.methods.papers.eata import FISHER_FRAMES
from edge_tta.methods.parts.counters import Stats
from edge_tta.methods.parts.method import Frame
from edge_tta.methods.parts.options import Options
from edge_tta.methods.registry import new_loop
from edge_tta.preprocessing import check_frame
from edge_tta.result import Result
from edge_tta.runtime import forks
from edge_tta.runtime.reference import frozen_reference
from edge_tta.runtime.source import SourceParameters
from edge_tta.smoothing import Smoother
from edge_tta.tasks import Task

log = logging.getLogger("edge_tta")


class Adapter:
    """Answers frames and learns from them. Make one with `Model.adapter` for each camera.

    Calls from several threads are serialised. If adaptation fails, the frozen model answers for a
    while, and `stats.health` says so.
    """

    def __init__(self, task: Task, source: SourceParameters, method: str, options: Options) -> None:
        (engine := task.engine).check_usable()
        self.engine, self.source, self.method, self._options = engine, source, method, options
        self.manifest, self._task = source.manifest, task
        default = task.default_threshold
        self._threshold = 0.0 if default is None else options.get("threshold", default)
        self.loop = self._new_loop()
        self._faults = Faults()
        span = options.get("smooth", 1)
        self._smoother = Smoother(span, self.manifest) if span > 1 else None
        self._pending: Frame | None = None
        self._frozen = False
        self._lock = forks.Lock(on_gpu=engine.device != "cpu" or source.kernels.memory is not HOST)
        self._budget = self._new_budget()  # first, so that its session is gone before others open
        self.timed = self._budget is not None
        self._reusable: Result | None = None
        self._last_size = 0, 0
        self._warm_up()
        self._say_what_is_assumed()

    def __call__(self, frame: np.ndarray, *, with_frozen: bool = False) -> Result:
        """Answer a frame, then learn from it. A frame is uint8, H x W x 3, BGR, of any size."""
        with self._lock:
            result = self.predict(frame, with_frozen=with_frozen)
            self.learn()
            return result

    def batch(self, crops: Iterable[np.ndarray], *, with_frozen: bool = False) -> list[Result]:
        """What calling it on each in turn gives. A bad crop raises before any is learned from."""
        if not isinstance(crops, Iterable) or getattr(crops, "ndim", None) in (0, 2, 3):
            raise EdgeTTAError("batch takes a list of crops. Call the adapter itself on one frame.")
        crops = list(crops)
        for number, crop in enumerate(crops):
            try:
                check_frame(crop)
            except EdgeTTAError as error:
                raise EdgeTTAError(f"Crop {number} of the batch is bad. {error}") from error
        with self._lock:
            return [self(crop, with_frozen=with_frozen) for crop in crops]

    def predict(self, frame: np.ndarray, *, with_frozen: bool = False) -> Result:
        """Answer a frame. Nothing is learned from it if another `predict` comes before `learn`."""
        with self._lock, self._paying(new_frame=True):
            with self.engine.stopwatch.stage("preprocess"):
                picture = self.manifest.preprocessing.fit(frame)
            self._release()
            size = frame.shape[1], frame.shape[0]
            if self._faults.rest:
                result = self._unadapted(picture, size, with_frozen)
                self._faults.rested(self.loop.counters.frames)
            else:
                result = self._adapted(picture, size, with_frozen)
            return self._smoother.add(picture, result) if self._smoother else result

    def learn(self) -> None:
        """Learn from the frame that was last predicted, once."""
        with self._lock, self._paying(new_frame=False):
            try:
                if self._pending is not None:
                    self.loop.learn(self._pending)
            except Exception as error:
                self._fail(error)
            finally:
                self._release()

    @property
    def parameters(self) -> np.ndarray:
        """A copy of theta: the scale, then the shift, of every norm layer in running order."""
        with self._lock:
            self.learn()
            return self.loop.theta()

    @property
    def stats(self) -> Stats:
        with self._lock:
            stats = self.loop.stats
            health = self._faults.amend(stats.health)
            if self._frozen:
                reason = f"{health.reason}; freeze() has stopped learning"
                health = dataclasses.replace(health, reason=reason, shifted=None, drift=None)
            return dataclasses.replace(stats, health=health)

    def save(self, path: str | Path) -> None:
        """Write everything that was learned, half-finished windows included, atomically."""
        with self._lock:
            write_state(Path(path), self.encode_state())

    def load(self, path: str | Path) -> None:
        """Carry on from a state of this model and method. A failed load changes nothing."""
        self._lock.check()
        state = read_state(Path(path), self.manifest, self.method)
        loop, faults = self._new_loop(), Faults()
        try:
            loop.restore(state)
            faults.restore(state.get(faults.name, {}))
        except (ValueError, TypeError) as error:
            raise damaged(Path(path), first_line(error)) from error
        with self._lock:
            self._release()
            self.loop, self._faults = loop, faults
            self._forget_answers()

    def reset(self) -> None:
        """Forget all that was learned. Only `stats` carries on."""
        with self._lock:
            self._release()
            self._start_again(self.loop.record())
            self._faults.forgive()

    def mark_home(self) -> None:
        """Say that the frames which follow are good ones. They replace those that it remembers."""
        with self._lock:
            if not self.loop.method.camera:
                log.warning("mark_home() has no effect: only auto, without always, keeps a home.")
                return
            self._release()
            self.loop.mark_home()
            self._forget_answers()

    def freeze(self) -> None:
        """Stop learning, and keep answering with what was learned."""
        with self._lock:
            self._release()
            self._frozen = True

    def unfreeze(self) -> None:
        with self._lock:
            self._frozen = False

    def encode_state(self) -> bytes:
        """What `save` writes."""
        with self._lock:
            self.learn()
            state = {**self.loop.state(), self._faults.name: self._faults.state()}
            return encode_state(state, self.manifest, self.method)

    def _adapted(self, picture: np.ndarray, size: tuple[int, int], with_frozen: bool) -> Result:
        last = self._reusable if size == self._last_size else None  # boxes follow the frame's size
        self._reusable, self._last_size = None, size
        workspace = self.engine.borrow(self.timed)
        try:
            plan, effort = self.loop.plan(picture, size), Effort.FULL
            if self._frozen and self.manifest.has_softmax:  # it answers as its baked file does
                plan = plan._replace(veto=None)
            if self._budget:
                can_reuse = last is not None and not (with_frozen and last.frozen is None)
                effort = self._budget.choose(picture, plan.wanted, can_reuse)
            if last and effort is Effort.REUSE:
                self.engine.give_back(workspace)
                return self._reused(last, with_frozen)
            brief = effort is Effort.ANSWER
            self._pending = frame = self.loop.predict(picture, workspace, plan, with_frozen, brief)
        except Exception as error:
            self.engine.give_back(workspace)
            result = self._unadapted(picture, size, with_frozen)  # raises if the model is broken
            self._fail(error)
            return result
        score, frozen = frame.answer, frame.frozen
        if not frame.score.finite:
            score = frozen or self.loop.frozen_score(picture, workspace)
            if score.finite:
                self._fail(None)
            else:
                self._report_skip()
        learns = not self._frozen and self.loop.method.window and frame.score.finite
        if not learns or (brief and not frame.plan.idle):  # watching costs next to nothing
            self._release()
        result = self._result(score, frozen if with_frozen else None, size)
        if score is not frozen and frame.score.finite:
            result = dataclasses.replace(result, adapted=True)
        if self._budget and frame.score.finite:
            self._reusable = copy.deepcopy(result)
        return result

    def _reused(self, result: Result, with_frozen: bool) -> Result:
        self._reusable = result
        self.loop.counters.frames += 1
        return copy.deepcopy(result if with_frozen else dataclasses.replace(result, frozen=None))

    def _paying(self, new_frame: bool) -> AbstractContextManager[None]:
        counters = self.loop.counters
        return self._budget.paying(counters, new_frame) if self._budget else nullcontext()

    def _new_budget(self) -> Budget | None:
        if (multiple := self._options.get("budget", None)) is None:
            return None
        share = frozen_reference(self.engine, self.source.affine).share
        if multiple * share <= 1:
            log.warning(
                "One forward pass takes %.2f times frozen inference here, so budget %g can hold, "
                "and leave time to learn, only while the scene is still. Raise it.",
                1 / share,
                multiple,
            )
        return Budget(multiple, share, self.engine.stopwatch)

    def _unadapted(self, picture: np.ndarray, size: tuple[int, int], with_frozen: bool) -> Result:
        with self.engine.workspace(self.timed) as workspace:
            score = self.loop.frozen_score(picture, workspace)
        self.loop.counters.frames += 1
        self.loop.counters.forward_passes += 1
        return self._result(score, score if with_frozen else None, size)

    def _result(self, score: Score, frozen: Score | None, size: tuple[int, int]) -> Result:
        task = self._task
        result = task.result(score, size, self._threshold) if score.finite else task.no_answer()
        if frozen is None:
            return result
        return dataclasses.replace(result, frozen=self._result(frozen, None, size))

    def _fail(self, error: Exception | None) -> None:
        """`error` is None for adapted logits that aren't finite where the frozen ones are."""
        frames = self.loop.counters.frames
        repeated = self._faults.fail(frames, Fault.ERROR if error else Fault.NON_FINITE)
        if repeated and not self._frozen:
            # What was measured on the first frames may be the only clean view there will ever be.
            self._start_again(self.loop.lasting_state())
            self.loop.counters.resets += 1
            self._faults.note(frames, Fault.REPEATED)
        log.warning(
            "Adaptation failed (%s): answering with the frozen model for %d frames.",
            first_line(error) if error else "non-finite logits; a lower lr may help",
            self._faults.rest,
            exc_info=error,
        )

    def _start_again(self, kept: State) -> None:
        self.loop = self._new_loop()
        self.loop.restore(kept)
        self._forget_answers()

    def _forget_answers(self) -> None:
        """They came from a state that is gone."""
        self._reusable = None
        if self._smoother:
            self._smoother.forget()

    def _new_loop(self) -> Loop:
        return new_loop(self.method, self.source, self._options)

    def _release(self) -> None:
        if self._pending is not None:
            self.engine.give_back(self._pending.workspace)
            self._pending = None

    def _warm_up(self) -> None:
        """Load the graphs now, so that no frame waits for one, or finds the bundle changed."""
        camera = self.loop.method.camera
        if self.loop.method.optimiser or (camera and camera.rehearses):
            self.engine.session("backward")
        if self.loop.method.window and "moments" in self.manifest.graphs:
            self.engine.session("moments")

    def _say_what_is_assumed(self) -> None:
        if self._options.unread:
            unread = ", ".join(sorted(self._options.unread))
            log.warning("These options have no effect on %s as set up: %s.", self.method, unread)
        if self.method == "stats" and not self.manifest.has_statistics:
            log.warning("This model has no BatchNorm, so stats answers just as frozen does.")
        if self.loop.method.gate:  # `auto` is safe without calibration, and export has advised it
            return
        if (penalty := self.loop.method.penalty) and penalty.estimate:
            log.warning(
                "The bundle has no Fisher estimate, so %s makes one from the first %d frames that "
                "it learns from. To use clean images, export with --calibrate.",
                self.method,
                FISHER_FRAMES,
            )
        if self.loop.first_frames:
            log.warning(
                "The bundle has no source statistics for its folded layers, so a new stream takes "
                "them from the first %d frames that it learns from, which must be clean. To avoid "
                "that, export with --calibrate.",
                first_frames.FRAMES,
            )

    def _report_skip(self) -> None:
        skipped = self.loop.counters.skipped_frames
        if skipped.bit_count() == 1:  # ever more rarely, so a lasting fault can't flood the log
            log.warning(
                "Even the frozen model gives non-finite logits for this frame, so it has no "
                "answer. Skipped frames so far: %d.",
                skipped,
            )
