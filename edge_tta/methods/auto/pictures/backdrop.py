"""The scene without its subjects, which home knows better than a spoiled frame shows it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...parts import checked
from .alignment import Landmarks, moved
from .imaging import mean_of_colours, to_pixels
from .signature import TILES, medians

TOLERANCE = 3  # times the usual squared error, at which a place is half backdrop and half frame
BLACK = 8  # grey levels, added so that ratios mean something in the dark


@dataclass(frozen=True, eq=False)
class Backdrop:
    scene: np.ndarray
    seen: np.ndarray  # the scene after the shift and its restoration
    # For each place, at a quarter of the size:
    tolerances: np.ndarray  # of the squared error
    shares: np.ndarray  # the most that is pasted

    def paste(self, restored: np.ndarray, blurred: bool = False) -> np.ndarray:
        """Wherever the picture differs from the empty scene by no more than the shift explains."""
        if restored.shape != self.scene.shape:
            return restored
        down, across = offset = self._landmarks.offset_in(restored)
        errors, gains = _compare(restored, moved(self.seen, offset))
        if blurred:  # a detector loses a soft subject among sharp surroundings, so leave a margin
            errors = np.maximum(errors, cv2.blur(errors, (max(errors.shape) // TILES | 1,) * 2))
        quarter = int(down / 4), int(across / 4)
        most, tolerances = moved(self.shares, quarter), moved(self.tolerances, quarter)
        shares = to_pixels(255 * most * _falling(np.square(errors / tolerances)))
        shares = cv2.cvtColor(cv2.resize(shares, restored.shape[1::-1]), cv2.COLOR_GRAY2BGR)
        pasted = cv2.multiply(_lit(moved(self.scene, offset), gains), shares, scale=1 / 255)
        return cv2.add(pasted, cv2.multiply(restored, cv2.bitwise_not(shares), scale=1 / 255))

    @cached_property
    def _landmarks(self) -> Landmarks:
        return Landmarks([self.seen])

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "backdrop": np.array([self.scene, self.seen]),
            "pasting": np.array([self.tolerances, self.shares]),
        }

    @classmethod
    def from_arrays(
        cls, part: str, arrays: Mapping[str, np.ndarray], shape: tuple[int, ...]
    ) -> Backdrop:
        pictures = checked(part, arrays, "backdrop", (2, *shape), np.uint8)
        tolerances, shares = checked(part, arrays, "pasting", (2, *_pooled(pictures[0]).shape))
        if tolerances.min() <= 0 or shares.min() < 0 or shares.max() > 1:
            raise ValueError(f"{part}.pasting is out of range")
        return cls(pictures[0], pictures[1], tolerances, shares)


def fit_backdrop(
    good: Sequence[np.ndarray], through: Callable[[np.ndarray], np.ndarray]
) -> Generator[int, None, Backdrop]:
    """`through` spoils a picture at random, and restores it. Yields about the passes it took."""
    good = [*map(Landmarks(good).aligned, good)]
    yield 1
    scene, draws = (yield from empty_scene(good)), []
    for _ in range(4):
        draws.append(through(scene))
        yield 1
    seen = to_pixels(np.mean(draws, axis=0))
    # From the shift alone: the subjects of a busy home would widen it until it covered new ones.
    usual = np.sum([_compare(each, seen)[0] for each in draws], axis=0) / (len(draws) - 1)
    tolerances = TOLERANCE * (np.maximum(usual, usual.mean()) + 1)
    # Where the restoration loses less than the scene changes by itself, the frame knows best.
    lost = np.mean([_compare(each, scene)[0] for each in draws], axis=0)
    change = np.median([_compare(each, scene)[0] for each in good[:: len(good) // 4 + 1]]) + 1
    return Backdrop(scene, seen, tolerances, 1 - _falling(lost / change))


def empty_scene(good: Sequence[np.ndarray]) -> Generator[int, None, np.ndarray]:
    """Each place comes from the few pictures that agree best there, at the usual exposure.

    A median would keep the ghost of whoever stands in one place for half of the time.
    """
    good = good[:: len(good) // 33 + 1]  # more would only take time
    small = [cv2.resize(each, (8 * TILES,) * 2, interpolation=cv2.INTER_AREA) for each in good]
    levels = np.log(np.array(small, np.float32) + BLACK)
    exposures = np.median((levels - np.median(levels, axis=0))[:, ::2, ::2], axis=(1, 2))
    levels -= exposures[:, None, None]
    yield 1
    spreads = []
    for own in levels:
        apart = np.dstack(
            [cv2.blur(mean_of_colours(cv2.absdiff(own, each)), (9, 9)) for each in levels]
        )
        spreads.append(np.sort(apart)[..., :4].sum(axis=2) + 3e-3)
    yield 1
    weights, scene = (np.min(spreads, axis=0) / spreads) ** 8, np.zeros(good[0].shape, np.float32)
    for picture, weight, exposure in zip(good, weights / sum(weights), exposures, strict=True):
        weight = cv2.merge([cv2.resize(weight, picture.shape[1::-1])] * 3)
        cv2.accumulateProduct(_lit(picture.astype(np.float32), np.exp(-exposure)), weight, scene)
    return to_pixels(scene)


def _compare(picture: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared errors, and the gains by which exposure has moved the picture's colours."""
    ours, theirs = (each[::TILES, ::TILES].reshape(-1, 3).T for each in (picture, other))
    gains = medians((ours + np.float32(BLACK)) / (theirs + np.float32(BLACK)))
    errors = cv2.absdiff(picture, _lit(other, gains))
    # Squared before they are pooled, so that a thin line counts.
    return _pooled(cv2.multiply(errors, errors, dtype=cv2.CV_32F)), gains


def _lit(picture: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return cv2.transform(picture, np.column_stack([np.diag(gains), BLACK * (gains - 1)]))


def _pooled(values: np.ndarray) -> np.ndarray:
    """Over the colours, and over about a dozen pixels each way."""
    return cv2.blur(cv2.pyrDown(cv2.pyrDown(mean_of_colours(values))), (3, 3))


def _falling(ratios: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.square(ratios)))
