"""The pictures that a camera remembers from good conditions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_tta.formats.state import MAX_MEGABYTES

from ...parts import Saved, checked
from ..pictures.signature import (
    SIGNATURE_SHAPE,
    Gridded,
    distance,
    layout_of,
    recognise,
    textured_tiles,
    with_coding,
)
from .network import Network, Outputs

REMEMBERED = 32  # pictures, by default
FEWEST = 8  # pictures, for a verdict or a rehearsal
REFRESH = 50  # frames after which a picture is taken in, however usual it is
FURTHEST = 0.25  # that slow change may carry home from how it first looked


@dataclass(frozen=True, eq=False)
class Memory:
    picture: np.ndarray
    signature: np.ndarray  # with its coding
    outputs: Outputs  # the frozen model's

    @property
    def answer(self) -> int:
        return int(self.outputs.scores.argmax())

    @cached_property
    def layout(self) -> np.ndarray:
        return layout_of(self.picture)


class Home(Saved):
    """Keeps the classes even, and each class's pictures unlike each other. Oldest first.

    With a capacity of 0 it keeps blanks in their place: signatures still give a verdict.
    """

    name = "home"
    saved = ("given", "marked", "waited", "first_signatures", "gridded")
    growing = ("first_signatures",)
    survives_reset = True

    def __init__(self, network: Network, capacity: int) -> None:
        height, width = network.source.manifest.preprocessing.size
        fitting = (MAX_MEGABYTES << 20) // 2 // (3 * height * width)  # in a state
        self._network, self.has_pictures = network, capacity > 0
        self.capacity = min(capacity or REMEMBERED, max(fitting, FEWEST))
        self.clear(given=False)

    def clear(self, given: bool) -> None:
        self.given = given  # the user vouches for its pictures
        self.marked = False  # and for the frames that follow, until it is full
        self.memories: list[Memory] = []
        self.first_signatures = np.zeros((0, *SIGNATURE_SHAPE), np.float32)
        self.waited = 0
        self.gridded: int = Gridded.BY_BOLD_STEPS

    @property
    def ready(self) -> bool:
        return len(self.memories) >= FEWEST

    @property
    def full(self) -> bool:
        return len(self.memories) >= self.capacity

    @property
    def filling(self) -> bool:
        """An exported home is whole, however few its pictures are."""
        return not self.full and (self.marked or not self.given)

    @property
    def pictures(self) -> list[np.ndarray]:
        return [each.picture for each in self.memories]

    def lacks(self, answer: int) -> bool:
        return bool(self.counts[answer] + 1 < self.counts.max())

    def signature_of(self, picture: np.ndarray) -> np.ndarray:
        return with_coding(picture, self.gridded)

    def distance(self, signature: np.ndarray) -> float:
        return distance(signature, self._signatures, self.tiles)

    def recognised_class(self, picture: np.ndarray) -> int | None:
        """By its pixels alone."""
        classes = np.array([each.answer for each in self.memories])
        at = recognise(picture, np.array([each.layout for each in self.memories]), classes)
        return None if at is None else int(classes[at])

    def offer(self, memory: Memory, frames: int = 1) -> None:
        """Only for a frame that is near home, or known to be good. It stands for `frames`."""
        filling, memories = self.filling, [*self.memories, memory]
        self.waited += frames
        if self.full:
            older, newer = _most_alike(memories)
            if newer == self.capacity and self.waited < REFRESH:
                return
            del memories[older]
        if filling:
            self.anchor([memory])
        # Each step of a slow dusk is near the last, so home must not follow all the way.
        elif distance(memory.signature, self.first_signatures, self.tiles) > FURTHEST:
            return
        self._keep(memories)
        self.waited, self.marked = 0, self.marked and not self.full

    def anchor(self, memories: list[Memory]) -> None:
        """Count these as how home first looked."""
        first = [each.signature[:, : SIGNATURE_SHAPE[1]] for each in memories]
        self.first_signatures = np.concatenate([self.first_signatures, first])

    def take(self, memory: Memory) -> None:
        """However far it is from the others."""
        self._keep(self._thinned([*self.memories, memory]))

    def state(self) -> dict[str, np.ndarray]:
        if not self.memories:
            return super().state()
        seen = {"pictures": np.array(self.pictures)}
        if not self.has_pictures:
            seen = {"signatures": self._signatures, "size": np.array(self.pictures[0].shape[:2])}
        return {
            **super().state(),
            **seen,
            "scores": np.array([each.outputs.scores for each in self.memories], np.float32),
            "features": np.array([each.outputs.feature for each in self.memories], np.float32),
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if not arrays:
            return
        self.clear(given=False)
        super().restore(arrays)
        if "signatures" not in arrays:
            self.gridded = Gridded.BY_BOLD_STEPS
        if "pictures" in arrays:
            pictures = [*checked(self.name, arrays, "pictures", (None, None, None, 3), np.uint8)]
            size, signatures = pictures[0].shape[:2], [*map(with_coding, pictures)]
        elif "signatures" in arrays:
            tiles, columns = SIGNATURE_SHAPE
            signatures = [*checked(self.name, arrays, "signatures", (None, tiles, columns + 1))]
            size = tuple(checked(self.name, arrays, "size", (2,), np.int64).tolist())
            pictures = [_blank(size)] * len(signatures)
            self.gridded *= "gridded" in arrays
        else:
            return
        network = self._network
        settings = network.source.manifest.preprocessing
        spare = np.subtract(settings.size, size)
        if spare.min() < 0 or (spare.any() and not settings.pad) or not len(self.first_signatures):
            raise ValueError(f"{self.name}.pictures has the wrong shape or type")
        scores = checked(self.name, arrays, "scores", (len(pictures), network.classes))
        shape = len(pictures), network.remembered_features
        features = checked(self.name, arrays, "features", shape)
        memories = map(Memory, pictures, signatures, map(Outputs, scores, features))
        self._keep(self._thinned([*memories]))

    def _thinned(self, memories: list[Memory]) -> list[Memory]:
        while len(memories) > self.capacity:
            del memories[_most_alike(memories)[0]]
        return memories

    def _keep(self, memories: list[Memory]) -> None:
        if not self.has_pictures:
            memories = [replace(each, picture=_blank(each.picture.shape[:2])) for each in memories]
        self.memories = memories
        self._signatures = np.array([each.signature for each in memories])
        self.tiles = textured_tiles(self._signatures)
        answers = [each.answer for each in memories]
        self.counts = np.bincount(answers, minlength=self._network.classes)
        best_two = np.sort([each.outputs.scores for each in memories])[:, -2:]
        self.usual_lead = float(np.ptp(best_two, axis=1).mean())  # over the second class


def _blank(size: tuple[int, ...]) -> np.ndarray:
    """It takes no memory."""
    return np.broadcast_to(np.uint8(0), (*size, 3))


def _most_alike(memories: list[Memory]) -> tuple[int, int]:
    """Two places, in order, among the pictures of the commonest classes."""
    answers = np.array([each.answer for each in memories])
    counts = np.bincount(answers)[answers]
    places = np.flatnonzero(counts == counts.max())  # all of them, if each has its own class
    features = np.array([memories[at].outputs.feature for at in places])
    products = features @ features.T
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    squares[np.tril_indices(len(places))] = np.inf
    first, second = np.unravel_index(squares.argmin(), squares.shape)
    return int(places[first]), int(places[second])
