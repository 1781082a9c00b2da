"""The search for a remedy, for a model without a softmax. Its task's objective is the check."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import cv2
import numpy as np

from edge_tta.tasks import TASKS
from edge_tta.tasks.objective import Objective

from ..pictures.restoration import Restoration, fit_restoration
from .home import Memory
from .network import Network, Outputs
from .rehearsal import Rehearsal
from .remedy import Learned, Remedy
from .search import HELD_OUT, ROUNDS, STEPS, WORTHWHILE

DEPTH = 0.25  # of the sites; later ones would learn to find only what home holds
STRANGERS = 4  # patches on each picture


class OutputSearch:
    """Such outputs are too large to keep, so the frozen model gives each target again."""

    _objective: Objective

    def __init__(self, network: Network, memories: Sequence[Memory], learned: Learned) -> None:
        assert learned.chain
        self._network, self._learned, self._chain = network, learned, learned.chain
        self._random = np.random.default_rng(0)
        pictures = [each.picture for each in memories]
        self._pictures = pictures
        self._held_out = [*map(self._with_strangers, pictures[1::HELD_OUT])]
        self._training = [each for at, each in enumerate(pictures) if at % HELD_OUT != 1]
        self._feature_weight, self._least_loss = 0.0, np.inf

    def run(self) -> Generator[int, None, bool]:
        """As `Search.run`, but there is no pooled feature to test the chain by."""
        network, learned = self._network, self._learned
        moments = yield from self._measure_home()
        trials, fitting = [*map(self._spoil, self._held_out)], self._training[::HELD_OUT]
        restoration = fit_restoration(fitting, [*map(self._spoil, fitting)], self._chain.shading)
        restored = [*map(restoration.apply, trials)]
        yield len(trials)
        frozen, loss = yield from self._losses(None, trials, restored)
        learned.agreements[1] = _agreement(frozen)
        if learned.remedy:  # this carries on from a saved state
            self._least_loss = 1 - learned.agreements[0]
        else:
            self._least_loss, learned.agreements[0] = frozen, _agreement(frozen)
        if frozen < WORTHWHILE:
            return True
        # Until it is rehearsed, a sharpened blur loses more boxes than it finds.
        if not (self._chain.disc or self._chain.softness):
            self._consider(restoration, network.frozen, loss)

        rehearsal = Rehearsal(network, moments, self._gradient, DEPTH)
        for steps in np.minimum(
            STEPS // 3 << np.arange(ROUNDS + 1), STEPS
        ):  # early gains are large
            if self._least_loss < WORTHWHILE:
                return True
            for at in np.resize(self._random.permutation(len(self._training)), steps):
                target = network.forward(good := self._with_strangers(self._training[at]))
                yield 1
                picture = restoration.apply(self._spoil(good))
                yield 2
                rehearsal.step(picture, target)
                yield 3
            before, affine = loss, rehearsal.affine
            (loss,) = yield from self._losses(affine, restored)
            # Unlike a restoration, this was fitted to the loss, so a small gain proves nothing.
            if not loss < before - WORTHWHILE:
                return True
            self._consider(restoration, affine, loss)
        return True

    def _measure_home(self) -> Generator[int, None, np.ndarray]:
        network, moments, examples = self._network, [], []
        for picture in self._training[:: 2 * HELD_OUT - 1]:
            examples.append(network.forward(self._with_strangers(picture)))
            moments.append(network.moments())
            yield 1
        manifest = network.source.manifest
        self._objective = TASKS[manifest.task].objective(manifest, [e.scores for e in examples])
        if network.features:
            self._feature_weight = 1 / (np.var([e.feature for e in examples], axis=0).sum() + 1e-12)
        return np.asarray(np.mean(moments, axis=0))

    def _with_strangers(self, picture: np.ndarray) -> np.ndarray:
        """Ovals cut from home, at other sizes and in other colours, stand for what it has not seen.

        Rehearsed on an empty scene alone, a detector learns that nothing is ever there.
        """
        random, picture, size = self._random, picture.copy(), np.array(picture.shape[:2])
        for _ in range(STRANGERS):
            sides = np.ceil(size * random.uniform(0.15, 0.7, 2)).astype(int)
            cut = np.ceil(sides * random.uniform(0.3, 1)).astype(int)
            (y, x), (top, left) = (random.integers(size - each + 1) for each in (cut, sides))
            patch = self._pictures[random.integers(len(self._pictures))][y:, x:][: cut[0], : cut[1]]
            height, width = sides.tolist()
            patch = cv2.flip(cv2.resize(patch, (width, height)), int(random.integers(-1, 2)))
            colours = np.eye(3)[random.permutation(3)] * random.uniform(0.6, 1.1, 3)
            patch = cv2.transform(patch, colours * random.uniform(0.2, 1.2))
            oval = np.zeros((height, width), np.uint8)
            cv2.ellipse(oval, ((width / 2, height / 2), (width, height), 0), (1,), -1)
            cv2.copyTo(patch, oval, picture[top : top + height, left : left + width])
        return picture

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
        if loss < self._least_loss:
            nothing = np.zeros(1, np.float32)
            self._learned.remedy = Remedy(restoration, affine, nothing)
            self._least_loss, self._learned.agreements[0] = loss, _agreement(loss)


def _agreement(loss: float) -> float:
    """The share of the outputs' variance that survives."""
    return 1 - loss if loss < 1 else 0.0
