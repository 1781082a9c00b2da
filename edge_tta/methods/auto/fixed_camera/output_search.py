"""The search for a remedy where home has no classes to tell apart. Outputs are the check."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import numpy as np

from edge_tta.tasks import TASKS
from edge_tta.tasks.objective import Objective

from ..restoring.restoration import Restoration
from .home import Memory
from .network import Network, Outputs
from .rehearsal import DEPTH, Rehearsal
from .remedy import HELD_OUT, WORTHWHILE, Learned, Remedy
from .search import ROUNDS, STEPS, Search
from .strangers import with_stranger

SHALLOW = 0.25  # of the sites; with no pooled feature, later ones learn to find only what home has
STRANGERS = 3  # the most on one picture


class OutputSearch(Search):
    """Its pictures are never the same twice, so the frozen model gives each target afresh."""

    _objective: Objective

    def __init__(self, network: Network, memories: Sequence[Memory], learned: Learned) -> None:
        super().__init__(network, memories, learned)
        self._held_out = [*self._with_strangers(self._good[1::HELD_OUT])]
        self._training = [each for at, each in enumerate(self._good) if at % HELD_OUT != 1]
        self._feature_weight = self._frozen_loss = 0.0

    def run(self) -> Generator[int, None, bool]:
        """Always true, since too few subjects are at home to test the chain by."""
        network, learned = self._network, self._learned
        moments = yield from self._measure_home()
        # Not varied: a change of exposure moves outputs, and would count against every remedy.
        trials = [self._chain.apply(picture, self._random) for picture in self._held_out]
        fitting = [*self._with_strangers(self._training[::HELD_OUT])]
        restoration = yield from self._fit_restoration(fitting, [*map(self._spoil, fitting)])
        restored = [*map(restoration.apply, trials)]
        yield len(trials)
        frozen, loss = yield from self._losses(None, trials, restored)
        self._frozen_loss, learned.agreements[1] = frozen, _agreement(frozen)
        if learned.remedy:  # this carries on from a saved state
            self._least_loss = 1 - learned.agreements[0]
        else:
            self._least_loss, learned.agreements[0] = frozen, _agreement(frozen)
        if frozen < WORTHWHILE:
            return True
        self._consider(restoration, network.frozen, loss)

        rehearsal = Rehearsal(
            network, moments, self._gradient, DEPTH if network.features else SHALLOW
        )
        rounds = np.minimum(STEPS // 3 << np.arange(ROUNDS + 1), STEPS)  # early gains are large
        for steps in rounds:
            if self._least_loss < WORTHWHILE:
                return True
            order = self._shuffled(len(self._training), steps)
            for good in self._with_strangers([self._training[at] for at in order]):
                target = network.forward(good)
                yield 1
                picture = restoration.apply(self._spoil(good))
                yield 2
                rehearsal.step(picture, target)
                yield 3
            before, affine = loss, rehearsal.affine
            # The whole way forgets how real subjects look, and only a classifier's are protected.
            if not network.has_softmax:
                affine = (affine + network.frozen) / 2
            (loss,) = yield from self._losses(affine, restored)
            self._consider(restoration, affine, loss)
            if steps > rounds[0] and not loss < before * (1 - WORTHWHILE):  # the first is too short
                return True
        return True

    def _measure_home(self) -> Generator[int, None, np.ndarray]:
        network, moments, examples = self._network, [], []
        for picture in self._held_out[: STRANGERS + 1]:
            examples.append(network.forward(picture))
            moments.append(network.moments())
            yield 1
        manifest = network.source.manifest
        self._objective = TASKS[manifest.task].objective(manifest, [e.scores for e in examples])
        if network.features:
            self._feature_weight = 1 / (np.var([e.feature for e in examples], axis=0).sum() + 1e-12)
        return np.asarray(np.mean(moments, axis=0))

    def _with_strangers(self, pictures: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Rehearsed on an empty scene alone, a model learns that nothing is ever there."""
        for at, picture in enumerate(pictures):
            for _ in range(at % (STRANGERS + 1)):
                picture = with_stranger(picture, self._random)
            yield picture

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
        no_offset = np.zeros(self._network.classes, np.float32)
        if loss < self._frozen_loss - WORTHWHILE:
            self._keep_if_best(Remedy(restoration, affine, no_offset), loss, _agreement(loss))


def _agreement(loss: float) -> float:
    """The share of the outputs' variance that survives."""
    return 1 - loss if loss < 1 else 0.0
