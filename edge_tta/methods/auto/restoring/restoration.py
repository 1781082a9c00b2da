"""Undoes a shift before the network, as far as a tone curve, a filter and the backdrop can."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...parts import checked
from ..pictures.backdrop import Backdrop, fit_backdrop
from ..pictures.imaging import Chain, change_tone, to_pixels, tone_matrix
from ..pictures.optics import deviation_of
from ..pictures.response import LUMA, faded
from ..pictures.shading import MOST_GAIN, MOST_UNDONE
from ..pictures.signature import TILES, tile_means
from .band_gains import BAND_GAINS_SHAPE, from_band_gains
from .detail import GAINS_SHAPE, GainsFit, filtered, without_haloes

OVERSHOOT = 64  # grey levels, more than a swing of exposure gives
ROUNDING = 3  # grey levels by which a video codec moves a colour, before any gain
CELLS = 4 * TILES  # along each side
FURTHEST_REACH = 64  # pixels

# Brightness and two colour differences. Noise swamps the differences first.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


@dataclass(frozen=True, eq=False)
class Restoration:
    brightness: np.ndarray
    contrast: np.ndarray
    gains: np.ndarray  # the filter's
    reach: int  # pixels within which it may not overshoot, or 0 where there is no blur
    chain: Chain  # to undo
    backdrop: Backdrop | None = None

    def apply(self, picture: np.ndarray) -> np.ndarray:
        given = _planes(picture, self.brightness, self.contrast)
        planes = filtered(given, self.gains)
        if self.reach:
            planes[0] = without_haloes(planes[0], given[0], self.reach)
        restored = to_pixels(self._unshaded(cv2.transform(cv2.merge(planes), _OPPONENT.T)))
        restored = self.chain.response.undo(restored) if self.chain.response else restored
        return self.backdrop.paste(restored, self.reach > 0) if self.backdrop else restored

    def with_backdrop(self, good: Sequence[np.ndarray]) -> Generator[int, None, Restoration]:
        plain, chain, random = replace(self, backdrop=None), self.chain, np.random.default_rng(0)
        backdrop = yield from fit_backdrop(
            _restorable(good, chain),
            lambda picture: plain.apply(chain.varied(random).apply(picture, random)),
        )
        return replace(self, backdrop=backdrop)

    def blown_out(self, picture: np.ndarray) -> np.ndarray:
        """The cells that it would take far past black or white, since the shift has spared them."""
        cells = tile_means(picture, CELLS).reshape(CELLS, CELLS, -1)
        values = self._unshaded(change_tone(cells, self.brightness, self.contrast))
        slack = OVERSHOOT + ROUNDING * self.contrast
        return np.asarray(((values < -slack) | (values > 255 + slack)).any(axis=2))

    def _unshaded(self, values: np.ndarray) -> np.ndarray:
        return self.chain.shading.undo(values) if self.chain.shading else values

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"brightness": self.brightness, "contrast": self.contrast, "filter": self.gains}
        arrays["reach"] = np.array(self.reach, np.int64)
        return arrays | (self.backdrop.arrays() if self.backdrop else {})

    @classmethod
    def from_arrays(
        cls, part: str, arrays: Mapping[str, np.ndarray], good: Sequence[np.ndarray], chain: Chain
    ) -> Restoration:
        brightness, contrast = (checked(part, arrays, n, (3,)) for n in ("brightness", "contrast"))
        if "gains" in arrays:
            random = np.random.default_rng(0)
            parts = (chain.apply(each, random)[:256, :256] for each in good[-8:])  # loads quickly
            examples = (_planes(each, brightness, contrast) for each in parts)
            gains = from_band_gains(checked(part, arrays, "gains", BAND_GAINS_SHAPE), examples)
        else:
            gains = checked(part, arrays, "filter", GAINS_SHAPE)
        reach = int(checked(part, arrays, "reach", (), np.int64)) if "reach" in arrays else 0
        if not 0 <= reach <= FURTHEST_REACH:
            raise ValueError(f"{part}.reach is out of range")
        backdrop = None
        if "backdrop" in arrays:
            backdrop = Backdrop.from_arrays(part, arrays, good[0].shape)
        return cls(brightness, contrast, gains, reach, chain, backdrop)


def fit_restoration(
    good: Sequence[np.ndarray], spoiled: Sequence[np.ndarray], chain: Chain
) -> Generator[int, None, Restoration]:
    """The tone that matches their means and broad contrast, and then the filter.

    Yields about the passes that it took.
    """
    good, fit = [*map(chain.lit, _restorable(good, chain) if chain.grey else good)], GainsFit()
    ratios = broad_tone(good) / np.maximum(broad_tone(spoiled), 1e-3)
    brightness, contrast = np.minimum(ratios, MOST_GAIN).astype(np.float32)
    for target, picture in zip(good, spoiled, strict=True):
        fit.add(_planes(picture, brightness, contrast), _planes(target, np.ones(3), np.ones(3)))
        yield 1
    reach = 0 if chain.blurs is None else math.ceil(1.5 * deviation_of(chain.blurs))
    return Restoration(brightness, contrast, fit.solve(), min(reach, FURTHEST_REACH), chain)


def broad_tone(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Each colour's mean, and its deviation over areas so large that noise averages out."""
    small = np.array(
        [cv2.resize(p.astype(np.float32), (14, 14), interpolation=cv2.INTER_AREA) for p in pictures]
    )
    return np.array([small.mean(axis=(0, 1, 2)), small.std(axis=(1, 2)).mean(axis=0)])


def _restorable(good: Sequence[np.ndarray], chain: Chain) -> Sequence[np.ndarray]:
    """Colours that are lost stay lost. A filter for colour would leave tinted haloes, and a
    backdrop in colour would put back a parked subject that has left unseen in grey.
    """
    response = chain.response
    kept = 0 if chain.grey else min(MOST_UNDONE * response.saturation, 1) if response else 1
    weights = response.weights if response else LUMA
    return good if kept == 1 else [faded(each, kept, weights) for each in good]


def _planes(picture: np.ndarray, brightness: np.ndarray, contrast: np.ndarray) -> list[np.ndarray]:
    """The opponent colours, after that change of tone."""
    values, rows = picture.astype(np.float32), tone_matrix(picture, brightness, contrast)
    return [cv2.transform(values, row[None]) for row in _OPPONENT @ rows]  # a split is slower
