"""Shifted or clean, from each frame's distance to home."""

from __future__ import annotations

from ...parts import SLOW, Saved
from ..pictures.signature import LIMIT, NEAR

PATIENCE = 8  # frames of net evidence against the verdict that turn it


class Verdict(Saved):
    name = "verdict"
    saved = ("shifted", "doubt", "distance", "near_for")
    survives_reset = True

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.shifted, self.doubt, self.distance = False, 0, 0.0
        self.near_for = 0  # frames in a row

    @property
    def calm(self) -> bool:
        """Otherwise every frame is looked at, so that home can follow a subject's exposure."""
        return not (self.shifted or self.doubt) and self.distance < NEAR / 2

    def commit(self, distance: float, explained: bool) -> None:
        """Some of home's own pictures may look like the fault. So for a while, a frame that the
        shift's estimate `explained` better than home must be nearer still to count as clean.
        """
        self.near_for = self.near_for + 1 if distance < NEAR else 0
        near = NEAR / (2 if explained and self.near_for < SLOW else 1)
        against = distance < near if self.shifted else distance > LIMIT
        self.doubt, self.distance = self.doubt + 1 if against else max(self.doubt - 1, 0), distance
        if self.doubt >= PATIENCE:
            self.shifted, self.doubt = not self.shifted, 0
