"""Undoes, before the network, as much of a shift as a tone curve and a linear filter can."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .imaging import change_tone, to_pixels, tone_matrix
from .shading import MOST_GAIN, Shading
from .signature import TILES, shrink

BANDS = 48  # of spatial frequency, each with its own gain
MOST_SHARPENING = 1.5  # more would magnify whatever the estimate got wrong
OVERSHOOT = 64  # grey levels, more than a swing of exposure gives
CELLS = 4 * TILES  # along each side

# Brightness and two colour differences. Noise swamps the differences first.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


@dataclass(frozen=True, eq=False)
class Restoration:
    brightness: np.ndarray
    contrast: np.ndarray
    gains: np.ndarray  # for each opponent colour, in each band of its cosine transform
    shading: Shading | None  # to undo

    def apply(self, picture: np.ndarray) -> np.ndarray:
        spectra = _spectra(picture, tone_matrix(picture, self.brightness, self.contrast))
        for plane, gains in zip(spectra, _gain_maps(self, *spectra[0].shape), strict=True):
            cv2.idct(cv2.multiply(plane, gains, plane), plane)
        height, width = picture.shape[:2]
        values = cv2.transform(cv2.merge(spectra), _OPPONENT.T)[:height, :width]
        return to_pixels(self.shading.undo(values) if self.shading else values)

    def blown_out(self, picture: np.ndarray) -> np.ndarray:
        """The cells that it would take far past black or white, since the shift has spared them."""
        values = change_tone(shrink(picture, CELLS), self.brightness, self.contrast)
        values = self.shading.undo(values) if self.shading else values
        return np.asarray(((values < -OVERSHOOT) | (values > 255 + OVERSHOOT)).any(axis=2))


def fit_restoration(
    good: Sequence[np.ndarray], spoiled: Sequence[np.ndarray], shading: Shading | None
) -> Restoration:
    """The tone that matches their means and broad contrast, and then their Wiener filter."""
    good = [*map(shading.apply, good)] if shading else good
    wanted, got = broad_tone(good), broad_tone(spoiled)
    brightness, contrast = np.minimum(wanted / np.maximum(got, 1e-3), MOST_GAIN)
    cross, power = np.zeros((2, 3, BANDS))
    for target, picture in zip(good, spoiled, strict=True):
        spectra = _spectra(picture, tone_matrix(picture, brightness, contrast))
        bands = _bands(*spectra[0].shape).ravel()
        for total, other in ((cross, _spectra(target, np.eye(3))), (power, spectra)):
            products = map(np.multiply, spectra, other)
            total += [np.bincount(bands, each.ravel(), BANDS) for each in products]
    gains = np.clip(cross / np.maximum(power, 1e-3), 0, MOST_SHARPENING)
    tone = brightness.astype(np.float32), contrast.astype(np.float32)
    return Restoration(*tone, gains.astype(np.float32), shading)


def broad_tone(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Each colour's mean, and its deviation over areas so large that noise averages out."""
    small = np.array(
        [cv2.resize(p.astype(np.float32), (14, 14), interpolation=cv2.INTER_AREA) for p in pictures]
    )
    return np.array([small.mean(axis=(0, 1, 2)), small.std(axis=(1, 2)).mean(axis=0)])


def _spectra(picture: np.ndarray, tone: np.ndarray) -> list[np.ndarray]:
    height, width = picture.shape[:2]  # OpenCV's transform takes even sides only
    if height % 2 or width % 2:
        picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    planes = cv2.split(cv2.transform(picture.astype(np.float32), _OPPONENT @ tone))
    return [cv2.dct(plane) for plane in planes]


def _gain_maps(restoration: Restoration, height: int, width: int) -> list[np.ndarray]:
    bands = _bands(height, width)
    return [cv2.LUT(bands, np.resize(gains, 256)) for gains in restoration.gains]


@functools.lru_cache(4)
def _bands(height: int, width: int) -> np.ndarray:
    """Narrower at low frequencies, where the spectrum changes fastest."""
    radius = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width) / np.sqrt(2)
    return np.asarray(BANDS * np.sqrt(radius)).astype(np.uint8)
