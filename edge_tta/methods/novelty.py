"""Learn once from each new view, since statistics taken over one held object ruin the model."""

from __future__ import annotations

from collections.abc import Mapping

import cv2
import numpy as np

from .counters import Counters
from .part import Frame, Part

SIDE = 6
KEY_FRAMES = 8
SIMILARITY_LIMIT = 0.8
FLAT = 0.5  # grey levels; a thumbnail that varies less shows a covered lens or a dead sensor
SECOND_LOOK = 25  # frames


def thumbnail(picture: np.ndarray) -> np.ndarray | None:
    """The picture's layout as a unit vector, or None for a blank one."""
    cells = cv2.resize(picture.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    pattern = (cells - cells.mean(axis=(0, 1))).ravel()
    return pattern / np.linalg.norm(pattern) if pattern.std() >= FLAT else None


class NoveltyGate(Part):
    """Compares thumbnails on the host, where the frame already is.

    A thumbnail is blind to light, fog and focus. So now and then a view that stays is offered
    again, to the parts that watch for a shift.
    """

    name = "novelty"
    saved = ("last_frame",)
    survives_reset = watches = True

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._keys = np.zeros((KEY_FRAMES, SIDE * SIDE * 3), np.float32)
        self._candidate = self._keys[0]
        self.last_frame = 0
        self.offered = False

    def repeats(self, picture: np.ndarray) -> bool:
        view = thumbnail(picture)
        novel = self.offered = False
        if view is not None:
            self._candidate = view
            novel = bool((self._keys @ self._candidate).max() < SIMILARITY_LIMIT)
            due = (self._counters.frames + 1 - self.last_frame) % SECOND_LOOK == 0
            self.offered = novel or due
        return not novel

    def awaits(self) -> bool:
        return self.offered

    def admits(self, frame: Frame) -> bool:
        return self.offered

    def commit(self, frame: Frame) -> None:
        self.last_frame = self._counters.frames
        if not frame.repeat:
            self._keys = np.vstack([self._keys[1:], self._candidate])

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "keys": self._keys}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._keys = arrays.get("keys", self._keys).reshape(self._keys.shape)
