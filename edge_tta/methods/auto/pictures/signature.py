"""How each part of a picture looks, in a few numbers that need no network."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from enum import IntEnum

import cv2
import numpy as np

from ...parts import RELEASE

USUAL_SIDE = 224
TILES = 7  # along each side
WATCHED = 12  # tiles with the most texture; a blur would not show in flat ones
UNCHANGED_SHARE = 0.4  # of the tiles, which a subject is taken to leave in view
GRAIN = 2.0  # grey levels of detail, which a video codec drops whenever something moves
CODING = 0.5  # its weight; clean video then stays under the limit, and severe JPEG over it
LIMIT = 0.2  # the distance between signatures at which a shift begins
NEAR = RELEASE * LIMIT  # and under which it ends, or an estimate explains the frames
DISTINCT = 0.5  # how much nearer a frame must be to one class than to any other
UNSEEN = 1.5  # in deviations, how far it is taken to be from the classes that home lacks

SIGNATURE_SHAPE = TILES * TILES, 7
_FINE, _BROAD = 3, 4  # the places of the fine and the broad steps in a tile's signature
_TINTS = slice(1, _FINE)
_LOGARITHM = np.log1p(np.arange(256, dtype=np.float32) / 6)


class Gridded(IntEnum):
    """How a grid of blocks is sought. Stored signatures can't be measured again."""

    NOWHERE = 0
    AT_USUAL_SIZE = 1
    AT_OWN_SIZE = 2  # shrinking hides small blocks, which still mislead a detector
    BY_BOLD_STEPS = 3  # there too; a video codec leaves faint steps within the blocks


def at_usual_size(picture: np.ndarray) -> np.ndarray:
    """A larger picture shows more of the codec's grain, and one set of limits has to suit all."""
    if (zoom := USUAL_SIDE / np.sqrt(picture[..., 0].size)) >= 1:
        return picture
    size = [max(round(side * zoom), 1) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def signature_of(picture: np.ndarray, grain: float = GRAIN) -> np.ndarray:
    """For each tile, on logarithmic scales: its light, two tints and four measures of detail.

    A camera's own exposure moves whenever a subject comes. So only the light depends on it, and
    counts for little.
    """
    picture = _large_enough(picture)
    colours = np.log(tile_means(picture) + 16)  # the added levels keep rounding out of black tiles
    light = colours.mean(axis=1, keepdims=True)
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    fine, broad = _steps(grey, 1), _steps(grey, 5)
    bends = cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S))
    details = np.hstack([tile_means(each) for each in (fine, broad, bends)]) * 128 / np.exp(light)
    # Unlike the mean step, this falls when steps gather at the edges of blocks.
    evenness = tile_means(cv2.LUT(fine, _LOGARITHM))
    return np.hstack([light / 3, 3 * (colours - light)[:, ::2], np.log(details + grain), evenness])


def with_coding(picture: np.ndarray, gridded: int = Gridded.BY_BOLD_STEPS) -> np.ndarray:
    """The signature, and then the traces of coarse coding: equal neighbours, and a grid of blocks.

    They show before the detail changes. They are for the verdict alone, since they also hang on
    rounding, which an estimate can't imitate.
    """
    signature = signature_of(small := _large_enough(at_usual_size(picture)))
    grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
    flat = cv2.add((_steps(grey, 1) == 0).view(np.uint8), _flat_colour(small))
    if gridded >= Gridded.AT_OWN_SIZE and small is not picture:
        grey = cv2.cvtColor(_large_enough(picture), cv2.COLOR_BGR2GRAY)
    most = 16 if gridded == Gridded.BY_BOLD_STEPS else 4
    # Squared, so that the faint grid of the camera's own codec counts for next to nothing.
    grid = min(_gridding(grey, most), _gridding(cv2.transpose(grey), most)) ** 2 if gridded else 0
    return np.hstack([signature, CODING * (tile_means(flat) + grid)])


