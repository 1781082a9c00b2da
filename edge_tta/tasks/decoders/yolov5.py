"""YOLOv5, and YOLOv6 and v7: [1, N, 5 + K].

A row holds a box's centre and size in pixels, then the objectness and each class's score.
"""

from __future__ import annotations

import numpy as np

from .decoder import (
    Boxes,
    Decoder,
    Misfit,
    Outputs,
    check_pixels,
    check_scores,
    corners_of,
    likely_rows,
    only_table,
)
from .yolox import YoloX

FORM = "[1, boxes, 5 + classes]"


class YoloV5(Decoder):
    def count_classes(self, outputs: Outputs) -> int:
        table = only_table(outputs, FORM)
        if table.shape[1] < 6:
            raise Misfit(FORM)
        check_scores(table[:, 4:], "after each box")
        if not table[:, 5:].any():  # no sigmoid gives that, but the number of class 0 does
            raise Misfit("class scores that are not all 0")
        if YoloX(self.height, self.width).has_offsets(table):
            raise Misfit("boxes in pixels, not as offsets from a grid")
        check_pixels(table[:, :4])
        return table.shape[1] - 5

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        ((table,),) = outputs.values()
        rows, scores, indices = likely_rows(table, threshold)
        return Boxes(corners_of(table[rows, :2], table[rows, 2:4]), scores, indices)

    def row_scores(self, outputs: Outputs) -> np.ndarray:
        (table,) = outputs.values()
        return table[..., 4:5]
