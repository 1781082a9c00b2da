"""YOLOX: [1, N, 5 + K], with a row for each cell of each level's grid.

A row holds the centre's offset from its cell and the logarithm of the size, both in strides, then
the objectness and each class's score.
"""

from __future__ import annotations

import math

import numpy as np

from .decoder import (
    LETTERBOX,
    Boxes,
    Decoder,
    Misfit,
    Outputs,
    check_scores,
    corners_of,
    likely_rows,
    only_table,
)

STRIDES = (8, 16, 32), (8, 16, 32, 64)
LARGEST_EXPONENT = 20.0


class YoloX(Decoder):
    preprocessing = LETTERBOX | {"std": (0.00392157,) * 3, "order": "BGR", "align": "top-left"}

    def __init__(self, height: int, width: int) -> None:
        super().__init__(height, width)
        grids = (np.vstack([self._cells(stride) for stride in each]) for each in STRIDES)
        self.grids = {len(grid): grid for grid in grids}  # each cell's column, row and stride

    def count_classes(self, outputs: Outputs) -> int:
        form = f"[1, {min(self.grids)}, 5 + classes]"
        table = only_table(outputs, form)
        if len(table) not in self.grids or table.shape[1] < 6:
            raise Misfit(form)
        check_scores(table[:, 4:], "after each box")
        if not self.has_offsets(table):
            raise Misfit("boxes as offsets from a grid, not in pixels")
        return table.shape[1] - 5

    def has_offsets(self, table: np.ndarray) -> bool:
        """Boxes in pixels would be spread over the picture."""
        return len(table) in self.grids and table[:, :4].max() < min(self.height, self.width) / 4

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        ((table,),) = outputs.values()
        rows, scores, indices = likely_rows(table, threshold)
        cells, boxes = self.grids[len(table)][rows], table[rows, :4]
        sizes = np.exp(np.minimum(boxes[:, 2:], LARGEST_EXPONENT))
        return Boxes(corners_of(boxes[:, :2] + cells[:, :2], sizes) * cells[:, 2:], scores, indices)

    def row_scores(self, outputs: Outputs) -> np.ndarray:
        (table,) = outputs.values()
        return table[..., 4:5]

    def _cells(self, stride: int) -> np.ndarray:
        counts = [math.ceil(side / stride) for side in (self.height, self.width)]
        rows, columns = np.indices(counts).reshape(2, -1)
        return np.stack([columns, rows, np.full_like(rows, stride)], axis=1).astype(np.float32)
