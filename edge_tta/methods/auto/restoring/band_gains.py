"""Migrates a stored filter that has one gain for each band of a cosine transform."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .detail import GainsFit, Planes

BAND_GAINS_SHAPE = 3, 48  # opponent colours, and bands


def from_band_gains(band_gains: np.ndarray, examples: Iterable[Planes]) -> np.ndarray:
    """The gains that do most nearly the same to such pictures."""
    fit = GainsFit()
    for planes in examples:
        fit.add(planes, [*map(_in_bands, planes, band_gains)])
    return fit.solve()


def _in_bands(plane: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """A cosine transform is the Fourier transform of the mirrored picture."""
    height, width = plane.shape
    mirrored = np.pad(plane, [(0, height), (0, width)], "symmetric")
    radii = np.hypot(np.fft.fftfreq(2 * height)[:, None], np.fft.rfftfreq(2 * width)) * np.sqrt(2)
    bands = np.minimum(len(gains) * np.sqrt(radii), len(gains) - 1).astype(int)
    return np.fft.irfft2(np.fft.rfft2(mirrored) * gains[bands])[:height, :width].astype(np.float32)
