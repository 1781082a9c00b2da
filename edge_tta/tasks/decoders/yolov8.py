"""YOLOv8 and its successors: [1, 4 + K, N].

A column holds a box's centre and size in pixels, then each class's score.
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
    only_table,
)

FORM = "[1, 4 + classes, boxes]"


class YoloV8(Decoder):
    def count_classes(self, outputs: Outputs) -> int:
        table = only_table(outputs, FORM)
        if len(table) < 5:
            raise Misfit(FORM)
        check_scores(table[4:], f"from row 4 on, in {FORM}")
        if table.shape[1] == 6 and not table[-1].any():
            raise Misfit(f"{FORM}, not rows of zeros")
        check_pixels(table[:4])
        return len(table) - 4

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        ((table,),) = outputs.values()
        best = table[4:].max(axis=0)
        columns = np.flatnonzero(best >= threshold)
        rows = table[:, columns].T
        return Boxes(corners_of(rows[:, :2], rows[:, 2:4]), best[columns], rows[:, 4:].argmax(1))

    def row_scores(self, outputs: Outputs) -> np.ndarray:
        (table,) = outputs.values()
        return np.asarray(table[:, 4:].max(axis=1, keepdims=True))
