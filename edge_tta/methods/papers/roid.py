"""ROID: Universal Test-time Adaptation through Weight Ensembling, Diversity Weighting, and Prior
Correction (Marsden et al., 2024).

L = sum w (SLR + SCE) / B, where w grows with a frame's diversity and certainty among its peers.
After each step, theta is drawn towards an anchor. Answers are corrected by recent predictions.
"""

from __future__ import annotations

import math

import numpy as np

from edge_tta.kernels import Average, Buffer, Score
from edge_tta.kernels.triton_losses import losses_of
from edge_tta.runtime.engine import Workspace

from ..parts import Closed, Frame, KeptPictures, Method, Parameters, Replayed, Saved, Setup, Term
from ..parts.averages import BATCH, window_rate
from ..parts.views import roid_view

TEMPERATURE = 1 / 3
DECAY = 0.9  # of m, for each batch
ENSEMBLING = 0.99  # of theta is kept, for each batch
SMALLEST_RANGE = 1e-6  # float32 rounds a cosine by a tenth of this


def roid(setup: Setup) -> Method:
    get, whole_window = setup.options.get, setup.window >= BATCH
    resets_anchor = get("reset", None) == "asr" and get("reset_anchor", True)
    recent, ensembling = RecentPredictions(setup), WeightEnsembling(setup.parameters)
    loss = WeightedLoss(setup, recent)

    def after_update(closed: Closed, keep: int | None) -> None:
        loss.windows += 1
        ensembling.step(closed.frames, keep if resets_anchor else None)

    return Method(
        setup.window,
        correct=recent.correct,
        loss=loss.keep_for_later if whole_window else loss.among_earlier_frames,
        average=recent,
        second_pass=loss.among_the_window if whole_window else None,
        divisor=lambda closed: closed.frames,
        optimiser=setup.proportional_optimiser(),
        asr_resets_theta=not resets_anchor,
        after_update=after_update,
        saved=[loss, ensembling, *([loss.kept] if whole_window else [])],
    )


def weight_among(peers: np.ndarray, diversity: float, entropy: float) -> float:
    """0 for a frame that is left out. `peers` has the diversity and entropy of other frames."""
    if not len(peers) or np.ptp(peers, axis=0).min() < SMALLEST_RANGE:
        return 1.0
    if diversity < peers[:, 0].mean():
        return 0.0
    places = (np.array([diversity, entropy]) - peers.min(axis=0)) / np.ptp(peers, axis=0)
    diverse, uncertain = places.clip(0, 1)
    return math.exp(diverse * (1 - uncertain) / TEMPERATURE)


class RecentPredictions(Saved):
    """Measures how unlike them each frame is, and corrects its answer by them."""

    name = "roid"
    saved = ("history", "in_window")

    def __init__(self, setup: Setup) -> None:
        classes, memory = setup.classes, setup.source.kernels.memory
        self._losses = losses_of(setup.source.kernels)
        self._corrects_prior = setup.options.get("prior_correction", True)
        self._even = memory.of(np.full(classes, 1 / classes))
        self.history = memory.of(np.full(3 * classes, 1 / classes))
        self._next_history, self._report = memory.zeros(3 * classes), memory.report(1 + 2 * classes)
        self._average, self._window_mean, _ = self.history.rows(3)
        self.in_window = 0
        self.diversity = 0.0  # of the frame that was last answered

    def correct(self, logits: Buffer, score: Score) -> Score:
        rates = 1 / (self.in_window + 1), 1 / BATCH
        self.diversity, corrected, probabilities = self._losses.appraise(
            logits, self.history, self._next_history, self._report, *rates
        )
        if not self._corrects_prior:
            return score
        return score._replace(logits=corrected, probabilities=probabilities)

    def commit(self, score: Score) -> None:
        self.history.copy_from(self._next_history)
        self.in_window += 1

    def close_window(self, frames: int) -> Average:
        self.in_window = 0
        return Average(self._average, self._window_mean, window_rate(DECAY, frames))

    def forget(self) -> None:
        self._average.copy_from(self._even)


class WeightedLoss(Saved):
    name = "step"
    saved = ("windows", "peers")
    growing = ("peers",)

    def __init__(self, setup: Setup, recent: RecentPredictions) -> None:
        self._parameters, self._sum, self._recent = setup.parameters, setup.gradients, recent
        self._consistency = setup.options.get("consistency", True)
        self._losses, memory = losses_of(setup.source.kernels), setup.source.kernels.memory
        self._outputs = memory.zeros(setup.classes), memory.zeros(setup.classes), memory.report(1)
        self.kept = KeptPictures(setup.source.manifest)
        self.peers = np.zeros((0, 2))
        self.windows = 0  # seeds the view, which a window's frames share

    def among_earlier_frames(self, frame: Frame) -> Term | None:
        """Weighs a frame against the batch before it, so no window is too short."""
        weight = weight_among(self.peers, self._recent.diversity, frame.score.entropy)
        term = self.term(frame.workspace, frame.picture, weight) if weight else Term()
        return term and term._replace(commit=lambda: self._add_peer(frame))

    def keep_for_later(self, frame: Frame) -> Term:
        def commit() -> None:
            self._add_peer(frame)
            self.kept.pictures.append(frame.picture)

        return Term(commit=commit)

    def among_the_window(self, workspace: Workspace) -> Replayed:
        """The paper's form, in which frames are run again once all of their weights are known."""
        pictures = self.kept.take()
        peers = self.peers[len(self.peers) - len(pictures) :]
        weights = [weight_among(peers, *own) for own in peers]
        chosen = [pair for pair in zip(pictures, weights, strict=True) if pair[1]]
        return self._sum.replay(
            workspace,
            (picture for picture, _ in chosen),
            self._parameters.affine,
            self._parameters.norms,
            lambda place, _: self.term(workspace, *chosen[place]),
        )

    def term(self, workspace: Workspace, picture: np.ndarray, weight: float) -> Term | None:
        """w (SLR + SCE), for the picture whose pass the workspace holds."""
        logits, (of_picture, of_view, _) = workspace.buffer("logits"), self._outputs
        if not self._consistency:
            self._losses.likelihood_ratio(logits, None, weight, *self._outputs)
            return Term(self._sum.backward(workspace, of_picture))
        # Each backward pass needs both passes' logits, so the view can't take the same workspace.
        with workspace.another() as beside:
            view = roid_view(picture, np.random.default_rng(self.windows))
            view_logits = self._sum.forward(beside, view, self._parameters.affine)
            self._losses.likelihood_ratio(logits, view_logits, weight, *self._outputs)
            if not self._sum.stage(self._sum.backward(beside, of_view), self._parameters.norms):
                return None
        return Term(self._sum.after_staged(self._sum.backward(workspace, of_picture)))

    def _add_peer(self, frame: Frame) -> None:
        own = [self._recent.diversity, frame.score.entropy]
        self.peers = np.vstack([self.peers, own])[-max(self._recent.in_window + 1, BATCH) :]


class WeightEnsembling(Saved):
    """Draws theta towards an anchor, which is the source until ASR moves it."""

    name = "ensembling"
    saved = ("anchor", "moved")

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self.anchor, self.moved = parameters.source.zeros(), False

    def step(self, frames: int, keep: int | None) -> None:
        parameters, source = self._parameters, self._parameters.source.theta
        rate = window_rate(ENSEMBLING, frames)
        parameters.move_towards(self.anchor if self.moved else source, rate)
        if keep is not None:
            kept, rest = parameters.theta.read()[:keep], source.read()[keep:]
            self.anchor.write(np.concatenate([kept, rest]))
            self.moved = True
