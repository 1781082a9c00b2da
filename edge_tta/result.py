"""What an adapter says of one frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's answer. It owns its arrays, and those that its task lacks are empty.

    `indices`, `labels` and `scores` list all that was found, best first: a classifier's one class,
    the labels above the threshold, or a class for each box. `index`, `label` and `confidence` are
    the first of them, or -1, "" and 0 if there is none.
    """

    index: int
    label: str
    confidence: float
    probabilities: np.ndarray  # for each class; a detector's are the scores of its best boxes
    logits: np.ndarray
    frozen: Result | None = None  # the frozen model's answer, given `with_frozen`
    indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    labels: tuple[str, ...] = ()
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    # [N, 4]: x1, y1, x2, y2 in the frame's pixels.
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    outputs: dict[str, np.ndarray] = field(default_factory=dict)  # a raw model's, by name
    answered: bool = True  # False where even the frozen model's outputs are not finite
    adapted: bool = False  # False where the answer is the frozen model's own

    def moved(self, x: float, y: float) -> Result:
        """With its boxes in the pixels of a larger frame, of which this one began at x, y."""
        boxes = self.boxes + np.array([x, y, x, y], np.float32)
        return replace(self, boxes=boxes, frozen=self.frozen and self.frozen.moved(x, y))
