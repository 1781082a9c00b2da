"""What every decoder provides, and the steps that several share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

Outputs = Mapping[str, np.ndarray]
"""The source model's, by name and in its order."""

SLACK = 0.02  # by which a quantised score may leave 0 to 1
LARGEST_SHARE = 2.0  # of the picture, for a box that is given in shares of it

# Of Ultralytics' detectors, and of the many that copy them.
LETTERBOX: dict[str, Any] = {
    "height": 640,
    "width": 640,
    "mean": (0.0, 0.0, 0.0),
    "std": (1.0, 1.0, 1.0),
    "crop": 1.0,
    "resize": "linear",
    "pad": (114, 114, 114),
}


class Misfit(Exception):
    """These outputs are not this decoder's. The message says what it would need."""


class Boxes(NamedTuple):
    corners: np.ndarray  # [N, 4]: x1, y1, x2, y2
    scores: np.ndarray
    indices: np.ndarray  # of their classes

    def take(self, rows: np.ndarray) -> Boxes:
        return Boxes(*(each[rows] for each in self))


class Decoder:
    """For pictures of one height and width."""

    preprocessing: ClassVar[Mapping[str, Any]] = LETTERBOX  # the family's `Preprocessing` fields
    needs_nms: ClassVar[bool] = True
    output_names: ClassVar[tuple[str, ...]] = ()  # where a model has all of these, the rest go

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width

    def count_classes(self, outputs: Outputs) -> int | None:
        """Checks the outputs for an ordinary picture, or raises `Misfit`.

        Shapes alone can't tell the families apart. None says that the outputs don't show a count.
        """
        raise NotImplementedError

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        """In the picture's pixels and in any order, with at least all that reach the threshold."""
        raise NotImplementedError

    def row_scores(self, outputs: Outputs) -> np.ndarray | None:
        """How likely each row is to hold a box, in a shape that broadcasts over every output."""
        return None


def only_table(outputs: Outputs, form: str) -> np.ndarray:
    """The one output, which is a batch of one matrix."""
    first, *others = outputs.values()
    if others or first.ndim != 3 or len(first) != 1 or first.dtype.kind != "f" or not first.size:
        raise Misfit(f"one output of floats, {form}")
    return first[0]


def check_scores(scores: np.ndarray, where: str) -> None:
    if not ((scores >= -SLACK) & (scores <= 1 + SLACK)).all():
        raise Misfit(f"scores from 0 to 1 {where}")


def check_pixels(boxes: np.ndarray) -> None:
    if 0 < np.abs(boxes).max(initial=0) <= LARGEST_SHARE:
        raise Misfit("boxes in pixels, not in shares of the picture")


def corners_of(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def likely_rows(table: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows of a box, its objectness and its classes: some, with each one's score and class."""
    rows = np.flatnonzero(table[:, 4] >= threshold)
    classes = table[rows, 5:]
    return rows, table[rows, 4] * classes.max(axis=1), classes.argmax(axis=1)
