"""Gives a varied stream's pictures the brightness, contrast and noise that good ones have."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from edge_tta.preprocessing import Preprocessing

from ..parts import MIDDLING, Saved, moving_rate
from .fixed_camera.camera import CALM_PERIOD
from .pictures.imaging import change_tone, mean_of_colours, to_pixels
from .pictures.shading import MOST_GAIN
from .pictures.signature import noise_of
from .restoring.restoration import broad_tone

USUAL_TONE = "usual_tone"  # a bundle's array: the mean `tone_of` good pictures
COLOUR_BLUR = 3.0  # times the blur of brightness, since noise swamps colour first
FAINTEST_BLUR = 0.1  # pixels


def tone_of(picture: np.ndarray) -> np.ndarray:
    """Each colour's mean, then each one's broad contrast, then the noise."""
    return np.append(broad_tone([picture]), noise_of(picture)).astype(np.float32)


class Correction(NamedTuple):
    brightness: np.ndarray
    contrast: np.ndarray
    blur: float  # a Gaussian's deviation, in pixels; 0 for none

    def apply(self, picture: np.ndarray) -> np.ndarray:
        values = change_tone(picture.astype(np.float32), self.brightness, self.contrast)
        if self.blur:
            sharp = _blurred(mean_of_colours(values), self.blur)
            values = _blurred(values, COLOUR_BLUR * self.blur)
            values += cv2.cvtColor(sharp - mean_of_colours(values), cv2.COLOR_GRAY2BGR)
        return to_pixels(values)


class StreamTone(Saved):
    """A mean over many scenes, so that a dark or a red one keeps what is its own."""

    name = "tone"
    saved = ("mean", "frames")

    def __init__(self, usual: np.ndarray, preprocessing: Preprocessing) -> None:
        self._usual, self._preprocessing = usual, preprocessing
        self.mean, self.frames = usual.copy(), 0

    def offer(self, picture: np.ndarray) -> None:
        """Once the mean has settled, a few of the frames keep it up to date."""
        if self.frames < MIDDLING or self.frames % CALM_PERIOD == 0:
            tone = tone_of(self._inner(picture))
            self.mean += np.float32(moving_rate(self.frames, 1, 1 / MIDDLING)) * (tone - self.mean)
        self.frames += 1

    @property
    def correction(self) -> Correction:
        gains = np.minimum(self._usual[:6] / np.maximum(self.mean[:6], 1e-3), MOST_GAIN)
        brightness, contrast = gains.reshape(2, 3)
        # A photograph's power falls with the square of frequency. So the width of its Wiener
        # filter is in proportion to the noise, and about a pixel where that equals the contrast.
        excess = self.mean[6] * contrast.mean() - self._usual[6]
        blur = min(float(excess / max(self._usual[3:6].mean(), 1)), COLOUR_BLUR)
        return Correction(brightness, contrast, blur if blur > FAINTEST_BLUR else 0.0)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return self._preprocessing.with_bars(self.correction.apply(self._inner(picture)))

    def _inner(self, picture: np.ndarray) -> np.ndarray:
        return self._preprocessing.as_seen(self._preprocessing.without_bars(picture))


def gaussian(deviation: float) -> np.ndarray:
    return cv2.getGaussianKernel(2 * int(np.ceil(2 * deviation)) + 1, deviation, cv2.CV_32F)


def _blurred(values: np.ndarray, deviation: float) -> np.ndarray:
    kernel = gaussian(deviation)
    return cv2.sepFilter2D(values, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)
