"""What flickers over a scene, such as rain or a codec's smeared noise, cut from real frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .signature import GRAIN, TILES, UNCHANGED_SHARE, medians, shrink


def cut_overlay(live: Sequence[np.ndarray]) -> np.ndarray | None:
    """Tiles of the frames less their median, from those that are least like a passing subject.

    None where the flicker is faint, or so broad that it could be subjects.
    """
    frames = np.array(live[-8:], np.float32)  # enough for a median, in bounded memory
    frames -= medians(np.moveaxis(frames, 0, -1))
    frames -= np.median(frames[:, ::3, ::3], axis=(1, 2), keepdims=True)  # changes of exposure
    count, height, width, _ = frames.shape
    tall, wide = max(height // TILES, 1), max(width // TILES, 1)
    grid = frames[:, : height // tall * tall, : width // wide * wide]
    tiles = grid.reshape(count, -1, tall, width // wide, wide, 3).swapaxes(2, 3)
    tiles = tiles.reshape(-1, tall, wide, 3)
    broad = np.array([np.square(shrink(each, 2)).mean() for each in tiles])
    calm = np.argsort(broad)[: 1 + int(UNCHANGED_SHARE * len(tiles))]
    power = np.square(tiles[calm]).mean(axis=(1, 2, 3))
    usual = np.median(power)
    # Under half of its deviation may be that of the tiles' quarters.
    if usual < max(GRAIN**2, 4 * broad[calm[-1]]):
        return None
    return np.asarray(tiles[calm[np.argsort(np.abs(power - usual))[: TILES**2]]])


def scattered(tiles: np.ndarray, size: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """A mosaic of random ones, of that height and width."""
    rows, columns = np.floor_divide(size, tiles.shape[1:3]) + 1
    mosaic = tiles[random.integers(len(tiles), size=(rows, columns))].swapaxes(1, 2)
    return np.asarray(mosaic.reshape(rows * tiles.shape[1], -1, 3)[: size[0], : size[1]])
