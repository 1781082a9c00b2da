"""Whether a stream stays on one scene, whatever the light and whatever passes through it."""

from __future__ import annotations

import cv2
import numpy as np

from ...parts import Saved, moving_rate
from ..pictures.signature import TILES, noise_of, shrink

CELLS = 6  # along the side of a tile
SAME_TEXTURE = 0.06  # the cosine with the background; other scenes give 0, give or take 0.04
SAME_COLOUR = 0.12  # the most that a fifth of the tiles differ by, over the picture's deviation
BLANK = 0.5  # grey levels; a picture whose tiles differ less shows a covered lens or a dead sensor
VARIED = 3  # recent new scenes, beyond which a stream is varied
SPAN = 300  # frames that the background averages, and that make up for one new scene
ESTABLISHED = -12.0  # the lowest that the count of new scenes goes


class View:
    """Texture survives a change of light, and colour survives noise."""

    def __init__(self, picture: np.ndarray) -> None:
        small = shrink(picture, TILES * CELLS)
        self.colours = shrink(small, TILES).reshape(-1, 3)
        deviation = float(self.colours.var(axis=0).mean()) ** 0.5
        self.blank = deviation < BLANK
        noise = noise_of(picture) * TILES / np.sqrt(picture[..., 0].size)  # of a tile's mean
        self.tolerance = SAME_COLOUR * deviation + 1.5 * noise
        grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
        # Smooth slopes are taken off, since those of any two pictures often correlate.
        detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
        tiles = detail.reshape(TILES, CELLS, TILES, CELLS).swapaxes(1, 2).reshape(TILES**2, -1)
        tiles = tiles - tiles.mean(axis=1, keepdims=True)
        self.texture = (tiles / (np.linalg.norm(tiles, axis=1, keepdims=True) + 1e-2)).ravel()


class Scenes(Saved):
    """Counts new scenes. A shift can pass for one or two, and held objects bring one each."""

    name = "scenes"
    saved = ("background", "colours", "frames", "new", "varied", "stayed")
    survives_reset = True

    def __init__(self) -> None:
        self.background = np.zeros((TILES * CELLS) ** 2, np.float32)  # the mean texture
        self.colours = np.zeros((TILES**2, 3), np.float32)  # the last view's
        self.frames, self.new, self.varied = 0, 0.0, False
        self.stayed = True  # the last view showed no new scene

    def knows(self, view: View) -> bool:
        if view.blank or not self.frames:
            return view.blank
        norms = np.linalg.norm(self.background) * np.linalg.norm(view.texture)
        # A chance match matters most at the start, where it decides who answers.
        least = SAME_TEXTURE * (3 if self.frames <= 3 * VARIED else 1)
        differences = np.abs(self.colours - view.colours).max(axis=1)
        same_colour = np.sort(differences)[TILES**2 // 5] < view.tolerance
        return bool(same_colour or self.background @ view.texture > least * norms)

    def commit(self, view: View, known: bool, frames: int = 1) -> None:
        """The view stands for that many frames."""
        if view.blank:
            return
        if known:
            self.stay(frames)
        elif self.frames:
            self.new = min(self.new + 1, VARIED + 1.0)
        if self.varied and self.new <= VARIED:
            self.new = 0.0
        self.varied = self.new > VARIED
        self.stayed = known or not self.frames
        rate = moving_rate(self.frames, 1, 1 / SPAN)
        self.background = self.background + np.float32(rate) * (view.texture - self.background)
        self.colours, self.frames = view.colours, self.frames + 1

    def stay(self, frames: int) -> None:
        """That many frames have shown the scene."""
        self.new = max(self.new - frames / SPAN, ESTABLISHED)

    def establish(self) -> None:
        """The user has said that the camera has a home."""
        self.new, self.varied = ESTABLISHED, False
