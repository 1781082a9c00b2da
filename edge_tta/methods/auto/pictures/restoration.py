"""Undoes a shift before the network, as far as a tone curve, a filter and the backdrop can."""

from __future__ import annotations

import functools
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from .backdrop import Backdrop, fit_backdrop
from .imaging import Chain, change_tone, to_pixels, tone_matrix, without_colour
from .shading import MOST_GAIN, Shading
from .signature import TILES, tile_means

BANDS = 48  # of spatial frequency, each with its own gain
MOST_SHARPENING = 1.5  # more would magnify whatever the estimate got wrong
OVERSHOOT = 64  # grey levels, more than a swing of exposure gives
MARGIN = 16  # mirrored pixels, since the Fourier transform joins opposite edges
CELLS = 4 * TILES  # along each side

# Brightness and two colour differences. Noise swamps the differences first.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


@dataclass(frozen=True, eq=False)
class Restoration:
    brightness: np.ndarray
    contrast: np.ndarray
    gains: np.ndarray  # for each opponent colour, in each band
    shading: Shading | None  # to undo
    backdrop: Backdrop | None = None

    def apply(self, picture: np.ndarray) -> np.ndarray:
        spectra = _spectra(picture, tone_matrix(picture, self.brightness, self.contrast))
        height, width = picture.shape[:2]
        for plane, gains in zip(spectra, _gain_maps(self, height, width), strict=True):
            cv2.idft(cv2.multiply(plane, gains, plane), plane, cv2.DFT_SCALE)
        (top, _), (left, _) = _margins(height), _margins(width)
        inner = [plane[top : top + height, left : left + width] for plane in spectra]
        values = cv2.transform(cv2.merge(inner), _OPPONENT.T)
        restored = to_pixels(self.shading.undo(values) if self.shading else values)
        return self.backdrop.paste(restored) if self.backdrop else restored

    def with_backdrop(
        self, good: Sequence[np.ndarray], chain: Chain
    ) -> Generator[int, None, Restoration]:
        if chain.grey:  # colour would put back a parked subject that has left unseen in grey
            good = [*map(without_colour, good)]
        plain, random = replace(self, backdrop=None), np.random.default_rng(0)
        backdrop = yield from fit_backdrop(
            good, lambda picture: plain.apply(chain.varied(random).apply(picture, random))
        )
        return replace(self, backdrop=backdrop)

    def blown_out(self, picture: np.ndarray) -> np.ndarray:
        """The cells that it would take far past black or white, since the shift has spared them."""
        cells = tile_means(picture, CELLS).reshape(CELLS, CELLS, -1)
        values = change_tone(cells, self.brightness, self.contrast)
        values = self.shading.undo(values) if self.shading else values
        return np.asarray(((values < -OVERSHOOT) | (values > 255 + OVERSHOOT)).any(axis=2))


def fit_restoration(
    good: Sequence[np.ndarray], spoiled: Sequence[np.ndarray], chain: Chain
) -> Restoration:
    """The tone that matches their means and broad contrast, and then a cautious Wiener filter."""
    shading = chain.shading
    if chain.grey:  # no filter brings colour back, and one that tries leaves tinted haloes
        good = [*map(without_colour, good)]
    good = [*map(shading.apply, good)] if shading else good
    wanted, got = broad_tone(good), broad_tone(spoiled)
    brightness, contrast = np.minimum(wanted / np.maximum(got, 1e-3), MOST_GAIN)
    cross, power, unspoiled = np.zeros((3, 3, BANDS))
    for target, picture in zip(good, spoiled, strict=True):
        ours = _spectra(picture, tone_matrix(picture, brightness, contrast))
        theirs, bands = _spectra(target, np.eye(3)), _bands(*picture.shape[:2]).ravel()
        pairs = (ours, theirs), (ours, ours), (theirs, theirs)
        for total, pair in zip((cross, power, unspoiled), pairs, strict=True):
            total += [np.bincount(bands, each.ravel(), BANDS) for each in map(np.multiply, *pair)]
    # The estimate may be too harsh, so the filter must suit one unspoiled picture in ten too.
    cross, power = (each + unspoiled / 10 for each in (cross, power))
    gains = np.clip(cross / np.maximum(power, 1e-3), 0, MOST_SHARPENING)
    # The root keeps each band's usual power. The least error would smooth small subjects away.
    gains = np.maximum(gains, np.sqrt(gains))
    tone = brightness.astype(np.float32), contrast.astype(np.float32)
    return Restoration(*tone, gains.astype(np.float32), shading)


def broad_tone(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Each colour's mean, and its deviation over areas so large that noise averages out."""
    small = np.array(
        [cv2.resize(p.astype(np.float32), (14, 14), interpolation=cv2.INTER_AREA) for p in pictures]
    )
    return np.array([small.mean(axis=(0, 1, 2)), small.std(axis=(1, 2)).mean(axis=0)])


def _spectra(picture: np.ndarray, tone: np.ndarray) -> list[np.ndarray]:
    """Packed as OpenCV does. Its cosine transform needs no margin, but is five times slower."""
    height, width = picture.shape[:2]
    picture = cv2.copyMakeBorder(picture, *_margins(height), *_margins(width), cv2.BORDER_REFLECT)
    values = picture.astype(np.float32)
    planes = [cv2.transform(values, row[None]) for row in _OPPONENT @ tone]  # a split is slower
    return [cv2.dft(plane, plane) for plane in planes]


def _padded(side: int) -> int:
    """A short side is mirrored whole, which leaves no seam at all."""
    return 2 * (side if side <= 4 * MARGIN else cv2.getOptimalDFTSize((side + 1) // 2 + MARGIN))


def _margins(side: int) -> tuple[int, int]:
    spare = _padded(side) - side
    return spare // 2, spare - spare // 2


@functools.lru_cache(2)
def _gain_maps(restoration: Restoration, height: int, width: int) -> list[np.ndarray]:
    return [gains[_bands(height, width)] for gains in restoration.gains]


@functools.lru_cache(4)
def _bands(height: int, width: int) -> np.ndarray:
    """Of each entry in a picture's spectra. They are narrower where spectra change fastest."""
    rows, columns = (np.arange(_padded(side)) for side in (height, width))
    # A real and an imaginary part lie side by side, but in the outer columns one above the other.
    down = np.tile(np.minimum(rows, len(rows) - rows)[:, None], len(columns))
    down[:, [0, -1]] = (rows[:, None] + 1) // 2
    shares = []
    for cycles, side in ((down, height), ((columns + 1) // 2, width)):
        even = side + side % 2  # stored gains are known only at whole half cycles of this
        # Rounded down, so that the longest wave, which holds a slope of light, is the first.
        shares.append(np.minimum(2 * even * cycles // _padded(side), even - 1) / even)
    return np.asarray(BANDS * np.sqrt(np.hypot(*shares) / np.sqrt(2))).astype(np.uint8)
