"""What every kernel back end provides, and the arguments its operations take.

P is the length of theta, C = P / 2 the number of channels, and K the number of classes.
Operations that depend on a frame write to a separate `next_` buffer and say whether the result is
finite. The caller commits all of a frame's results or none, so a bad frame changes no state.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from .buffer import Buffer, Memory

LARGEST = 1e18
"""Larger magnitudes count as non-finite, because their squares come close to float32's limit."""

TINY = 1e-12

SPREAD_BLOCKS = 1024
"""On a GPU, a spread covers this many blocks of 256 channels, and leaves out any more."""


class HistoryRow(IntEnum):
    """Rows of the [5, K] history that `score` reads and advances."""

    ACCEPTED_AVERAGE = 0  # EATA's m; all zeros while unset
    WINDOW_PROBABILITIES = 1  # the mean that will move m when the window closes
    WINDOW_LOGITS = 2  # the mean behind ASR's concentration
    CENTRE = 3  # the running mean of the mixed logits
    LAST_DEVIATION = 4  # the last frame's mixed logits less CENTRE, as a unit vector


class Score(NamedTuple):
    """One frame's report. The buffer holds the scalars in this order, then the two vectors."""

    finite: bool  # if not, the other fields mean nothing
    reliable: bool  # passed the entropy filter
    selected: bool  # passed both filters
    disagrees: bool  # its top class is not the reference's
    entropy: float
    concentration: float
    confidence: float  # the top probability of the logits alone
    reference_confidence: float
    resemblance: float  # the cosine between this frame's deviation and LAST_DEVIATION
    logits: np.ndarray  # the answer
    probabilities: np.ndarray

    @classmethod
    def parse(cls, report: np.ndarray) -> Score:
        scalars = report[:SCORE_SCALARS].tolist()
        return cls._make(
            [*map(bool, scalars[:4]), *scalars[4:], *report[SCORE_SCALARS:].reshape(2, -1)]
        )


SCORE_SCALARS = len(Score._fields) - 2


@dataclass
class ScoreRule:
    """How `score` treats one frame. The defaults are Tent's: plain entropy and no filter."""

    entropy_limit: float = float("inf")
    similarity_limit: float = float("inf")
    weighted: bool = False  # scale the gradient by exp(entropy_limit - entropy)
    pseudo_label: bool = False  # cross-entropy against the top class, in place of entropy
    average_reliable: bool = False  # reliable frames enter WINDOW_PROBABILITIES, selected or not
    probabilities_rate: float = 0.0
    logits_rate: float = 0.0
    mix_reference: bool = False  # answer with both models, each weighted by its confidence
    centring: float = 0.0  # the share of CENTRE taken off the answer, and of evening the mix
    centre_rate: float = 0.0


class Drift(NamedTuple):
    """Squared distances between a frame's deviation x and the rows of `drift`'s [4, D] history.

    The rows are the last x, and a fast, a middling and a slow average of x.
    """

    finite: bool  # if not, the other fields mean nothing
    length: float  # from 0 to x
    step: float  # from the last x to this one
    surprise: float  # from the middling average, before it moves, to this x
    distance: float  # from 0 to the middling average
    change: float  # from the slow average to the fast one

    @classmethod
    def parse(cls, report: np.ndarray) -> Drift:
        finite, *distances = report.tolist()
        return cls(bool(finite), *distances)


@dataclass(frozen=True)
class DriftRule:
    largest: float  # a longer x is scaled down until its squared length is this
    fast_rate: float
    middling_rate: float
    slow_rate: float


@dataclass(frozen=True)
class Channels:
    """Where each channel lies in theta. A channel without statistics has epsilon 0."""

    scale_at: Buffer  # int32 [C]
    shift_at: Buffer  # int32 [C]
    epsilon: Buffer  # [C]


class Norms(NamedTuple):
    """The statistics that theta is folded with. Both sets are [2, C]: mean and variance."""

    channels: Channels
    statistics: Buffer
    stored: Buffer
    share: float = 1.0  # of the way from `stored` to `statistics`


