"""Models that choose their own boxes, by NMS or TopK. Corners are x1, y1, x2, y2 in pixels.

Each form may have a batch of one in front, and rows of zeros that fill it to a fixed length.

1. [N, 6]: corners, score, class. Ultralytics' `nms=True`, YOLOv10 and YOLO26.
2. [N, 7], with no batch in front: picture, corners, class, score. YOLOv7.
3. Corners [N, 4], scores [N] and integer classes [N], perhaps with a count of the rows in use.
   YOLOv6 and torchvision.
4. [N, 5] of corners and score, and integer classes [N]. MMDeploy.
"""

from __future__ import annotations

import numpy as np

from .decoder import Boxes, Decoder, Misfit, Outputs, check_pixels, check_scores

FORM = "[1, boxes, 6], or boxes, scores and integer classes as outputs of their own"


class EndToEnd(Decoder):
    needs_nms = False

    def count_classes(self, outputs: Outputs) -> None:
        boxes = _read(outputs)
        check_scores(boxes.scores[boxes.scores != -1], "after each box")  # some fill with -1
        if (boxes.indices % 1).any():
            raise Misfit("a class's number for each box, not its score")
        corners = boxes.corners[boxes.scores > 0]
        if 4 * (corners[:, 2:] < corners[:, :2]).any(axis=1).sum() > len(corners):
            raise Misfit("boxes as corners, not as centres and sizes")
        check_pixels(corners)

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        corners, scores, indices = _read(outputs)
        return Boxes(corners, scores, indices.astype(np.int64)).take(indices >= 0)


def _read(outputs: Outputs) -> Boxes:
    floats = [each for each in outputs.values() if each.dtype.kind == "f"]
    floats.sort(key=lambda each: -each.ndim)
    integers = {name: each for name, each in outputs.items() if each.dtype.kind in "iu"}
    if not floats or floats[0].ndim < 2 or floats[0].shape[:-2] not in ((), (1,)):
        raise Misfit(FORM)
    table = floats[0].reshape(floats[0].shape[-2:])
    form = floats[0].shape[-1], len(floats), len(integers)
    if form == (6, 1, 0):
        return Boxes(table[:, :4], table[:, 4], table[:, 5])
    if form == (7, 1, 0) and floats[0].ndim == 2 and not table[:, 0].any():
        return Boxes(table[:, 1:5], table[:, 6], table[:, 5])
    if form not in ((4, 2, 1), (4, 2, 2), (5, 1, 1), (5, 1, 2)):
        raise Misfit(FORM)
    # With one row, only its name tells the count from the classes.
    names = sorted(integers, key=lambda name: (integers[name].size != len(table), "num" in name))
    indices, *count = (integers[name].ravel() for name in names)
    scores = floats[1].ravel() if floats[1:] else table[:, 4]
    if not len(table) == len(scores) == len(indices) or any(each.size != 1 for each in count):
        raise Misfit(FORM)
    used = max(int(count[0][0]), 0) if count else None
    return Boxes(table[:used, :4], scores[:used], indices[:used])
