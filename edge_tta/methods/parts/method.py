"""What a method gives the loop, and the values that pass between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from edge_tta.formats.state import State
from edge_tta.kernels import Average, Buffer, Drift, Norms, Score, ScoreRule, UpdateRule
from edge_tta.runtime.engine import Workspace

from .gradients import Replayed, Term
from .health import Cause, Status
from .outliers import Outliers
from .saved import Saved
from .window import Closed


class Sight(Protocol):
    """What a `Camera` makes of a picture."""

    @property
    def fixed(self) -> bool: ...  # the frame is the camera's to answer
    @property
    def known(self) -> bool: ...  # it shows the scene that earlier frames did
    @property
    def remedied(self) -> bool: ...  # the camera answers, and not the frozen model
    @property
    def wanted(self) -> bool: ...


class Plan(NamedTuple):
    """What to do with one frame. The defaults are the papers': answer adapted, and learn."""

    idle: bool = False  # the frozen model alone answers
    repeat: bool = False  # it shows a view that was learned from already
    wanted: bool = True  # something would take it in, if only the gate
    compare: bool = False  # the frozen model runs beside the adapted one
    on_trial: bool = False  # and answers, while the adapted one goes on learning
    watch: bool = False  # the gate reads the frozen pass
    frozen_is_surer: bool = False  # so it answers, if there is time for only one pass
    view: Callable[[np.ndarray], np.ndarray] | None = None  # makes the adapted model's picture
    thumbnail: np.ndarray | None = None
    veto: Callable[[], bool] | None = None  # asked after that reading; True makes the frame idle
    sight: Sight | None = None
    camera_only: bool = False  # the rest of the method sits out

    @property
    def learns(self) -> bool:
        return not (self.idle or self.repeat)


class Frame(NamedTuple):
    """A frame that has been answered. Its activations are still in the workspace."""

    picture: np.ndarray
    workspace: Workspace
    plan: Plan
    score: Score
    frozen: Score | None  # the source model's answer, if it was scored
    compared: bool  # a reference pass ran, so `score.disagrees` means something
    sampled: bool  # that pass staged statistics of its own
    hurried: bool = False  # there is no time for a further pass

    @property
    def answer(self) -> Score:
        """`score` is what is learned from."""
        return self.frozen if self.frozen and self.plan.on_trial else self.score


Loss = Callable[[Frame], Term | None]
"""A frame's term of the window's loss, or None if it is not finite. It changes no state."""


class Optimiser(NamedTuple):
    lr: float
    momentum: float
    nesterov: bool


class Gate(Protocol):
    """Decides who answers and what is learned from, and judges whether the input has shifted."""

    def plan(self, picture: np.ndarray) -> Plan: ...
    def watch(self, workspace: Workspace) -> None: ...  # start measuring the frozen pass
    def drift(self) -> Drift: ...  # wait for that measure
    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None: ...  # why to start afresh
    def status(self) -> Status: ...


class Camera(Protocol):
    """Takes over while the stream stays on one scene, which its own statistics would erase."""

    @property
    def in_charge(self) -> bool: ...
    @property
    def remedying(self) -> bool: ...
    @property
    def rehearses(self) -> bool: ...  # a shift may call for backward passes
    def look(self, picture: np.ndarray, frame_size: tuple[int, int] | None) -> Sight: ...
    def answer(self, sight: Any, workspace: Workspace) -> tuple[np.ndarray, bool]: ...
    def learn(
        self, sight: Any, logits: np.ndarray, workspace: Workspace, hurried: bool
    ) -> Cause | None: ...  # why it started afresh
    def mark_home(self) -> None: ...
    def theta(self) -> np.ndarray: ...
    def status(self) -> Status: ...
    def usable(self, state: State) -> State: ...


class PredictionAverage(Protocol):
    """The m of EATA and ROID, which the update moves and a selective reset forgets."""

    def commit(self, score: Score) -> None: ...
    def close_window(self, frames: int) -> Average | None: ...
    def forget(self) -> None: ...


class Estimate(Protocol):
    @property
    def measuring(self) -> bool: ...
    def stage(self, workspace: Workspace, norms: Norms) -> bool: ...
    def commit(self) -> None: ...


class Penalty(NamedTuple):
    """weight * sum(fisher * (theta - theta0) ** 2)"""

    fisher: Buffer
    weight: float
    estimate: Estimate | None = None  # fills `fisher` in from the first frames


class SelectiveReset(Protocol):
    @property
    def logits_rate(self) -> float: ...
    def commit(self, score: Score, compared: bool) -> None: ...
    def close_window(self, update: UpdateRule) -> UpdateRule: ...


class WholeReset(Protocol):
    def cause(self, closed: Closed) -> Cause | None: ...


@dataclass(frozen=True)
class Method:
    """A method sets only what it uses, and the loop passes over the rest."""

    window: int  # the most frames between updates; 0 for a method that never learns
    enough: float = math.inf  # accepted frames that close a window sooner
    layers: int | None = None  # how many sites learn, from the first; None for all
    streamed: int = 2**31 - 1  # channels whose statistics follow the stream

    camera: Camera | None = None
    gate: Gate | None = None
    tally: Callable[[Score], None] | None = None  # of every answer that both models made
    rule: Callable[[], ScoreRule] = ScoreRule  # the next frame's filters, weight and mix
    correct: Callable[[Buffer, Score], Score] | None = None  # the answer, given the raw logits

    loss: Loss | None = None  # from the frame's own pass
    view_loss: Loss | None = None  # from passes over other pictures, in the frame's workspace
    outliers: Outliers | None = None
    average: PredictionAverage | None = None

    second_pass: Callable[[Workspace], Replayed | None] | None = None  # as the window closes
    divisor: Callable[[Closed], int] = lambda closed: closed.accepted  # of the summed gradient
    penalty: Penalty | None = None
    optimiser: Optimiser | None = None  # None streams statistics only
    asr: SelectiveReset | None = None
    asr_resets_theta: bool = True
    # Also given how much of theta a selective reset kept, if there was one.
    after_update: Callable[[Closed, int | None], None] | None = None
    reset: WholeReset | None = None

    saved: Sequence[Saved] = ()  # whatever has state, and is not a field above

    def parts(self) -> list[object]:
        return [*vars(self).values(), self.penalty and self.penalty.estimate, *self.saved]
