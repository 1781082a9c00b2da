"""Shifted or clean, from each frame's distance to home."""

from __future__ import annotations

from ...parts import RELEASE, Saved
from ..pictures.signature import LIMIT

PATIENCE = 8  # frames of net evidence against the verdict that turn it


class Verdict(Saved):
    name = "verdict"
    saved = ("shifted", "doubt", "distance")
    survives_reset = True

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.shifted, self.doubt, self.distance = False, 0, 0.0

    @property
    def calm(self) -> bool:
        """Otherwise every frame is looked at, so that home can follow a subject's exposure."""
        return not (self.shifted or self.doubt) and self.distance < RELEASE * LIMIT / 2

    def commit(self, distance: float, explained: bool) -> None:
        """A frame that the shift's estimate `explained` better than home must be nearer still."""
        near = RELEASE * LIMIT / (2 if explained else 1)
        against = distance < near if self.shifted else distance > LIMIT
        self.doubt, self.distance = self.doubt + 1 if against else max(self.doubt - 1, 0), distance
        if self.doubt >= PATIENCE:
            self.shifted, self.doubt = not self.shifted, 0
