"""What answers a camera under one shift."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...parts import Saved, checked
from .home import Home
from .imaging import Chain
from .network import Network
from .restoration import BANDS, Restoration
from .signature import SIGNATURE_SHAPE

SHARE_RATE = 0.1  # of the running share of the answers that each class has
FILLING = 0.35, 0.65  # the shares between which a class gets its reserve


@dataclass(frozen=True, eq=False)
class Remedy:
    restoration: Restoration
    affine: np.ndarray
    offset: np.ndarray
    reserve: np.ndarray


class Learned(Saved):
    """The last shift's estimate and remedy. They outlast it, so the next night has them at once."""

    name = "remedy"
    saved = ("expected", "classes", "agreements", "settled", "refuted", "shares")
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
        self.refuted = False  # a review has found that the chain does not explain this spell
        self.shares = np.ones(self._network.classes)  # any class may be filling the stream

    def answer(self, picture: np.ndarray) -> tuple[np.ndarray, int]:
        """The scores, and the top class that they would have without the reserve.

        A shift often collapses the frozen model onto one class, which it then never misses. The
        reserve matches that where it counts, and leaves the other classes their gain elsewhere.
        """
        remedy = self.remedy
        assert remedy
        scores = self._network.scores(remedy.restoration.apply(picture), remedy.affine)
        if not self._network.has_softmax:
            return scores, 0
        scores = scores + remedy.offset
        reserve = remedy.reserve * np.interp(self.shares, FILLING, (0, 1))
        return (scores + reserve).astype(np.float32), int(scores.argmax())

    def commit(self, top: int) -> None:
        self.shares *= 1 - SHARE_RATE
        self.shares[top] += SHARE_RATE

    def state(self) -> dict[str, np.ndarray]:
        arrays = super().state()
        if self.chain:
            arrays["chain"] = self.chain.as_array()
        if remedy := self.remedy:
            arrays |= vars(remedy.restoration)
            arrays |= {"affine": remedy.affine, "offset": remedy.offset, "reserve": remedy.reserve}
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.clear()
        super().restore(arrays)
        if "chain" not in arrays:
            return
        if not (self._home.ready and len(self.expected)):
            raise ValueError(f"{self.name}.chain has no home")

        def take(name: str, *shape: int) -> np.ndarray:
            return checked(self.name, arrays, name, shape)

        self.chain = Chain.from_array(checked(self.name, arrays, "chain", (None,), np.float64))
        if "affine" in arrays:
            self.remedy = Remedy(
                Restoration(take("brightness", 3), take("contrast", 3), take("gains", 3, BANDS)),
                take("affine", self._network.frozen.size),
                take("offset", self._network.classes),
                take("reserve", self._network.classes),
            )
