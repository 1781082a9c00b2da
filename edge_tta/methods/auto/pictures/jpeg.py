"""JPEG, as a fault of its own and as a stand-in for other codecs."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

COARSE = np.arange(3, 26)  # the qualities whose steps are wide enough to see
UNCLIPPED = np.arange(2, 254)  # grey levels


def coded(picture: np.ndarray, quality: int, size: tuple[int, int] | None) -> np.ndarray:
    """As if its frame had been coded at that width and height."""
    frame = cv2.resize(picture, size or picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    data = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    frame = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
    return cv2.resize(frame, picture.shape[1::-1], interpolation=cv2.INTER_AREA)


def quality_in(pictures: Sequence[np.ndarray]) -> int:
    """The likeliest coarse quality, if they were coded at one.

    A flat block's level is a whole number of that quality's steps from mid-grey, and resizing
    leaves it so. The next quality has other levels, so a search by trial can miss it.
    """
    greys = np.array([cv2.cvtColor(each, cv2.COLOR_BGR2GRAY) for each in pictures])
    steps = np.minimum((16 * (5000 // COARSE) + 50) // 100, 255)[:, None] / 8  # as in libjpeg
    apart = (UNCLIPPED - 128 + steps / 2) % steps - steps / 2
    # Half of the pixels are taken to lie on a step, give or take rounding, and the rest anywhere.
    likelihoods = np.log1p(steps * np.exp(-np.square(apart)) / np.sqrt(np.pi))
    counts = np.bincount(greys.ravel(), minlength=256)[UNCLIPPED]
    return int(COARSE[(likelihoods @ counts).argmax()])
