"""What is really in a picture, and how that moves with it."""

from __future__ import annotations

import dataclasses
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

LEAST_IN_VIEW = 0.5  # of an object's area, for it to count


@dataclass(frozen=True, eq=False)
class Truth:
    """Data sets and renderers keep boxes in shares of the picture, which survive any resizing."""

    boxes: np.ndarray  # [N, 4]: x1, y1, x2, y2
    indices: np.ndarray  # of their classes
    ignored: np.ndarray  # as COCO's crowds are: it is no fault to miss one, nor to find one
    located: bool = True  # False for labels that don't say where; each box is the whole picture

    @classmethod
    def of(cls, boxes: ArrayLike, indices: ArrayLike, ignored: ArrayLike = False) -> Truth:
        numbers = np.array(indices, np.int32)
        flags = np.broadcast_to(np.array(ignored, bool), numbers.shape)
        return cls(np.array(boxes, float).reshape(len(numbers), 4), numbers, flags)

    @classmethod
    def of_labels(cls, indices: list[int]) -> Truth:
        return dataclasses.replace(cls.of([(0, 0, 1, 1)] * len(indices), indices), located=False)

    @property
    def counted(self) -> np.ndarray:
        """The class of each object that must be found."""
        return self.indices[~self.ignored]

    def digest(self) -> int:
        arrays = self.boxes, self.indices, self.ignored
        return zlib.crc32(b"".join(each.tobytes() for each in arrays))

    def take(self, rows: np.ndarray) -> Truth:
        return Truth(self.boxes[rows], self.indices[rows], self.ignored[rows], self.located)

    def moved(self, matrix: np.ndarray) -> Truth:
        """By a 2 x 3 affine map. A box turns as the ellipse in it: its corners would inflate it."""
        if not self.located:
            return self
        first, last = self.boxes[:, :2], self.boxes[:, 2:]
        centres = (first + last) / 2 @ matrix[:, :2].T + matrix[:, 2]
        halves = np.sqrt(((last - first) / 2) ** 2 @ matrix[:, :2].T ** 2)
        return dataclasses.replace(self, boxes=np.hstack([centres - halves, centres + halves]))

    def in_view(self) -> Truth:
        """Cut to the picture. What is mostly outside is ignored, and wholly outside goes."""
        cut = self.boxes.clip(0, 1)
        left, whole = (np.prod(each[:, 2:] - each[:, :2], axis=1) for each in (cut, self.boxes))
        ignored = self.ignored | (left < LEAST_IN_VIEW * whole)
        return Truth(cut, self.indices, ignored, self.located).take(left > 0)

    def before(self, backdrop: Truth) -> Truth:
        """With the objects of a blurred backdrop, which may or may not be made out."""
        return Truth(
            np.vstack([self.boxes, backdrop.boxes]),
            np.append(self.indices, backdrop.indices),
            np.append(self.ignored, np.ones_like(backdrop.ignored)),
            self.located,
        )
