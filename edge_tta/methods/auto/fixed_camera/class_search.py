"""The search for a remedy where home has several classes. Their recall is the check."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence

import numpy as np

from ..pictures.signature import layout_of, recognise
from ..restoring.restoration import Restoration
from .check import Check, is_borne_out
from .home import Memory
from .network import Network, Outputs
from .rehearsal import ClassifierLoss, Rehearsal
from .remedy import HELD_OUT, WORTHWHILE, Learned, Remedy
from .search import ROUNDS, STEPS, Search


class ClassSearch(Search):
    def __init__(
        self,
        network: Network,
        memories: Sequence[Memory],
        learned: Learned,
        live: Sequence[np.ndarray],
    ) -> None:
        super().__init__(network, memories, learned)
        self._memories, self._live = sorted(memories, key=lambda each: each.answer), list(live)
        self._held_out = np.arange(len(memories)) % HELD_OUT == 1

    def run(self) -> Generator[int, None, bool]:
        memories, learned = self._memories, self._learned
        trials = [self._spoil(each.picture) for each in memories]
        spoiled, live = (yield from self._outputs(trials)), (yield from self._outputs(self._live))

        # Live frames that show what a home picture does test a remedy on real pixels.
        known = np.array([*map(layout_of, trials)]), np.array([each.answer for each in memories])
        matches = enumerate(recognise(picture, *known) for picture in self._live)
        shown = {at: memories[match] for at, match in matches if match is not None}
        trials += [self._live[at] for at in shown]
        frozen = np.array([each.scores for each in (*spoiled, *(live[at] for at in shown))])
        targets = np.array([each.outputs.scores for each in (*memories, *shown.values())])
        # What is never trained on weighs as much as all that is.
        weights = np.where([*self._held_out, *[True] * len(shown)], HELD_OUT - 1, 1)
        check = Check(targets, weights, frozen)

        if not learned.remedy:
            learned.agreements[:] = check.frozen_agreement
        if check.frozen_agreement > 1 - WORTHWHILE:
            return True
        if not is_borne_out([each.outputs for each in memories], spoiled, live):
            return False
        if held := learned.remedy:  # this carries on from a saved state
            scores = yield from self._scores(map(held.restoration.apply, trials), held.affine)
            self._least_loss = np.fmin(check.loss(scores), np.inf)  # NaN would beat all
        good = [each.picture for each in memories[::2]]
        restoration = yield from self._fit_restoration(good, trials[: len(memories) : 2])
        restored = []
        for at, picture in enumerate(trials):
            trials[at] = restoration.apply(picture)
            restored.append(self._network.scores(trials[at]))
            yield 1
        loss = self._consider(check, restoration, self._network.frozen, np.array(restored))
        if loss > WORTHWHILE:
            yield from self._rehearse(check, restoration, trials, loss)
        return True

    def _rehearse(
        self, check: Check, restoration: Restoration, trials: Sequence[np.ndarray], loss: float
    ) -> Generator[int, None, None]:
        network, memories = self._network, self._memories
        training = [each for each, held in zip(memories, self._held_out, strict=True) if not held]
        moments = []
        for memory in training[::HELD_OUT]:
            network.scores(memory.picture)
            moments.append(network.moments())
            yield 1
        gradient = ClassifierLoss([each.outputs for each in memories]).gradient
        rehearsal = Rehearsal(network, np.mean(moments, axis=0), gradient)
        for _ in range(ROUNDS):
            for memory in (training[at] for at in self._shuffled(len(training), STEPS)):
                rehearsal.step(restoration.apply(self._spoil(memory.picture)), memory.outputs)
                yield 2
            before, affine = loss, rehearsal.affine
            scores = yield from self._scores(trials, affine)
            loss = self._consider(check, restoration, affine, scores)
            if not WORTHWHILE < loss < before - WORTHWHILE:
                return

    def _outputs(
        self, pictures: Iterable[np.ndarray], affine: np.ndarray | None = None
    ) -> Generator[int, None, list[Outputs]]:
        outputs = []
        for picture in pictures:
            outputs.append(self._network.forward(picture, affine))
            yield 1
        return outputs

    def _scores(
        self, pictures: Iterable[np.ndarray], affine: np.ndarray
    ) -> Generator[int, None, np.ndarray]:
        return np.array([each.scores for each in (yield from self._outputs(pictures, affine))])

    def _consider(
        self, check: Check, restoration: Restoration, affine: np.ndarray, scores: np.ndarray
    ) -> float:
        """Keeps the remedy if it beats the frozen model and errs least. Returns its loss."""
        grade, loss = check.grade(scores), check.loss(scores)
        # An overlay is a rough imitation, which the frozen model may find harder than the fault.
        needed = 0 if self._chain.overlay is None else (1 - check.frozen_agreement) / 2
        wins = grade.agreement > check.frozen_agreement + max(needed, WORTHWHILE)
        if grade.harmless and wins:
            self._keep_if_best(Remedy(restoration, affine, grade.offset), loss, grade.agreement)
        return loss
