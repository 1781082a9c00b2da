"""Takes the place of EATA's second filter where classes are too few for a cosine to tell apart."""

from __future__ import annotations

import math

import numpy as np

from ..papers.tent import entropy_term
from ..parts import Closed, Frame, Saved, Setup, Term


class ClassQuota(Saved):
    """Each class gets an even share of a window. Otherwise one that fills the stream would make
    nearly all of the gradient, and the model would learn to answer with it.
    """

    name = "class_quota"
    saved = ("accepted",)

    def __init__(self, setup: Setup, window: int) -> None:
        self._setup, self._quota = setup, math.ceil(window / setup.classes)
        self.accepted = np.zeros(setup.classes, np.int64)

    def loss(self, frame: Frame) -> Term:
        if not frame.score.selected:
            return Term()
        # The gradient sharpens the adapted model's top class, not the mixed answer's.
        top = frame.workspace.buffer("logits").read().argmax()
        if self.accepted[top] >= self._quota:
            return Term()
        term = entropy_term(self._setup, frame.workspace, frame.score)
        return term._replace(commit=lambda: np.add.at(self.accepted, top, 1))

    def clear(self, closed: Closed, keep: int | None) -> None:
        self.accepted[:] = 0
