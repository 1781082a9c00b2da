"""How far a fixed camera's view has moved. Mounts drift with the heat, sway, and get knocked."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .signature import TILES

FURTHEST = 1 / 32  # of a side
# On running sums, it compares five pixels with the next five, so a blurred edge still shows.
_EDGE = np.array([[1, 0, 0, 0, 0, -2, 0, 0, 0, 0, 1]], np.float32)

Offset = tuple[int, int]  # pixels down and across


class Landmarks:
    """The edges that cross strips of a scene. They are cheap enough to find in every frame."""

    def __init__(self, pictures: Sequence[np.ndarray]) -> None:
        self._edges = [np.mean(each, axis=0) for each in zip(*map(_edges, pictures), strict=True)]

    def offset_in(self, picture: np.ndarray) -> Offset:
        down, across = map(_best_lag, self._edges, _edges(picture))
        return down, across

    def aligned(self, picture: np.ndarray) -> np.ndarray:
        down, across = self.offset_in(picture)
        return moved(picture, (-down, -across))


def moved(picture: np.ndarray, offset: Offset) -> np.ndarray:
    """Its borders are repeated to fill the gap."""
    if not any(offset):
        return picture
    (top, left), (bottom, right) = ([max(way * each, 0) for each in offset] for way in (1, -1))
    kept = picture[bottom : len(picture) - top, right : picture.shape[1] - left]
    return cv2.copyMakeBorder(kept, top, bottom, left, right, cv2.BORDER_REPLICATE)


def _edges(picture: np.ndarray) -> list[np.ndarray]:
    """Down and across, as [strips, pixels]. Each counts against those near it, so neither the
    light nor a bold subject outweighs the rest of the scene.
    """
    sums, found = cv2.integral(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)), []
    for each in (sums.T, sums):
        strips = np.diff(each[np.arange(TILES + 1) * (len(each) - 1) // TILES], axis=0)
        edges = cv2.filter2D(strips.astype(np.float32), -1, _EDGE)
        if (edges := edges[:, _EDGE.size // 2 : -(_EDGE.size // 2)]).size:
            near = 2 * edges.shape[1] // TILES | 1, 1
            edges = edges - cv2.blur(edges, near)  # a slope of the light
            edges /= np.sqrt(np.abs(cv2.blur(edges * edges, near)) + 1)
        found.append(edges)
    return found


def _best_lag(known: np.ndarray, edges: np.ndarray) -> int:
    reach = min(int(FURTHEST * (edges.shape[1] + _EDGE.size)) + 1, edges.shape[1] // 2)
    middle, lags = known[:, reach : known.shape[1] - reach], np.arange(-reach, reach + 1)
    windows = sliding_window_view(edges, middle.shape[1], axis=1)
    likeness = np.einsum("slp,sp->l", windows, middle) / max(middle.size, 1)
    best = (likeness - 1e-3 * np.abs(lags)).argmax()  # on a flat road, the smaller lag wins
    # A blur can reverse a fence's stripes, which then seem to have moved both ways.
    one_way = likeness[-1 - best] < (likeness[best] + likeness[reach]) / 2
    # The best at an end of the search is no peak, since the view may have moved further.
    return int(lags[best]) if one_way and abs(lags[best]) < reach else 0
