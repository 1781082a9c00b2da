"""Trains the affine to give home's outputs again, on home's pictures after they were spoiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .network import Network, Outputs

RATE = 6e-3
DEPTH = 0.75  # the share of the sites that learn; later ones would learn the pictures by heart
AVERAGE = 1 / 8  # the rate of the running means of the parameters and of the scores' error

Gradient = Callable[[Outputs, Outputs], Outputs]
"""Of a loss with respect to the outputs, given those and their targets."""


class ClassifierLoss:
    """Squared errors count against what tells home's pictures apart, not what they all share."""

    def __init__(self, targets: Sequence[Outputs]) -> None:
        self._usual_error, self._steps = np.zeros_like(targets[0].scores), 0
        self._variances = (
            np.var([each.scores for each in targets], axis=0).sum() + 1e-12,
            np.var([each.feature for each in targets], axis=0).sum() + 1e-12,
        )

    def gradient(self, outputs: Outputs, target: Outputs) -> Outputs:
        error = outputs.scores - target.scores
        # An error that all pictures share is left to the check's offset, which removes it exactly.
        shared = self._usual_error if self._steps else error
        if np.isfinite(error).all():
            self._steps += 1
            self._usual_error = shared + max(AVERAGE, 1 / self._steps) * (error - shared)
        errors = error - shared, outputs.feature - target.feature
        return Outputs(*map(np.divide, errors, self._variances))


class Rehearsal:
    """Adam on each channel's log gain, and on its shift in units of its deviation at home."""

    def __init__(
        self, network: Network, moments: np.ndarray, gradient: Gradient, depth: float = DEPTH
    ) -> None:
        self._network, self._gradient = network, gradient
        self._mean, square = moments
        self._scale, self._shift = (
            network.frozen[at] for at in (network.scale_at, network.shift_at)
        )
        self._unit = np.abs(self._scale) * np.sqrt(np.maximum(square - self._mean**2, 0))
        self._learning = sum(
            s.channels for s in network.sites[: max(round(depth * len(network.sites)), 1)]
        )
        self._values, self._average, self._first, self._second = np.zeros((4, 2, len(self._mean)))
        self._steps = 0

    @property
    def affine(self) -> np.ndarray:
        return self._fold(self._average)

    def step(self, picture: np.ndarray, target: Outputs) -> None:
        network = self._network
        affine = self._fold(self._values)
        gradient = network.backward(self._gradient(network.forward(picture, affine), target))
        if not np.isfinite(gradient).all():
            return
        by_scale, by_shift = gradient[network.scale_at], gradient[network.shift_at]
        by_gain = affine[network.scale_at] * (by_scale - self._mean * by_shift)
        gradient = np.array([by_gain, self._unit * by_shift])
        gradient[:, self._learning :] = 0
        self._steps += 1
        network.counters.updates += 1
        self._first += 0.1 * (gradient - self._first)
        self._second += max(0.01, 1 / self._steps) * (gradient**2 - self._second)
        self._values -= RATE * self._first / (np.sqrt(self._second) + 1e-12)
        self._average += AVERAGE * (self._values - self._average)

    def _fold(self, values: np.ndarray) -> np.ndarray:
        scale = self._scale * np.exp(values[0])
        affine = np.empty_like(self._network.frozen)
        affine[self._network.scale_at] = scale
        affine[self._network.shift_at] = (
            self._shift + (self._scale - scale) * self._mean + self._unit * values[1]
        )
        return affine
