"""Tent: Fully Test-Time Adaptation by Entropy Minimization (Wang et al., 2021).

L = mean H(p) over a window, with one step of SGD on the norm layers.
"""

from __future__ import annotations

from ..parts.gradients import Term
from ..parts.method import Frame, Loss, Method
from ..parts.setup import Setup


def tent(setup: Setup) -> Method:
    return Method(setup.window, loss=entropy_loss(setup), optimiser=setup.published_optimiser())


def entropy_loss(setup: Setup) -> Loss:
    """Scoring a frame leaves dH/dz = -p (ln p + H), with any filter and weight of the rule's."""

    def loss(frame: Frame) -> Term:
        if not frame.score.selected:
            return Term()
        return Term(setup.gradients.backward(frame.workspace, setup.scorer.logits_gradient))

    return loss
