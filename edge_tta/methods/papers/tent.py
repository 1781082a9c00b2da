"""Tent: Fully Test-Time Adaptation by Entropy Minimization (Wang et al., 2021).

L = mean H(p) over a window, with one step of SGD on the norm layers.
"""

from __future__ import annotations

from edge_tta.kernels import Score
from edge_tta.runtime.engine import Workspace

from ..parts import Method, Setup, Term


def tent(setup: Setup) -> Method:
    return Method(
        setup.window,
        loss=lambda frame: entropy_term(setup, frame.workspace, frame.score),
        optimiser=setup.published_optimiser(),
    )


def entropy_term(setup: Setup, workspace: Workspace, score: Score) -> Term:
    """Scoring a pass leaves dH/dz = -p (ln p + H), with any filter and weight of the rule's."""
    if not score.selected:
        return Term()
    gradient = setup.gradients.backward(workspace, setup.scorer.logits_gradient)
    return Term(gradient, value=score.entropy)
