"""The search for a remedy, for a model without a softmax. Its task's objective is the check."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import numpy as np

from edge_tta.tasks import objective_of

from .home import Memory
from .network import Network, Outputs
from .rehearsal import Rehearsal
from .remedy import Learned, Remedy
from .restoration import Restoration, fit_restoration
from .search import HELD_OUT, ROUNDS, STEPS, WORTHWHILE


class OutputSearch:
    """Such outputs are too large to keep, so the frozen model gives each target again."""

    def __init__(self, network: Network, memories: Sequence[Memory], learned: Learned) -> None:
        assert learned.chain
        self._network, self._learned, self._chain = network, learned, learned.chain
        self._random = np.random.default_rng(0)
        self._objective = objective_of(network.source.manifest)
        pictures = [each.picture for each in memories]
        self._held_out = pictures[1::HELD_OUT]
        self._training = [each for at, each in enumerate(pictures) if at % HELD_OUT != 1]
        self._feature_weight = 0.0

    def run(self) -> Generator[int, None, None]:
        """Yields the passes that it has just spent."""
        network, learned = self._network, self._learned
        moments = yield from self._measure_home()
        trials, fitting = [*map(self._spoil, self._held_out)], self._training[::HELD_OUT]
        restoration = fit_restoration(fitting, [*map(self._spoil, fitting)])
        restored = [*map(restoration.apply, trials)]
        yield len(trials)
        frozen, loss = yield from self._losses(None, trials, restored)
        learned.agreements[1] = _agreement(frozen)
        if not learned.remedy:  # or this carries on from a saved state
            learned.agreements[0] = _agreement(frozen)
        if _agreement(frozen) > 1 - WORTHWHILE:
            return
        self._consider(restoration, network.frozen, loss)

        rehearsal = Rehearsal(network, moments, self._gradient)
        for steps in np.minimum(
            STEPS // 3 << np.arange(ROUNDS + 1), STEPS
        ):  # early gains are large
            if learned.agreements[0] > 1 - WORTHWHILE:
                return
            for at in np.resize(self._random.permutation(len(self._training)), steps):
                target = network.forward(self._training[at])
                picture = restoration.apply(self._spoil(self._training[at]))
                yield 2
                rehearsal.step(picture, target)
                yield 3
            before, affine = loss, rehearsal.affine
            (loss,) = yield from self._losses(affine, restored)
            self._consider(restoration, affine, loss)
            if not _agreement(loss) >= _agreement(before) + WORTHWHILE:
                return

    def _measure_home(self) -> Generator[int, None, np.ndarray]:
        moments, features = [], []
        for picture in self._training[::HELD_OUT]:
            outputs = self._network.forward(picture)
            self._objective.take_in(outputs.scores)
            moments.append(self._network.moments())
            features.append(outputs.feature)
            yield 1
        if self._network.features:
            self._feature_weight = 1 / (np.var(features, axis=0).sum() + 1e-12)
        return np.asarray(np.mean(moments, axis=0))

    def _spoil(self, picture: np.ndarray) -> np.ndarray:
        return self._chain.varied(self._random).apply(picture, self._random)

    def _gradient(self, outputs: Outputs, target: Outputs) -> Outputs:
        by_feature = 2 * self._feature_weight * (outputs.feature - target.feature)
        return Outputs(self._objective.gradient(outputs.scores, target.scores), by_feature)

    def _losses(
        self, affine: np.ndarray | None, *versions: Sequence[np.ndarray]
    ) -> Generator[int, None, list[float]]:
        """The mean over the pictures that are never trained on, for each version of them."""
        losses = []
        for good, *pictures in zip(self._held_out, *versions, strict=True):
            target = self._network.scores(good)
            yield 1
            for picture in pictures:
                losses.append(self._objective.loss(self._network.scores(picture, affine), target))
                yield 1
        return [float(each) for each in np.reshape(losses, (-1, len(versions))).mean(axis=0)]

    def _consider(self, restoration: Restoration, affine: np.ndarray, loss: float) -> None:
        best, frozen = self._learned.agreements
        if _agreement(loss) > max(best, frozen + WORTHWHILE):
            nothing = np.zeros(1, np.float32)
            self._learned.remedy = Remedy(restoration, affine, nothing, nothing)
            self._learned.agreements[0] = _agreement(loss)


def _agreement(loss: float) -> float:
    return 1 / (1 + loss) if np.isfinite(loss) else 0.0
