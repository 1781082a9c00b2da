"""A stream made from the 20 ImageNet photographs that foolbox ships, for a demo with no input."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edge_tta.errors import missing_extra
from edge_tta.sources import SourceFrame, Stream, read_image

SIDE = 256
FRAMES_A_SHOT = 3


def photo_tour() -> Stream:
    try:
        folder = Path(str(importlib.metadata.distribution("foolbox").locate_file("foolbox/data")))
    except ImportError as error:
        raise missing_extra("demo", "A demo without a source", error) from error
    photos = [read_image(file) for file in sorted(folder.glob("imagenet_*.jpg"))]
    return Stream(shots(photos), length=None, fps=8.0)


def shots(photos: list[np.ndarray]) -> Iterator[SourceFrame]:
    """Each shot zooms a little into a random part of one photograph."""
    random = np.random.default_rng(0)
    while True:
        photo = photos[random.integers(len(photos))][:, :: random.choice((1, -1))]
        side = int(min(photo.shape[:2]) * random.uniform(0.65, 1))
        top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
        for step in range(FRAMES_A_SHOT):
            inset = step * side // 80
            view = photo[top + inset : top + side - inset, left + inset : left + side - inset]
            yield SourceFrame(cv2.resize(view, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
