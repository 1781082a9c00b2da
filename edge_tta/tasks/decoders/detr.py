"""DETR: logits [1, Q, K + 1] and boxes [1, Q, 4], for Q queries.

The last logit is for "no object". A box is a centre and a size, in shares of the picture.
"""

from __future__ import annotations

import numpy as np

from .decoder import SLACK, Boxes, Decoder, Misfit, Outputs, corners_of

FORM = "logits [1, queries, classes + 1] and boxes [1, queries, 4]"


class Detr(Decoder):
    # Stretched, as a graph with one input has no mask to hide bars from its attention.
    preprocessing = {  # noqa: RUF012
        "height": 800,
        "width": 800,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
        "crop": 1.0,
        "stretch": True,
    }
    needs_nms = False
    output_names = "logits", "pred_boxes"

    def count_classes(self, outputs: Outputs) -> int:
        if [(each.ndim, each.dtype.kind) for each in outputs.values()] != [(3, "f")] * 2:
            raise Misfit(FORM)
        logits, boxes = logits_and_boxes(outputs)
        if boxes.shape != (1, logits.shape[1], 4) or len(logits) != 1 or logits.shape[2] < 2:
            raise Misfit(FORM)
        if not (np.abs(boxes - 0.5) <= 0.5 + SLACK).all():
            raise Misfit("boxes in shares of the picture, not in pixels")
        return logits.shape[2] - 1

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        (logits,), (boxes,) = logits_and_boxes(outputs)
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores = powers[:, :-1].max(axis=1) / powers.sum(axis=1)
        corners = corners_of(boxes[:, :2], boxes[:, 2:]) * ([self.width, self.height] * 2)
        return Boxes(corners, scores, logits[:, :-1].argmax(axis=1))

    def row_scores(self, outputs: Outputs) -> np.ndarray:
        logits, _ = logits_and_boxes(outputs)
        powers = np.exp(logits - logits.max(axis=2, keepdims=True))
        return np.asarray(1 - powers[..., -1:] / powers.sum(axis=2, keepdims=True))


def logits_and_boxes(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """With three classes they have one shape. Then a name decides, or else the usual order."""
    logits, boxes = sorted(outputs, key=lambda name: (outputs[name].shape[2] == 4, "box" in name))
    return outputs[logits], outputs[boxes]
