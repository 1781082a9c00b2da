"""Looks for what best answers spoiled pictures as home's were, a few passes at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

import numpy as np

from ..restoring.restoration import Restoration, fit_restoration
from .home import Memory
from .network import Network
from .remedy import Learned, Remedy

STEPS, ROUNDS = 48, 4  # between checks, and the most checks


class Search(ABC):
    """Keeps the best remedy so far in `learned`, which may answer frames meanwhile."""

    def __init__(self, network: Network, memories: Sequence[Memory], learned: Learned) -> None:
        assert learned.chain
        self._network, self._learned, self._chain = network, learned, learned.chain
        self._good = [each.picture for each in memories]
        self._random = np.random.default_rng(0)
        self._least_loss = np.inf  # the share of the outputs' variance that a remedy must beat

    @abstractmethod
    def run(self) -> Generator[int, None, bool]:
        """Yields the passes that it has just spent. False if the live frames belie the chain."""

    def _spoil(self, picture: np.ndarray) -> np.ndarray:
        return self._chain.varied(self._random).apply(picture, self._random)

    def _fit_restoration(
        self, good: Sequence[np.ndarray], spoiled: Sequence[np.ndarray]
    ) -> Generator[int, None, Restoration]:
        restoration = yield from fit_restoration(good, spoiled, self._chain)
        return (yield from restoration.with_backdrop(self._good))

    def _shuffled(self, count: int, steps: int) -> np.ndarray:
        """For each step, which of `count` pictures it takes."""
        return np.resize(self._random.permutation(count), steps)

    def _keep_if_best(self, remedy: Remedy, loss: float, agreement: float) -> None:
        if loss < self._least_loss:
            self._learned.remedy, self._learned.agreements[0] = remedy, agreement
            self._least_loss = loss
