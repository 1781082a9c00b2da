"""How a camera turns light into levels, which changes with its mode, its settings or its sensor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from .shading import MOST_UNDONE, SMOOTH_TERMS, Background, Shading, fit_shading, robust_weights

LUMA = np.array([0.114, 0.587, 0.299])
STEEPEST = 5.0  # gamma, or its inverse
CLEAR = 0.8  # the ratio from which a change of gamma, of saturation or of error counts
_LEVELS = np.arange(256, dtype=np.float32) / 255


@dataclass(frozen=True, eq=False)
class Response:
    """Colours fade towards their grey, and then pass through a gamma curve."""

    gamma: float
    saturation: float
    weights: np.ndarray  # of each colour in that grey; a night mode sees mostly red
    level: float  # the scene's mean before it, from 0 to 1

    @property
    def curved(self) -> bool:
        return min(self.gamma, 1 / self.gamma) <= CLEAR

    @property
    def slope(self) -> float:
        return float(self.gamma * self.level ** (self.gamma - 1))

    def apply(self, picture: np.ndarray) -> np.ndarray:
        return cv2.LUT(faded(picture, self.saturation, self.weights), 255 * _LEVELS**self.gamma)

    def undo(self, picture: np.ndarray) -> np.ndarray:
        """What it has all but erased stays faint. Colours that it should have erased are left."""
        saturation = min(1 / (self.saturation or 1), MOST_UNDONE)
        return faded(cv2.LUT(picture, self._inverse_curve), saturation, self.weights)

    @cached_property
    def _inverse_curve(self) -> np.ndarray:
        steps = np.diff(255 * _LEVELS ** (1 / self.gamma), append=255).clip(max=MOST_UNDONE)
        return np.asarray(np.rint(255 - steps[::-1].cumsum()[::-1]), np.uint8)


def faded(picture: np.ndarray, saturation: float, weights: np.ndarray) -> np.ndarray:
    return cv2.transform(picture, saturation * np.eye(3) + (1 - saturation) * weights)


def fit_response(
    good: Background, live: Background, shading: Shading | None, grey: bool
) -> tuple[Response | None, Shading | None]:
    """With the shading that follows it. None where `shading`, a gain and haze do about as well.

    A flat scene can't tell a shallow curve from haze. Haze is the likelier, unless the live
    pictures have turned `grey`, which shows that the camera has changed its mode.
    """
    response = _fitted(good, live, grey)
    slight = not response.curved and response.saturation > CLEAR
    if slight or response.gamma <= 1 / STEEPEST:
        return None, shading
    made = good._replace(colours=response.apply(np.rint(good.colours).astype(np.uint8)))
    its_shading = fit_shading(made, live)
    if grey or _error(made, its_shading, live) < CLEAR * _error(good, shading, live):
        return response, its_shading
    return None, shading


def _fitted(good: Background, live: Background, grey: bool) -> Response:
    """By Gauss and Newton's method, along with each colour's gain and a smooth light."""
    before, after = good.colours.astype(float) / 255, live.colours.ravel()
    terms = np.vstack([np.tile(np.eye(3), len(good.steadiness)), SMOOTH_TERMS.repeat(3, axis=1)])

    def logarithms(gamma: float, saturation: float, blue: float, red: float) -> np.ndarray:
        mixed = faded(before, saturation, np.array([blue, 1 - blue - red, red]))
        return np.asarray(gamma * np.log(np.maximum(mixed.ravel(), _LEVELS[1] / 2)))

    gains = (live.colours.mean(axis=(0, 1)) + 0.1) / (before.mean(axis=(0, 1)) + 1e-3)
    values = neutral = np.array([1, not grey, *LUMA[::2], *np.log(gains), *[0] * len(SMOOTH_TERMS)])
    unclipped = np.maximum(good.colours.ravel(), after) < 250
    weights = prior = good.steadiness.repeat(3) * unclipped
    # A drab scene says little of colours, so each value is drawn towards its neutral one.
    pull = 20 * good.steadiness.mean()
    for _ in range(10):
        own = logarithms(*values[:4])
        made = np.exp(own + values[4:] @ terms)
        by_own = [(logarithms(*values[:4] + step) - own) / 1e-3 for step in 1e-3 * np.eye(4)]
        weighted = (slopes := made * np.vstack([by_own, terms])) * weights
        normal = weighted @ slopes.T + pull * np.eye(len(values))
        step = np.linalg.solve(normal, weighted @ (after - made) + pull * (neutral - values))
        values, weights = values + step.clip(-0.5, 0.5), robust_weights(prior, np.abs(after - made))
        values[:4] = values[:4].clip((1 / STEEPEST, 0, 0, 0), (STEEPEST, not grey, 1, 1))
    gamma, saturation, blue, red = values[:4].tolist()
    weights = np.array([blue, max(1 - blue - red, 0), red])
    return Response(gamma, saturation, weights / weights.sum(), max(before.mean().item(), 1 / 255))


def _error(good: Background, shading: Shading | None, live: Background) -> float:
    """What is left once each colour has its best gain, and whatever light haze may add."""
    made = shading.apply(good.colours) if shading else good.colours
    before, after = (each.reshape(-1, 3).astype(float) for each in (made, live.colours))
    weights = np.tile(good.steadiness, (3, 1))
    for _ in range(10):
        products = before, after, before**2, before * after
        x, y, xx, xy = (np.average(each, 0, weights.T) for each in products)
        lift = np.maximum(y - x * (xy - x * y) / (xx - x**2 + 1e-6), 0)
        errors = np.abs((lift + before * (xy - lift * x) / (xx + 1e-6)).clip(0, 255) - after)
        weights = robust_weights(good.steadiness, errors.T)
    return float(np.median(errors)) + 0.25  # rounding leaves that much
