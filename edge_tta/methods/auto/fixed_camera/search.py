"""Looks for what best answers spoiled pictures as home's were, a few passes at a time."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import numpy as np

from ..pictures.restoration import Restoration, fit_restoration
from ..pictures.signature import layout_of, recognise
from .check import Check, Grade
from .home import Memory
from .network import Network
from .rehearsal import ClassifierLoss, Rehearsal
from .remedy import Learned, Remedy

HELD_OUT = 4  # one picture in so many of each class is never trained on
STEPS, ROUNDS = 48, 4  # between checks, and the most checks
WORTHWHILE = 0.03  # the gain in agreement that a remedy, or a further round, must bring
NEARER = 0.7  # the share of the scores' error that a restoration may leave, with one class at home


class Search:
    """Keeps the best remedy so far in `learned`, which may answer frames meanwhile."""

    def __init__(
        self,
        network: Network,
        memories: Sequence[Memory],
        learned: Learned,
        live: Sequence[np.ndarray],
    ) -> None:
        assert learned.chain
        self._network, self._learned, self._chain = network, learned, learned.chain
        self._memories, self._live = sorted(memories, key=lambda each: each.answer), list(live)
        self._random = np.random.default_rng(0)

    def run(self) -> Generator[int, None, None]:
        """Yields the passes that it has just spent."""
        network, memories = self._network, self._memories
        trials = [self._spoil(each) for each in memories]
        restoration = fit_restoration([each.picture for each in memories[::2]], trials[::2])
        held_out = np.arange(len(memories)) % HELD_OUT == 1
        # Live frames that show what a home picture does test a remedy on real pixels.
        known = np.array([*map(layout_of, trials)]), np.array([each.answer for each in memories])
        matches = ((picture, recognise(picture, *known)) for picture in self._live)
        recognised = [(picture, memories[at]) for picture, at in matches if at is not None]
        trials += [picture for picture, _ in recognised]
        targets = np.array([m.outputs.scores for m in (*memories, *(m for _, m in recognised))])
        # What is never trained on weighs as much as all that is.
        weights = np.where([*held_out, *[True] * len(recognised)], HELD_OUT - 1, 1)
        frozen = yield from self._scores(trials, None)
        check = Check(targets, weights, frozen)
        if not self._learned.remedy:  # or this carries on from a saved state
            self._learned.agreements[:] = check.frozen_agreement
        if len(check.classes) > 1 and self._is_good_enough():
            return
        trials = [restoration.apply(picture) for picture in trials]
        restored = yield from self._scores(trials, None)
        if len(check.classes) == 1:
            # To answer with that class always would score perfectly, so nothing is fitted to the
            # scores. The restoration knows no classes, and stands if it brings them all nearer.
            nearer = np.abs(restored - targets).mean() < NEARER * np.abs(frozen - targets).mean()
            if nearer and (agreement := check.agreement(restored)) >= check.frozen_agreement:
                nothing = np.zeros(network.classes, np.float32)
                self._learned.remedy = Remedy(restoration, network.frozen, nothing)
                self._learned.agreements[0] = agreement
            return
        self._consider(check, restoration, network.frozen, restored)
        if self._is_good_enough():
            return

        training = [each for each, held in zip(memories, held_out, strict=True) if not held]
        moments = []
        for memory in training[::HELD_OUT]:
            network.scores(memory.picture)
            moments.append(network.moments())
            yield 1
        loss = ClassifierLoss([each.outputs for each in memories])
        rehearsal = Rehearsal(network, np.mean(moments, axis=0), loss.gradient)
        reached = 0.0
        for _ in range(ROUNDS):
            for at in np.resize(self._random.permutation(len(training)), STEPS):
                rehearsal.step(restoration.apply(self._spoil(training[at])), training[at].outputs)
                yield 2
            affine = rehearsal.affine
            grade = self._consider(
                check, restoration, affine, (yield from self._scores(trials, affine))
            )
            if self._is_good_enough() or grade.agreement < reached + WORTHWHILE:
                return
            reached = grade.agreement

    def _spoil(self, memory: Memory) -> np.ndarray:
        return self._chain.varied(self._random).apply(memory.picture, self._random)

    def _scores(
        self, pictures: Sequence[np.ndarray], affine: np.ndarray | None
    ) -> Generator[int, None, np.ndarray]:
        rows = []
        for picture in pictures:
            rows.append(self._network.scores(picture, affine))
            yield 1
        return np.array(rows)

    def _consider(
        self, check: Check, restoration: Restoration, affine: np.ndarray, scores: np.ndarray
    ) -> Grade:
        grade, learned = check.grade(scores), self._learned
        least = max(learned.agreements[0], check.frozen_agreement + WORTHWHILE)
        if grade.harmless and grade.agreement > least:
            learned.remedy = Remedy(restoration, affine, grade.offset)
            learned.agreements[0] = grade.agreement
        return grade

    def _is_good_enough(self) -> bool:
        return bool(self._learned.agreements[0] > 1 - WORTHWHILE)
