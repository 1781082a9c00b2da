"""Thinning a source to a rate."""

from __future__ import annotations

import math

from edge_tta.errors import EdgeTTAError

ROUNDING = 0.001  # seconds; many containers keep times in milliseconds


class Pace:
    """Admits the first frame of each 1 / fps seconds, or every frame if `fps` is None."""

    def __init__(self, fps: float | None) -> None:
        if fps is not None and not 0 < fps <= 1 / ROUNDING:
            raise EdgeTTAError(f"--fps takes a number above 0 and at most 1000, not {fps:g}.")
        self.fps = fps
        self._slot: int | None = None

    def admits(self, seconds: float | None) -> bool:
        if self.fps is None or seconds is None:
            return True
        last, self._slot = self._slot, math.floor((seconds + ROUNDING) * self.fps)
        return self._slot != last
