"""A filter that weighs each scale of detail by how strong it is round each pixel.

One gain for a whole band must choose between smoothing small subjects away and leaving noise on
large ones. Here, what stands out of the noise is kept or sharpened, and the rest is smoothed.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

GAINS_SHAPE = 3, 4, 10  # opponent colours, levels of a Laplacian pyramid, and knots of strength
MOST_SHARPENING = 2.0  # more would magnify whatever the estimate got wrong

Planes = Sequence[np.ndarray]  # one picture's opponent colours

# Each knot's share in the gain of each strength. Knots are even in the logarithm.
_SHARES = np.array(
    [
        np.interp(np.log2(np.arange(1, 257)), np.linspace(1, 8, len(knot)), knot)
        for knot in np.eye(GAINS_SHAPE[2])
    ],
    np.float32,
)


def filtered(planes: Planes, gains: np.ndarray) -> list[np.ndarray]:
    results = []
    for plane, tables in zip(planes, gains @ _SHARES, strict=True):
        details, result = _pyramid(plane)
        for detail, table in zip(details[::-1], tables[::-1], strict=True):
            result = _enlarged(result, detail)
            cv2.accumulateProduct(detail, cv2.LUT(_strength(detail), table), result)
        results.append(result)
    return results


def without_haloes(sharpened: np.ndarray, plane: np.ndarray, reach: int) -> np.ndarray:
    """Kept between the least and the most that `plane` has within `reach` pixels."""
    window = np.ones((2 * reach + 1,) * 2, np.uint8)
    return cv2.min(cv2.max(sharpened, cv2.erode(plane, window)), cv2.dilate(plane, window))


class GainsFit:
    """By least squares. The levels overlap, so each colour's gains are fitted together."""

    def __init__(self) -> None:
        colours, levels, knots = GAINS_SHAPE
        self._products = np.zeros((colours, levels * knots, levels * knots))
        self._wanted = np.zeros((colours, levels * knots))

    def add(self, given: Planes, wanted: Planes) -> None:
        for colour, (plane, target) in enumerate(zip(given, wanted, strict=True)):
            details, terms = _pyramid(plane)[0], []
            for level, detail in enumerate(details):
                strength = _strength(detail)
                terms += [_sample(detail * cv2.LUT(strength, k), details[:level]) for k in _SHARES]
            # What is broader than any level is the tone curve's to mend.
            error = target - plane
            errors = _sample(error, []) - _sample(_pyramid(error)[1], details)
            matrix = np.array(terms)
            self._products[colour] += matrix @ matrix.T
            self._wanted[colour] += matrix @ errors

    def solve(self) -> np.ndarray:
        products, diagonal = self._products.copy(), np.arange(self._wanted.shape[1])
        # A pull towards no change, which also settles the strengths that no picture had.
        products[:, diagonal, diagonal] += 0.01 * products[:, diagonal, diagonal] + 1
        changes = np.zeros_like(self._wanted)
        for at in np.tile(diagonal, 30):  # coordinate descent, within the bounds
            slopes = self._wanted[:, at] - (products[:, at] * changes).sum(axis=1)
            changes[:, at] += slopes / products[:, at, at]
            changes.clip(-1, MOST_SHARPENING - 1, changes)
        return (1 + changes).reshape(GAINS_SHAPE).astype(np.float32)


def _sample(plane: np.ndarray, finer: Sequence[np.ndarray]) -> np.ndarray:
    """About 10,000 of its pixels, once it is enlarged through the `finer` levels."""
    for level in finer[::-1]:
        plane = _enlarged(plane, level)
    step = int(plane.size**0.5 / 100) | 1  # odd, so that no place in a codec's blocks is missed
    return plane[::step, ::step].ravel()


def _pyramid(plane: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The details, finest first, and what is left."""
    details = []
    for _ in range(GAINS_SHAPE[1]):
        smaller = cv2.pyrDown(plane)
        details.append(cv2.subtract(plane, _enlarged(smaller, plane)))
        plane = smaller
    return details, plane


def _enlarged(plane: np.ndarray, like: np.ndarray) -> np.ndarray:
    return cv2.pyrUp(plane, dstsize=like.shape[::-1])


def _strength(detail: np.ndarray) -> np.ndarray:
    """Its mean size nearby, in halves of a grey level."""
    return cv2.blur(cv2.convertScaleAbs(detail, alpha=2), (3, 3))
