"""Light or haze that differs across the picture, as under a lamp or towards the horizon."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .signature import LIMIT, TILES, shrink

KNOTS = 4  # along each side; more would follow a subject that stands still


@dataclass(frozen=True, eq=False)
class Shading:
    """Each place keeps its own share of the scene, and `airlight` makes up the rest."""

    shares: np.ndarray  # at the knots
    airlight: float  # a grey level; 0 for a lamp or a shadow

    def apply(self, values: np.ndarray) -> np.ndarray:
        shares = _shares(self, *values.shape[:2])
        return np.asarray((values - np.float32(self.airlight)) * shares + self.airlight)

    def undo(self, values: np.ndarray) -> np.ndarray:
        shares = _shares(self, *values.shape[:2])
        return np.asarray((values - np.float32(self.airlight)) / shares + self.airlight)


def fit_shading(good: Sequence[np.ndarray], live: Sequence[np.ndarray]) -> Shading | None:
    """From the two backgrounds. None where one tone curve suits the whole picture as well."""
    side = 4 * TILES
    (before, unsteady), (after, _) = (_background(each, side) for each in (good, live))
    weights = 1 / (unsteady + np.median(unsteady) + 1)  # subjects cross the unsteady places
    units = np.eye(KNOTS**2).reshape(-1, KNOTS, KNOTS)
    knots = np.array([_spread(each, side, side).ravel() for each in units])
    best, least = None, _regress(np.vander(before / 255, KNOTS).T, after, weights)[1] / 2
    for airlight in np.linspace(0, 255, 6).tolist():
        shares, error = _regress(knots * (before - airlight), after - airlight, weights)
        low, high = np.quantile(shares @ knots, [0.1, 0.9])
        possible = high > 0 and (high < 1 or not airlight)  # haze only ever takes contrast away
        if possible and error < least and low < (1 - LIMIT) * high:
            best, least = Shading(np.float32(shares).reshape(KNOTS, KNOTS), airlight), error
    return best


def _background(pictures: Sequence[np.ndarray], side: int) -> tuple[np.ndarray, np.ndarray]:
    """Each place's usual grey level, and how far it strays."""
    greys = np.array([shrink(each, side).mean(axis=2).ravel() for each in pictures])
    usual = np.median(greys, axis=0)
    return usual, np.abs(greys - usual).mean(axis=0)


def _regress(terms: np.ndarray, values: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, float]:
    """The terms' factors and the median error. Outliers count for little."""
    weights = prior
    for _ in range(8):
        weighted = terms * weights
        factors = np.linalg.lstsq(weighted @ terms.T, weighted @ values, rcond=None)[0]
        errors = np.abs(factors @ terms - values)
        weights = prior / (errors**2 + np.median(errors) ** 2 + 1e-2)
    return factors, float(np.median(errors))


@functools.lru_cache(2)
def _shares(shading: Shading, height: int, width: int) -> np.ndarray:
    return np.dstack([np.maximum(_spread(shading.shares, height, width), 1 / 16)] * 3)


def _spread(knots: np.ndarray, height: int, width: int) -> np.ndarray:
    """The polynomial through the knots."""
    across, down = (
        np.vander(np.linspace(-1, 1, 2 * count + 1)[1::2], KNOTS)
        @ np.linalg.inv(np.vander(np.linspace(-1, 1, KNOTS)))
        for count in (width, height)
    )
    return np.asarray(down @ knots @ across.T, np.float32)