def light_of(picture: np.ndarray) -> float:
    """On a signature's scale, for the whole picture. It is cheap enough for every frame."""
    return math.log(sum(cv2.mean(picture[::TILES])[:3]) / 3 + 16) / 3


def textured_tiles(known: np.ndarray) -> np.ndarray:
    """First those whose texture stays. Where it comes and goes, it belongs to passing subjects."""
    details, texture = known.T[_FINE : SIGNATURE_SHAPE[1]].copy(), known[..., _BROAD].min(axis=0)
    change = medians(np.abs(details - medians(details)[..., None]).max(axis=0))
    return np.lexsort([texture, (change < LIMIT) & (texture > np.log(2 * GRAIN))])[-WATCHED:]


def distance(signature: np.ndarray, known: np.ndarray, tiles: np.ndarray) -> float:
    """How unlike all the `known` signatures this is, even in the tiles that changed least.

    A subject changes some tiles, and a fault of the camera or the light changes them all.
    """
    apart = known[:, tiles] - signature[tiles, : known.shape[-1]]
    # A camera that stops down a little further than ever loses detail to rounding and its codec.
    darker, apart = apart[..., :1].min(axis=0), np.abs(apart)
    apart[..., _FINE:] -= np.where(darker < NEAR, np.maximum(darker, 0), 0)
    # Coding moves with the camera's own codec, so any picture of home may match it.
    kinds = apart[..., : SIGNATURE_SHAPE[1]], apart[..., SIGNATURE_SHAPE[1] :]
    nearest = (np.sort(each.max(axis=2).min(axis=0)) for each in kinds if each.size)
    shares = np.arange(len(tiles)) / (len(tiles) - 1)
    return max(float(np.interp(UNCHANGED_SHARE, shares, each)) for each in nearest)


def distance_from_imitations(
    signature: np.ndarray, expected: np.ndarray, tiles: np.ndarray
) -> float:
    """Their tints are right only to a grey level, as a video's rounding moves them by that much.

    That matters only in a dark picture, where it is much of the colour.
    """
    slack = 3 / np.exp(3 * signature[:, 0].max())  # one grey level, in the brightest tile
    nearest = expected.copy()
    nearest[..., _TINTS] += np.clip(signature[:, _TINTS] - expected[..., _TINTS], -slack, slack)
    return distance(signature, nearest, tiles)


def tile_means(values: np.ndarray, tiles: int = TILES) -> np.ndarray:
    """Exact means of areas. `shrink` is slow where tiles end within pixels."""
    (rows, down), (columns, across) = (_tile_edges(side, tiles) for side in values.shape[:2])
    depth = cv2.CV_32S if values.dtype == np.uint8 and values.size < 1 << 23 else cv2.CV_64F
    sums = cv2.integral(values, sdepth=depth).take(rows, axis=0).take(columns, axis=1)
    sums = (down @ sums.reshape(len(rows), -1)).reshape(tiles, len(columns), -1)
    return np.asarray((across @ sums).reshape(tiles * tiles, -1), np.float32)


@functools.lru_cache(8)
def _tile_edges(pixels: int, tiles: int) -> tuple[np.ndarray, np.ndarray]:
    """The places round each edge, and the matrix that turns running sums there into means."""
    edges = np.linspace(0, pixels, tiles + 1)
    places = np.unique([np.floor(edges), np.ceil(edges)])
    nearness = np.maximum(1 - np.abs(edges[:, None] - places), 0)
    return places.astype(int), np.diff(nearness, axis=0) * tiles / pixels


