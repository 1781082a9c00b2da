"""Learn once from each new view, since statistics taken over one held object ruin the model."""

from __future__ import annotations

import cv2
import numpy as np

from ..parts import Plan, Saved
from .fixed_camera.scene import BLANK

SIDE = 6
KEY_FRAMES = 8
SIMILARITY_LIMIT = 0.8
SECOND_LOOK = 25  # frames


def thumbnail(picture: np.ndarray) -> np.ndarray | None:
    """The picture's layout as a unit vector, or None for a blank one."""
    cells = cv2.resize(picture.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    pattern = (cells - cells.mean(axis=(0, 1))).ravel()
    return pattern / np.linalg.norm(pattern) if pattern.std() >= BLANK else None


class RecentViews(Saved):
    """Compares thumbnails on the host, where the frame already is.

    A thumbnail is blind to light, fog and focus. So now and then a view that stays is offered
    again, to the shift detector.
    """

    name = "novelty"
    saved = ("last_frame", "keys")
    survives_reset = True

    def __init__(self) -> None:
        self.keys = np.zeros((KEY_FRAMES, SIDE * SIDE * 3), np.float32)
        self.last_frame = 0

    def look(self, picture: np.ndarray, frame: int) -> tuple[np.ndarray | None, bool, bool]:
        """Its thumbnail, whether that is novel, and whether the frame is to be taken in at all."""
        if (view := thumbnail(picture)) is None:
            return None, False, False
        novel = bool((self.keys @ view).max() < SIMILARITY_LIMIT)
        return view, novel, novel or (frame - self.last_frame) % SECOND_LOOK == 0

    def commit(self, plan: Plan, frame: int) -> None:
        self.last_frame = frame
        if not plan.repeat:
            self.keys = np.concatenate([self.keys[1:], np.array([plan.thumbnail])])
