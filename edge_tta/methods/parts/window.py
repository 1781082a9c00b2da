"""The frames that share one theta, and stand for the papers' batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_tta.formats.manifest import Manifest

from .saved import Saved


class Closed(NamedTuple):
    elapsed: int  # frames since the last window closed
    frames: int  # those of them that were learned from
    accepted: int  # the frames in the loss
    loss: float  # their mean in a second pass, if there was one


class Window(Saved):
    name = "step"
    saved = ("elapsed", "frames")

    def __init__(self) -> None:
        self.elapsed = self.frames = 0

    def close(self, accepted: int, loss: float) -> Closed:
        closed = Closed(self.elapsed, self.frames, accepted, loss)
        self.elapsed = self.frames = 0
        return closed


class KeptPictures(Saved):
    """Those that a method runs again when its window closes."""

    name = "step"

    def __init__(self, manifest: Manifest) -> None:
        self._shape = (-1, *manifest.preprocessing.size, 3)
        self.pictures: list[np.ndarray] = []

    def take(self) -> list[np.ndarray]:
        pictures, self.pictures = self.pictures, []
        return pictures

    def state(self) -> dict[str, np.ndarray]:
        return {"pictures": np.array(self.pictures, np.uint8).reshape(self._shape)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "pictures" in arrays:
            self.pictures = list(arrays["pictures"].reshape(self._shape))
