"""The part of each frame that a model is shown."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from edge_tta.errors import EdgeTTAError

WHOLE = "all"  # in place of a region, for one source among several
SAME_SHAPE = 0.01  # codecs round a frame's sides, so 1920 x 1080 may come as 1920 x 1088


@dataclass(frozen=True)
class Region:
    """In pixels, from the top left corner of a frame as a player shows it."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def parse(cls, text: str | None) -> Region | None:
        if text is None or text == WHOLE:
            return None
        match = re.fullmatch(",".join([r"\s*([0-9]{1,9})\s*"] * 4), text)
        if not match or not (int(match[3]) and int(match[4])):
            raise EdgeTTAError(
                "--roi takes X,Y,W,H in whole pixels, with W and H above 0, such as "
                f"100,50,320,240, not {text!r}."
            )
        return cls(*map(int, match.groups()))

    def __str__(self) -> str:
        return f"{self.x},{self.y},{self.width},{self.height}"

    def crop(self, image: np.ndarray, name: object) -> np.ndarray:
        """A view of the image. `name` is its file or source, for the error."""
        height, width = image.shape[:2]
        if self.x + self.width > width or self.y + self.height > height:
            raise EdgeTTAError(
                f"The region {self} reaches outside the {width} x {height} frame of {name}. "
                f"Give --roi X,Y,W,H with X + W at most {width}, and Y + H at most {height}."
            )
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def rescaled(self, before: tuple[int, int], after: tuple[int, int]) -> Region | None:
        """The same part of the view once its W x H has changed. None if its shape has too."""
        across, down = after[0] / before[0], after[1] / before[1]
        if abs(across / down - 1) > SAME_SHAPE:
            return None
        x, y = min(round(self.x * across), after[0] - 1), min(round(self.y * down), after[1] - 1)
        right, bottom = round((self.x + self.width) * across), round((self.y + self.height) * down)
        return Region(x, y, max(right - x, 1), max(bottom - y, 1))
