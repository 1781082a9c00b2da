"""Light or haze that differs across the picture, as under a lamp or towards the horizon."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from .signature import TILES, shrink

KNOTS = 4  # along each side; more would follow a subject that stands still
MOST_GAIN = 32.0  # that any restoration gives
MOST_UNDONE = 4.0  # by which one part of a picture is magnified more than the rest
SIDE = 4 * TILES  # of a background


class Background(NamedTuple):
    """A small picture of what several have in common."""

    colours: np.ndarray
    steadiness: np.ndarray  # a weight for each place, low where subjects cross

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray]) -> Background:
        small = np.array([shrink(each, SIDE) for each in pictures])
        usual = np.median(small, axis=0)
        strays = np.abs(small - usual).mean(axis=(0, 3)).ravel()
        return cls(usual, 1 / (strays + np.median(strays) + 1))


@dataclass(frozen=True, eq=False)
class Shading:
    """Each place keeps its own share of the scene, and `airlight` makes up the rest."""

    knots: np.ndarray  # the shares' logarithms, with a polynomial between them
    airlight: float  # a grey level; 0 for a lamp or a shadow
    level: float  # the usual mean of a shaded picture

    @property
    def mean_share(self) -> float:
        return float(_shares(self.knots, TILES, TILES).mean())

    def apply(self, values: np.ndarray) -> np.ndarray:
        shares = _shares_of(self, *values.shape[:2])
        return np.asarray((values - np.float32(self.airlight)) * shares + self.airlight)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """The faintest parts stay faint, since they hold more of the codec than of the scene."""
        shares = _shares_to_undo(self, *values.shape[:2])
        # Haze sets a picture's mean, so a change of that is the exposure's, and isn't magnified.
        airlight = self.airlight * sum(cv2.mean(values)) / 3 / max(self.level, 1)
        return np.asarray((values - np.float32(airlight)) / shares + airlight)


def fit_shading(good: Background, live: Background) -> Shading | None:
    """None where one tone curve suits the whole picture as well."""
    before, after = (each.colours.mean(axis=2).ravel() for each in (good, live))
    weights, terms = good.steadiness, SMOOTH_TERMS
    airlights = np.array([0, *range(100, 256, 10)], float)[:, None]
    for _ in range(2):  # and then finely, since little of the scene shows through thick haze
        knots, errors = _fit_shares(terms, before - airlights, after - airlights, weights)
        low, high = np.quantile(knots @ terms, [0.1, 0.9], axis=1)
        errors[(airlights.ravel() > 0) & (high > 0)] = np.inf  # haze only ever takes contrast away
        airlight = airlights[best := errors.argmin()].item()
        if not airlight:
            break
        airlights = airlight + np.arange(-5, 6)[:, None]
    even = np.exp(high[best] - low[best]) < 1.2
    if even or 2 * errors[best] > _cubic_error(before, after, weights):
        return None
    made = airlight + np.exp(knots[best] @ terms) * (before - airlight)
    return Shading(
        knots[best].reshape(KNOTS, KNOTS).astype(np.float32),
        airlight,
        made.clip(0, 255).mean().item(),
    )


def _fit_shares(
    terms: np.ndarray, before: np.ndarray, after: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By Gauss and Newton's method, for each row: the knots, and the median error that is left."""
    knots, weights = np.zeros((len(before), len(terms))), prior
    for _ in range(10):
        made = np.exp(knots @ terms) * before
        slopes = terms * made[:, None]
        weighted = slopes * np.broadcast_to(weights, made.shape)[:, None]
        normal = weighted @ slopes.swapaxes(1, 2) + 1e-3 * np.eye(len(terms))
        knots += np.linalg.solve(normal, weighted @ (after - made)[..., None])[..., 0].clip(-1, 1)
        errors = np.abs(np.exp(knots @ terms) * before - after)
        weights = robust_weights(prior, errors)
    return knots, np.median(errors, axis=1)


def _cubic_error(before: np.ndarray, after: np.ndarray, prior: np.ndarray) -> float:
    powers, weights = np.vander(before / 255, 4), prior
    for _ in range(10):
        factors = np.linalg.lstsq(powers.T * weights @ powers, powers.T * weights @ after, None)[0]
        weights = robust_weights(prior, errors := np.abs(powers @ factors - after))
    return float(np.median(errors))


def robust_weights(prior: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Weights by which outliers count for little."""
    return np.asarray(prior / (errors**2 + np.median(errors, axis=-1, keepdims=True) ** 2 + 1e-2))


@functools.lru_cache(2)
def _shares_of(shading: Shading, height: int, width: int) -> np.ndarray:
    return np.dstack([_shares(shading.knots, height, width)] * 3)


@functools.lru_cache(2)
def _shares_to_undo(shading: Shading, height: int, width: int) -> np.ndarray:
    least = np.quantile(_shares(shading.knots, TILES, TILES), 0.9) / MOST_UNDONE
    return np.asarray(np.maximum(_shares_of(shading, height, width), least))


def _shares(knots: np.ndarray, height: int, width: int) -> np.ndarray:
    logarithms, most = _between_knots(height) @ knots @ _between_knots(width).T, np.log(MOST_GAIN)
    return np.asarray(np.exp(logarithms.clip(-most, most)), np.float32)


def _between_knots(pixels: int) -> np.ndarray:
    """Each knot's weight in each pixel, along one side."""
    centres, knots = np.linspace(-1, 1, 2 * pixels + 1)[1::2], np.linspace(-1, 1, KNOTS)
    return np.asarray(np.vander(centres, KNOTS) @ np.linalg.inv(np.vander(knots)))


SMOOTH_TERMS = np.kron(*[_between_knots(SIDE)] * 2).T  # each knot's weight in a background's places
