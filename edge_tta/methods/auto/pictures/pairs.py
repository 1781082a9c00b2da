"""Pairs of a good picture and a live one, and how well a chain turns the one into the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from .grain import CHEQUER
from .imaging import Chain, mean_of_colours
from .signature import signature_of, tile_means, tile_patches

PAIRS, PAIRED_TILES = 3, 15
GRAIN = 0.5  # grey levels; near pairs can be compared more finely than a verdict dares
CELLS = 8  # along a tile's side, which makes each about as large as a codec's blotch


class Pair:
    """A good picture and a live one, and the tiles in which they show the same thing."""

    def __init__(self, good: np.ndarray, live: np.ndarray, tiles: np.ndarray, rank: int) -> None:
        self.good, self.live, self.tiles, self._rank = good, live, tiles, rank
        self.mean = np.array(cv2.mean(good)[:3])
        self.patches, self.power = self.patches_of(live), self.power_of(live)
        self.signature = signature_of(live, GRAIN)
        self._good, self._live = (mean_of_colours(e.astype(np.float32)) for e in (good, live))
        self._basis = self._basis_of(self._good)
        self.error = self.error_of(live)

    def imitation(self, chain: Chain, random: np.random.Generator) -> np.ndarray:
        if chain.blurs is not None:
            chain = replace(chain, blurs=self._own(chain.blurs)[None])
        return chain.apply(self.good, random)

    def patches_of(self, picture: np.ndarray) -> np.ndarray:
        return tile_patches(picture, 4)[self.tiles].reshape(-1, 3)

    def error_of(self, picture: np.ndarray) -> float:
        """What its tiles hold that no change of light or slight nudge makes of the good ones."""
        return float(np.median(self._errors(picture, self._basis)))

    def log_error_after(self, blurs: np.ndarray) -> float:
        """The mean logarithm of the live tiles' errors, once the good picture is blurred."""
        basis = self._basis_of(cv2.filter2D(self._good, -1, self._own(blurs)))
        return float(np.log(self._errors(self._live, basis) + GRAIN / 5).mean())

    @cached_property
    def sharp_log_error(self) -> float:
        return self.log_error_after(np.ones((1, 1, 1), np.float32))

    def power_of(self, picture: np.ndarray) -> np.ndarray:
        finest = cv2.filter2D(picture, cv2.CV_32F, CHEQUER)
        return tile_means(finest * finest)[self.tiles].mean(axis=1)

    @property
    def shared_power(self) -> float:
        """The share of the live picture's finest power that its colours have in common."""
        common = self.power_of(self._live)
        return float(np.median(1.5 * common / (self.power + 1e-6)) - 0.5)

    def _own(self, blurs: np.ndarray) -> np.ndarray:
        """The one that was measured on this pair's live picture."""
        return np.asarray(blurs[self._rank % len(blurs)])

    def _basis_of(self, grey: np.ndarray) -> np.ndarray:
        cells, ramps = self._cells_of(grey), np.indices((CELLS, CELLS)).reshape(2, -1).T
        lights = np.broadcast_to(np.insert(ramps, 0, 1, axis=1), (*cells.shape[:2], 3))
        slopes = (self._cells_of(cv2.Sobel(grey, cv2.CV_32F, *way)) for way in ((0, 1), (1, 0)))
        return np.asarray(np.linalg.qr(np.dstack([lights, lights * cells, *slopes]))[0])

    def _errors(self, picture: np.ndarray, basis: np.ndarray) -> np.ndarray:
        cells = self._cells_of(picture)
        return np.asarray((cells - basis @ (basis.swapaxes(1, 2) @ cells)).std(axis=1))

    def _cells_of(self, picture: np.ndarray) -> np.ndarray:
        return np.asarray(tile_patches(picture, CELLS)[self.tiles].mean(axis=2, keepdims=True))


class Imitation:
    """What a chain makes of the pairs' good pictures, against their live ones."""

    def __init__(self, chain: Chain, pairs: Sequence[Pair]) -> None:
        random = np.random.default_rng(1)
        self._chain, self._made = chain, {pair: pair.imitation(chain, random) for pair in pairs}

    @cached_property
    def misfit(self) -> float:
        misfits = []
        for pair, made in self._made.items():
            errors = np.abs(signature_of(made, GRAIN) - pair.signature).mean(axis=1)
            # A codec can flatten the unchanged tiles, which then don't correlate or get paired.
            misfits += [np.median(errors[pair.tiles]), np.sort(errors)[: len(pair.tiles)].mean()]
        return float(np.mean(misfits))

    @cached_property
    def missing_error(self) -> float:
        """How much further from the good pictures the live ones are than these, as a misfit."""
        errors = [(pair.error, pair.error_of(made)) for pair, made in self._made.items()]
        # A scene changes by a few grey levels by itself.
        live, made = np.median(errors, axis=0) + 4 * self._chain.gain.mean()
        return float(np.log(live / made)) / 5

    @property
    def full_misfit(self) -> float:
        return self.misfit + abs(self.missing_error)


def pair_up(
    good: Sequence[np.ndarray], live: Sequence[np.ndarray]
) -> tuple[list[Pair], list[np.ndarray], float]:
    """The best pairs, the other live pictures, and the pairs' likeness.

    Correlation within a tile is blind to tone, so it can be taken before the tone is known.
    """
    correlations = np.einsum("ltp,gtp->lgt", _patterns(live), _patterns(good))
    tiles = np.argsort(-correlations)[..., :PAIRED_TILES]
    likeness = np.take_along_axis(correlations, tiles, axis=2).mean(axis=2)
    order = np.argsort(-likeness.max(axis=1))
    chosen = [(at, likeness[at].argmax()) for at in order[:PAIRS]]
    pairs = [
        Pair(good[match], live[at], tiles[at, match], rank)
        for rank, (at, match) in enumerate(chosen)
    ]
    return (
        pairs,
        [live[at] for at in order[PAIRS:]],
        float(np.mean([likeness[pair] for pair in chosen])),
    )


def log_error_after(pairs: Sequence[Pair], blurs: np.ndarray) -> float:
    return float(np.mean([pair.log_error_after(blurs) for pair in pairs]))


def _patterns(pictures: Sequence[np.ndarray]) -> np.ndarray:
    patches = np.array([tile_patches(picture, 6).mean(axis=2) for picture in pictures])
    patches -= patches.mean(axis=2, keepdims=True)
    return np.asarray(patches / (np.linalg.norm(patches, axis=2, keepdims=True) + 1e-3))
