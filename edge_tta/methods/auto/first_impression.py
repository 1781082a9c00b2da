"""Whether a varied stream's first frames are fit to give a folded model its source statistics."""

from __future__ import annotations

import numpy as np

from edge_tta.preprocessing import Preprocessing

from ..parts import FAST, Saved, moving_rate
from .fixed_camera.mending import is_noisy, is_poor
from .pictures.signature import detail_of

SHARPER = 1.1  # times the first frames' detail; the mean of a few dozen scenes varies about as much


class FirstImpression(Saved):
    """Adapting makes frames look like the first ones, which harms any that are better than those.

    So frames that are plainly poor are never measured. A blur can't be told from a smooth subject
    until sharper frames come, and those are then left to the frozen model.
    """

    name = "first_impression"
    saved = ("first", "first_count", "recent", "recent_count")
    survives_reset = True

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self.first = self.recent = 0.0  # detail: of the measured frames, and under the shift
        self.first_count = self.recent_count = 0

    @property
    def outdone(self) -> bool:
        return self.first_count > 0 and self.recent > SHARPER * self.first

    def admits(self, picture: np.ndarray) -> bool:
        if is_poor(picture := self._preprocessing.without_bars(picture)):
            return False
        self.first_count += 1
        self.first += (detail_of(picture) - self.first) / self.first_count
        return True

    def follow(self, picture: np.ndarray, shifted: bool) -> None:
        if not shifted:
            self.recent, self.recent_count = 0.0, 0
            return
        picture = self._preprocessing.without_bars(picture)
        detail = 0.0 if is_noisy([picture]) else detail_of(picture)
        self.recent += moving_rate(self.recent_count, 1, 1 / FAST) * (detail - self.recent)
        self.recent_count += 1
