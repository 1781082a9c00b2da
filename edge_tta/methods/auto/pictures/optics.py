"""The blur of a lens or of a shaking mount, measured against good pictures of the scene."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

REACH = 11  # pixels to each side; a wider blur is measured on smaller pictures
RADII = np.geomspace(1.5, 14, 6)  # of a disc; a Gaussian of half that is about as wide


class Lens(NamedTuple):
    radius: float
    soft: bool

    @property
    def kernel(self) -> np.ndarray:
        return round_blur(0, self.radius / 2) if self.soft else round_blur(self.radius, 0)

    def widened(self, steps: float) -> Lens:
        """By that many steps of `RADII`."""
        return self._replace(radius=self.radius * (RADII[1] / RADII[0]) ** steps)


def round_blur_in(error: Callable[[np.ndarray], float]) -> Generator[int, None, Lens]:
    """The disc or Gaussian that leaves the least `error`, by a pattern search."""
    error_of, found = functools.cache(lambda lens: error(lens.kernel)), []
    for soft in (True, False):
        lens = min((Lens(radius, soft) for radius in RADII), key=error_of)
        yield 1
        for steps in (1 / 2, 1 / 4, 1 / 8):
            lens = min(lens, lens.widened(-steps), lens.widened(steps), key=error_of)
            yield 1
        found.append(lens)
    return min(found, key=error_of)


def blurs_in(
    scene: np.ndarray, live: Iterable[np.ndarray]
) -> Generator[int, None, list[np.ndarray]]:
    """For each picture, the kernel that blurs the empty scene into it."""
    kernels, at_zoom = [], functools.cache(lambda zoom: _detail(scene, zoom))
    for picture in live:
        for zoom in (1, 2, 4):
            kernel = _fit_kernel(at_zoom(zoom), _detail(picture, zoom))
            yield 2
            if kernel[1:-1, 1:-1].sum() > 0.98 or min(picture.shape[:2]) < 4 * zoom * REACH:
                break
        kernels.append(scaled(kernel, zoom))
    return kernels


def stacked(kernels: Sequence[np.ndarray]) -> np.ndarray:
    side = max(map(len, kernels))
    return np.array([np.pad(each, (side - len(each)) // 2) for each in kernels])


def scaled(kernel: np.ndarray, zoom: float) -> np.ndarray:
    """Round its centre of mass, since a camera that was nudged is not blurred by that."""
    top, left = np.rint((np.indices(kernel.shape) * kernel).sum(axis=(1, 2)) / kernel.sum())
    reach = round(zoom * np.abs(np.argwhere(kernel) - (top, left)).max()) + 1
    moved = np.array([[zoom, 0, reach - zoom * left], [0, zoom, reach - zoom * top]])
    kernel = cv2.warpAffine(kernel, moved, (2 * reach + 1,) * 2, flags=cv2.INTER_CUBIC).clip(0)
    return np.asarray(kernel / kernel.sum())


def deviation_of(kernels: np.ndarray) -> float:
    """How far they spread a point along either side, in pixels."""
    kernel = kernels.mean(axis=0)
    offsets = np.indices(kernel.shape) - np.floor_divide(kernel.shape, 2)[:, None, None]
    return float(np.sqrt((np.square(offsets).mean(axis=0) * kernel).sum()))


def round_blur(radius: float, deviation: float) -> np.ndarray:
    """A disc, softened by a Gaussian."""
    reach = int(radius + 4 * deviation) + 1
    offsets = np.arange(-reach, reach + 1, dtype=np.float32)
    disc = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
    kernel = cv2.GaussianBlur(disc, (0, 0), deviation) if deviation else disc
    return np.asarray(kernel / kernel.sum(), np.float32)


def _detail(picture: np.ndarray, zoom: int) -> np.ndarray:
    """Without the finest grain, which no two frames share, and without the light's slopes."""
    grey = cv2.cvtColor(picture.astype(np.float32), cv2.COLOR_BGR2GRAY)
    grey = cv2.resize(grey, None, fx=1 / zoom, fy=1 / zoom, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3))


def _fit_kernel(good: np.ndarray, live: np.ndarray) -> np.ndarray:
    """By least squares, in which no weight is negative, and a subject's pixels count for little."""
    side = 2 * REACH + 1
    count = min(6 * side**2, good.size)
    at = np.unravel_index(np.random.default_rng(0).choice(good.size, count, False), good.shape)
    windows = sliding_window_view(np.pad(good, REACH, "reflect"), (side, side))[at]
    kernel = np.zeros((side, side), np.float32)
    for _ in range(3):
        errors = cv2.blur(np.square(cv2.filter2D(good, -1, kernel) - live), (side, side))[at]
        weights = (np.abs(errors + np.quantile(errors, 0.1)) + 1e-6) ** -0.5
        terms = windows.reshape(-1, side**2) * weights[:, None]
        products, wanted = terms.T @ terms, terms.T @ (live[at] * weights)
        products[np.diag_indices(side**2)] += 0.03 * products.diagonal().mean() + 1e-6
        kernel = _descend(products, wanted, kernel, np.ones(kernel.shape, bool))
    # Noise leaves specks all round the kernel, which together would weigh as much as it does.
    smooth = cv2.GaussianBlur(kernel, (0, 0), 1)
    patches = cv2.connectedComponents((smooth >= smooth.max() / 10).view(np.uint8))[1]
    kernel = _descend(products, wanted, kernel, patches == patches.flat[smooth.argmax()])
    kernel[REACH, REACH] += not kernel.any()
    return np.asarray(kernel / kernel.sum())


def _descend(
    products: np.ndarray, wanted: np.ndarray, start: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """Projected gradient descent with Nesterov's momentum."""
    rate = 1 / np.abs(products).sum(axis=1).max()
    values = ahead = start.ravel()
    for step in range(60):
        stepped = np.maximum(ahead - rate * (products @ ahead - wanted), 0) * allowed.ravel()
        values, ahead = stepped, stepped + step / (step + 3) * (stepped - values)
    return values.reshape(start.shape)
