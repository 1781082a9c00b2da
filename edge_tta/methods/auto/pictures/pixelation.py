"""The blocks of a pixelated frame, wherever resizing and cropping have put them in its picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDES = 1.1, 16.0  # of a block, in pixels
FINE = 1.5  # smaller ones lose little, and any picture seems to have them
SOFTNESSES = np.geomspace(0.125, 4, 6)  # the widths of their edges


class Blocks(NamedTuple):
    """Along one side. By default they are the pixels themselves."""

    side: float = 1.0
    start: float = 0.0  # of one of them

    def shares(self, pixels: int, softness: float) -> np.ndarray:
        """Each block's share in each pixel, where its edges are `softness` pixels wide."""
        edges = np.arange(self.start % self.side - self.side, pixels + self.side, self.side)
        edges = np.array([-np.inf, *edges[(edges > 0) & (edges < pixels)], np.inf])
        before = ((edges[:, None] - np.arange(0.5, pixels)) / softness + 0.5).clip(0, 1)
        return np.diff(before, axis=0).astype(np.float32)

    def steps(self, places: np.ndarray) -> np.ndarray:
        """Between the pixels that meet at those places, over the mean step."""
        past = (places - self.start) % self.side
        nearness = np.maximum(1 - past, 0) + np.maximum(1 - (self.side - past), 0)  # to two edges
        return np.asarray(self.side * nearness)


class Grid(NamedTuple):
    down: Blocks
    across: Blocks
    softness: float = 1.0  # resizing a frame for the model blurs its blocks' edges

    def apply(self, picture: np.ndarray) -> np.ndarray:
        values, sides = picture, [*zip((self.down, self.across), picture.shape, strict=False)]
        for blocks, pixels in sides:
            values = cv2.transpose(_mixed_rows(values, blocks.shares(pixels, 1)))
        for blocks, pixels in sides:
            values = cv2.transpose(_mixed_rows(values, blocks.shares(pixels, self.softness).T))
        return values


def grid_in(pictures: Sequence[np.ndarray]) -> Grid | None:
    """None unless their steps gather on evenly spaced lines."""
    greys = np.array([cv2.cvtColor(each, cv2.COLOR_BGR2GRAY) for each in pictures], np.float32)
    down, across = (_blocks_in(np.diff(each, axis=1)) for each in (greys, greys.swapaxes(1, 2)))
    return Grid(down, across) if max(down.side, across.side) > FINE else None


def _blocks_in(steps: np.ndarray) -> Blocks:
    """From the steps between rows, as [pictures, rows, columns]."""
    places = np.arange(1, steps.shape[1] + 1)
    if len(places) < SIDES[1]:
        return Blocks()
    sizes = np.abs(steps).mean(axis=(0, 2)) + 1e-3
    # Against those nearby, so that a few bold lines in the scene don't outweigh the rest.
    sizes /= cv2.blur(sizes[None], (round(SIDES[1]), 1))[0]
    rates = np.linspace(0, 1, 32 * len(places), endpoint=False)
    waves = np.fft.fft(sizes - 1, len(rates)) * np.exp(-2j * np.pi * rates)
    waves *= (SIDES[0] * rates <= 1) & (SIDES[1] * rates >= 1)
    # Harmonics and aliases are as strong as the blocks' own rate, so each is tried for its steps.
    strong = np.flatnonzero(np.abs(waves) > np.abs(waves).max() / 2)
    sides, turns = 1 / rates[strong], -np.angle(waves[strong]) / (2 * np.pi) % 1
    candidates = Blocks(), *map(Blocks, sides.tolist(), (turns * sides).tolist())
    return min(candidates, key=lambda blocks: np.square(blocks.steps(places) - sizes).sum())


def _mixed_rows(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted means of neighbouring rows. A product of matrices would wake BLAS's threads."""
    used = weights > 0
    rows = (used.argmax(axis=1)[:, None] + np.arange(used.sum(axis=1).max())) % len(values)
    weights = np.take_along_axis(weights, rows, axis=1)
    weights /= weights.sum(axis=1, keepdims=True) + 1e-12
    return np.asarray(np.einsum("rn,rnwc->rwc", weights, values[rows], dtype=np.float32))
