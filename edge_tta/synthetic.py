"""Frames for when there is no camera: to verify an export, try a device or profile a model."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np


def synthetic_frames(height: int, width: int) -> Iterator[np.ndarray]:
    """Smooth colour with grain: closer to a photograph, for a network, than noise is."""
    random = np.random.default_rng(0)
    while True:
        smooth = cv2.resize(random.integers(32, 224, (8, 8, 3), np.uint8), (width, height))
        yield (smooth + random.integers(-32, 32, smooth.shape, np.int16)).astype(np.uint8)
