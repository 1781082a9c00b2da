"""What answers a camera under one shift."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...parts import FEW_CLASSES, MIDDLING, Saved, checked, moving_rate
from ..pictures.imaging import Chain
from ..pictures.signature import SIGNATURE_SHAPE, TILES
from ..restoring.restoration import CELLS, Restoration
from .home import Home
from .network import Network

HELD_OUT = 4  # one picture in so many of each class is never trained on
FILLING = 0.5  # the share from which a class may be filling the stream
NARROW = 0.5  # of home's usual lead; a class that is beaten by less may well be the true one
DOUBTED = -1.5  # the logit above which a label is only narrowly denied
WORTHWHILE = 0.03  # the least change of an agreement or a loss that counts


@dataclass(frozen=True, eq=False)
class Remedy:
    restoration: Restoration
    affine: np.ndarray
    offset: np.ndarray


class Answer(NamedTuple):
    scores: np.ndarray
    adapted: bool  # or they are the frozen model's
    top: int  # the remedy's own class
    behind: np.ndarray  # each class's gap to that one, in narrow leads
    recognised: bool  # home has a picture of that class that is just like it
    blown_out: np.ndarray


class Learned(Saved):
    """The last shift's estimate and remedy. They outlast it, so the next night has them at once."""

    name = "remedy"
    saved = (
        *("expected", "classes", "agreements", "settled", "refuted"),
        *("shares", "recognised", "answered", "blown_out"),
    )
    growing = ("expected",)
    survives_change = True

    def __init__(self, network: Network, home: Home) -> None:
        self._network, self._home = network, home
        self.clear()

    def clear(self) -> None:
        self.chain: Chain | None = None
        self.remedy: Remedy | None = None  # None while nothing beats the frozen model
        self.expected = np.zeros((0, *SIGNATURE_SHAPE), np.float32)  # of home, after the chain
        self.classes = np.zeros(self._network.classes, np.int64)  # home's pictures of each, then
        # Of whichever model answers, and of the frozen one. Negative until they are measured.
        self.agreements = np.full(2, -1.0)
        self.settled = False  # the search has ended
        self.await_shift()

    def await_shift(self) -> None:
        self.refuted = False  # no chain has been found to explain this spell
        self.shares = np.full(self._network.classes, FILLING)  # any class may fill the stream
        self.recognised = np.zeros(self._network.classes)  # the part of those that home confirmed
        self.answered = 0
        self.blown_out = np.ones((CELLS, CELLS), np.float32)  # in every frame so far, as a lamp is

    @property
    def by_classes(self) -> bool:
        """Whether the check counts classes. It can't where nearly all of home shows one."""
        return bool(self.classes.sum() - self.classes.max() >= HELD_OUT)

    def answer(self, picture: np.ndarray) -> Answer:
        network, remedy = self._network, self.remedy
        assert remedy
        blown_out = remedy.restoration.blown_out(picture)
        # A subject in a torch's beam, or near in a haze, is better left as it is.
        if (blown_out > self.blown_out).mean() > 1 / TILES**2:
            return self._answer_of(network.scores(picture), False, blown_out)
        scores = network.scores(restored := remedy.restoration.apply(picture), remedy.affine)
        if network.has_labels:
            scores = self._with_doubted_labels(scores, picture, restored)
        if not network.has_softmax:
            return self._answer_of(scores, True, blown_out)
        answer = self._answer_of(scores + remedy.offset, True, blown_out)
        if (known := self._home.recognised_class(restored)) == answer.top:
            return answer._replace(recognised=True)
        if (protected := self._protected(answer, known)).any():
            frozen = network.scores(picture)
            if protected[frozen.argmax()]:
                return answer._replace(scores=frozen, adapted=False)
        return answer

    def _answer_of(self, scores: np.ndarray, adapted: bool, blown_out: np.ndarray) -> Answer:
        behind = np.zeros(self._network.classes)
        if self._network.has_softmax:
            behind = (scores.max() - scores) / (NARROW * self._home.usual_lead + 1e-12)
        return Answer(scores, adapted, self._network.top_class(scores), behind, False, blown_out)

    def _with_doubted_labels(
        self, scores: np.ndarray, picture: np.ndarray, restored: np.ndarray
    ) -> np.ndarray:
        """Restoring smooths away faint signs of a subject that home has not seen. So where the
        remedy narrowly denies a label, the frozen model may raise any that is not clearly denied.
        Raising only the denied ones would lift them over those that the remedy accepts.
        """
        possible = scores > DOUBTED
        if (scores[possible] >= 0).all() or self._home.recognised_class(restored) is not None:
            return scores
        return np.where(possible, np.fmax(scores, self._network.scores(picture)), scores)

    def _protected(self, answer: Answer, known: int | None) -> np.ndarray:
        """The frozen model's classes that `answer` may not overrule, in a frame that looks `known`.

        A shift often collapses the frozen model onto one class, which it then never misses. While
        that class fills the stream, a remedy's errors look just like visitors, unless home usually
        knows the class's frames, and not this one. A remedy that misses most of a class hides
        that it fills the stream, but seldom beats it clearly. So a narrow loss counts towards a
        class's share, and the greater that share is, the more clearly the class must be beaten.
        """
        classes, top = np.arange(len(self.shares)), answer.top
        strange = (self.recognised > self.shares / 2) & (classes != known)
        narrowly = answer.behind * (1 - self.shares) ** 2 < self.shares**2
        protected = ((narrowly | (self.shares >= FILLING)) & ~strange) | (classes == known)
        # No check covers a class that home lacks. Of many classes, most such answers are noise.
        lacking = (self.classes == 0) & (len(classes) <= FEW_CLASSES)
        protected |= lacking & strange[top]
        # It may miss such a class so often that the shares never show it.
        if self.by_classes:
            protected |= lacking & (self.recognised.sum() < FILLING)
        elif self.agreements[0] <= 1 - WORTHWHILE:  # an exact remedy would suit any class
            protected |= ~strange
        return np.asarray(protected & (classes != top))

    def renew_backdrop(self) -> Generator[int, None, None]:
        """Home follows slow change between two spells, and the remedy lasts for many."""
        if (remedy := self.remedy) and remedy.restoration.backdrop:
            renewed = yield from remedy.restoration.with_backdrop(self._home.pictures)
            self.remedy = replace(remedy, restoration=renewed)

    def commit(self, answer: Answer) -> None:
        self.answered += 1
        self.blown_out *= answer.blown_out
        rate = moving_rate(self.answered + 3, 1, 1 / MIDDLING)  # the first shares last a few frames
        self.shares += rate * (1 - np.fmin(answer.behind, 1) - self.shares)
        self.recognised *= 1 - rate
        self.recognised[answer.top] += rate * answer.recognised

    def state(self) -> dict[str, np.ndarray]:
        arrays = super().state()
        if self.chain:
            arrays |= self.chain.arrays()
        if remedy := self.remedy:
            arrays |= remedy.restoration.arrays()
            arrays |= {"affine": remedy.affine, "offset": remedy.offset}
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.clear()
        super().restore(arrays)
        if "chain" not in arrays:
            return
        if not (self._home.ready and len(self.expected)):
            raise ValueError(f"{self.name}.chain has no home")
        self.chain = Chain.from_arrays(self.name, arrays)
        if "affine" in arrays:
            self.remedy = Remedy(
                Restoration.from_arrays(self.name, arrays, self._home.pictures, self.chain),
                checked(self.name, arrays, "affine", self._network.frozen.shape),
                checked(self.name, arrays, "offset", (self._network.classes,)),
            )
            self.settled &= "filter" in arrays  # a search may improve on a migrated one
