"""SAR: Towards Stable Test-Time Adaptation in Dynamic Wild World (Niu et al., 2023).

Of frames with H < E0, take the gradient g of the mean H. Step with the gradient at
theta + rho g / |g|, from the frames that stay under E0 there. Reset if that loss nears 0.
"""

from __future__ import annotations

import functools
import math

from edge_tta.kernels import Buffer, ScoreRule
from edge_tta.runtime.engine import Workspace

from ..parts import Closed, Frame, KeptPictures, Method, Replayed, Saved, Setup, Term
from ..parts.averages import BATCH, filtered_rate
from ..parts.health import Cause
from .tent import entropy_term


def sar(setup: Setup) -> Method:
    manifest, e0 = setup.source.manifest, setup.entropy_limit
    layers = None if manifest.all_layers else sum(not site.top for site in manifest.sites)
    sam = SharpnessAwareLoss(setup, layers, ScoreRule(e0))
    return Method(
        setup.window,
        layers=layers,
        rule=lambda: ScoreRule(e0),
        loss=sam.first_pass,
        second_pass=sam.second_pass,
        optimiser=setup.published_optimiser(lr_factor=2.0 if setup.window == 1 else 1.0),
        reset=RecoveryReset(setup.classes, setup.published),
        saved=[sam.kept],
    )


class SharpnessAwareLoss:
    """The move uphill depends on the whole window, so its accepted pictures wait for that."""

    def __init__(self, setup: Setup, layers: int | None, rule: ScoreRule) -> None:
        self._setup, self._parameters, self._sum = setup, setup.parameters, setup.gradients
        self._adapted, self._rule = setup.theta_length(layers), rule
        self._rho = setup.options.get("rho", 0.05)
        self._uphill, self._affine = setup.source.zeros(), setup.source.zeros()
        self.kept = KeptPictures(setup.source.manifest)

    def first_pass(self, frame: Frame) -> Term:
        term = entropy_term(self._setup, frame.workspace, frame.score)
        keep = functools.partial(self.kept.pictures.append, frame.picture)
        return term._replace(commit=keep) if term.gradient else term

    def second_pass(self, workspace: Workspace) -> Replayed | None:
        if not (pictures := self.kept.take()):
            return None

        def entropy(_: int, logits: Buffer) -> Term | None:
            score = self._setup.scorer.score(logits, self._rule)
            return entropy_term(self._setup, workspace, score) if score.finite else None

        theta, norms = self._parameters.theta, self._parameters.norms
        kernels = self._parameters.source.kernels
        kernels.perturb(theta, self._sum.gradient_sum, self._adapted, self._rho, self._uphill)
        kernels.fold(self._uphill, norms, self._affine)
        self._sum.clear()
        return self._sum.replay(workspace, pictures, self._affine, norms, entropy)


class RecoveryReset(Saved):
    """Resets once the average loss is so low that the model has probably collapsed.

    The published threshold trips on a healthy model with few classes, or on one confident frame.
    Away from the published setting it therefore scales with the class count, waits for a batch of
    accepted frames, and stays under half of their mean loss.
    """

    name = "recovery"
    saved = ("average", "accepted", "threshold")

    def __init__(self, classes: int, published: bool) -> None:
        self._published = published
        self.average, self.accepted = 0.0, 0
        self.threshold = 0.2 * math.log(classes) / math.log(1000)

    def cause(self, closed: Closed) -> Cause | None:
        if not closed.accepted:
            return None
        rate = filtered_rate(self.accepted, closed.accepted, closed.frames, self._published)
        self.average += rate * (closed.loss - self.average)
        waiting = not self._published and self.accepted < BATCH
        self.accepted += closed.accepted
        if waiting and self.accepted >= BATCH:
            self.threshold = min(self.threshold, self.average / 2)
        return Cause.LOW_LOSS if not waiting and self.average < self.threshold else None