def shrink(values: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(values.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)


def tile_patches(picture: np.ndarray, side: int) -> np.ndarray:
    """Each tile at `side` x `side`, as [tiles, pixels, colours]."""
    small = shrink(picture, TILES * side).reshape(TILES, side, TILES, side, -1)
    return small.swapaxes(1, 2).reshape(TILES * TILES, side * side, -1)


def layout_of(picture: np.ndarray) -> np.ndarray:
    """What is where, too coarsely for light, blur or noise to matter."""
    means = tile_means(picture, 2 * TILES).reshape(TILES, 2, TILES, 2, -1)
    patches = means.swapaxes(1, 2).reshape(TILES**2, 4, -1)
    return np.asarray((patches - patches.mean(axis=(0, 1))) / (patches.std(axis=(0, 1)) + 1e-3))


def recognise(picture: np.ndarray, layouts: np.ndarray, classes: np.ndarray) -> int | None:
    """The place of a layout that is far nearer to the picture's than any of another class."""
    apart = np.abs(layouts - layout_of(picture)).mean(axis=(2, 3)).max(axis=1)
    nearest = int(apart.argmin())
    others = apart[classes != classes[nearest]].min(initial=UNSEEN)
    return nearest if apart[nearest] < DISTINCT * others else None


def medians(rows: np.ndarray) -> np.ndarray:
    """For short rows, this takes a fifth of `np.median`'s time."""
    rows, last = np.sort(rows), rows.shape[-1] - 1
    return np.asarray(rows[..., last // 2] + rows[..., (last + 1) // 2]) / 2


def _large_enough(picture: np.ndarray) -> np.ndarray:
    """To step over."""
    return cv2.resize(picture, (TILES, TILES)) if min(picture.shape[:2]) < TILES else picture


def _steps(grey: np.ndarray, lag: int) -> np.ndarray:
    across = cv2.absdiff(grey[lag:, lag:], grey[lag:, :-lag])
    down = cv2.absdiff(grey[lag:, lag:], grey[:-lag, lag:])
    return cv2.copyMakeBorder(cv2.add(across, down), lag, 0, lag, 0, cv2.BORDER_REFLECT)


def _flat_colour(picture: np.ndarray) -> np.ndarray:
    """1 where a pixel has the colour of its neighbours, at the half size that codecs keep."""
    _, red, blue = cv2.split(cv2.cvtColor(picture, cv2.COLOR_BGR2YCrCb))
    return np.asarray(cv2.add(_steps(red, 2), _steps(blue, 2)) == 0).view(np.uint8)


def _gridding(grey: np.ndarray, most: int) -> float:
    """How much the steps gather between some columns: about 0.1 in a photograph, and at most 2.

    Steps are cut off at `most` grey levels, so that the scene's own lines count for little.
    """
    steps = cv2.threshold(cv2.absdiff(grey[:, 1:], grey[:, :-1]), most, most, cv2.THRESH_TRUNC)[1]
    columns = cv2.reduce(steps, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel()
    return float(np.abs(np.diff(columns)).mean() / (columns.mean() + 0.05))


def is_grey(pictures: Sequence[np.ndarray]) -> bool:
    """A video's rounding tints grey by three levels. In a faint picture, that may be a colour."""
    small = np.array([shrink(each, 4 * TILES) for each in pictures])
    contrast = small.std(axis=(1, 2)).mean()
    return bool(np.ptp(small, axis=3).max() < np.clip(contrast / 5, 1, 4))


def detail_of(picture: np.ndarray) -> float:
    """Blur, blocks, coarse coding, darkness and haze all lower it. Noise raises it."""
    if min(picture.shape[:2]) < 2:  # too thin to step over
        return 0.0
    return float(cv2.LUT(_steps(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), 1), _LOGARITHM).mean())


def noise_of(picture: np.ndarray) -> float:
    """The deviation of white noise, from a sample of 2 x 2 chequers. Edges barely move it."""
    even = picture[: len(picture) // 2 * 2, : picture.shape[1] // 2 * 2]
    corners = [even[y::14, x::14].astype(np.int16) for y in (0, 1) for x in (0, 1)]
    chequers = np.abs(corners[0] - corners[1] - corners[2] + corners[3])
    return float(np.median(chequers)) / 1.35 if chequers.size else 0.0