class NewMoments(NamedTuple):
    """A frame's share of the statistics. A channel without statistics keeps the ones it has."""

    moments: Buffer  # [2, C]: mean and mean square
    rate: float
    next_statistics: Buffer
    streamed: int = 2**31 - 1  # the channels after this many return to the stored statistics
    # [1], on the host: gets the sum, over streamed channels, of the frame's mean squared distance
    # from the running mean, in running variances.
    spread: Buffer | None = None


class NewGradient(NamedTuple):
    """A gradient for the folded affine, to be carried back to theta and added to `total`."""

    affine_gradient: Buffer
    total: Buffer
    next_total: Buffer


class Average(NamedTuple):
    """Moves `average` by `rate` towards `values`."""

    average: Buffer
    values: Buffer
    rate: float


@dataclass(frozen=True)
class Recovery:
    """ASR's knowledge recovery: every buffer is [P]."""

    group_gradient: Buffer
    square_sum: Buffer
    theta_sum: Buffer
    fisher: Buffer
    anchor: Buffer


@dataclass
class UpdateRule:
    """What `update` does when a window closes, in the order of these fields.

    Where the two penalties are so stiff that one step would carry a value past its target, both
    are scaled down until it just arrives. Left alone, such a value swings ever wider.
    """

    adapted: int  # only theta[:adapted] learns
    gradient_scale: float = 0.0  # g = gradient_scale * gradient_sum ...
    fisher_weight: float = 0.0  # ... + 2 fisher_weight fisher (theta - theta0)
    fisher: Buffer | None = None
    recovery: Recovery | None = None
    track: bool = False  # group_gradient += g
    recovery_weight: float = 0.0  # g += 2 recovery_weight recovery.fisher (theta - anchor)
    step: bool = False
    lr: float = 0.0
    momentum: float = 0.0
    nesterov: bool = False
    group_scale: float = 0.0  # if set, square the scaled group and add it and theta to the sums
    fold_rate: float = 0.0  # if set, move fisher and anchor towards the sums, and clear the sums
    fold_scale: float = 0.0  # one over the number of groups in the sums
    keep: int = -1  # if not -1, theta[keep:] returns to theta0 and all momentum is cleared
    average: Average | None = None  # EATA's m, which would otherwise need a launch of its own


class Kernels(Protocol):
    name: str
    memory: Memory  # where its buffers must come from

    def score(
        self,
        logits: Buffer,
        reference_logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        logits_gradient: Buffer,
        report: Buffer,
        rule: ScoreRule,
    ) -> Score:
        """Softmax, entropy, both filters, weight, loss gradient, concentration and the answer."""

    def stage(self, norms: Norms, moments: NewMoments | None, gradient: NewGradient | None) -> bool:
        """What a frame adds to the statistics and to a sum of gradients, and if it is finite."""

    def fold(self, theta: Buffer, norms: Norms, affine: Buffer) -> None:
        """Fold statistics and theta into the affine that the forward graph takes."""

    def drift(
        self,
        moments: Buffer,
        origin: Buffer,
        weights: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        rule: DriftRule,
    ) -> None:
        """Follow x = weights (mean - origin), over the first D channels of `moments`.

        `Drift.parse` reads the report. Reading it after a `score` costs a GPU no second wait.
        """

    def update(
        self,
        theta: Buffer,
        theta0: Buffer,
        velocity: Buffer,
        gradient_sum: Buffer,
        rule: UpdateRule,
        norms: Norms,
        affine: Buffer,
    ) -> None:
        """Penalties, momentum step, ASR's sums, selective reset and `fold`. Clears the sum."""

    def perturb(
        self, theta: Buffer, gradient: Buffer, adapted: int, radius: float, perturbed: Buffer
    ) -> None:
        """SAM's ascent: theta moved by `radius` along gradient[:adapted]."""

    def blend(
        self, average: Buffer, values: Buffer, rate: float, scale: float, square: bool
    ) -> None:
        """Move `average` by `rate` towards `scale * values`, or towards its square."""
