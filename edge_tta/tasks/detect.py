"""Boxes, each with a class and a score."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import Score
from edge_tta.result import Result
from edge_tta.runtime.engine import Engine

from .decoders import DECODERS, Boxes
from .objective import Objective
from .task import Task, found

MOST_OVERLAP = 0.5  # the IoU of two boxes of one class that NMS lets both stay at
MOST_CANDIDATES, MOST_BOXES = 3000, 300  # before NMS and after it
LEAST_SCORE = 1e-6


class Detect(Task):
    default_threshold = 0.25

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        name = self.manifest.decoder
        if name is None or name not in DECODERS:
            raise EdgeTTAError(f"This release has no decoder {name!r}. Upgrade edge-tta.")
        self.decoder = DECODERS[name](*self.manifest.preprocessing.size)

    @classmethod
    def objective(cls, manifest: Manifest, examples: Sequence[np.ndarray]) -> Objective:
        if "tail" in manifest.graphs or not manifest.decoder:  # no decoder knows what a tail takes
            return Objective(manifest, examples)
        decoder = DECODERS[manifest.decoder](*manifest.preprocessing.size)
        return Objective(manifest, examples, decoder.row_scores)

    def boxes(self, flat: np.ndarray, threshold: float) -> Boxes:
        """In the pixels of the model's picture, best first. They may reach past it."""
        threshold = max(threshold, LEAST_SCORE)  # rows of zeros are no boxes
        boxes = self.decoder.decode(self.outputs(flat), threshold)
        rows = np.flatnonzero((boxes.scores >= threshold) & np.isfinite(boxes.corners).all(axis=1))
        best_first = rows[np.argsort(-boxes.scores[rows], kind="stable")]
        corners, scores, indices = boxes.take(best_first[:MOST_CANDIDATES])
        boxes = Boxes(corners.astype(np.float32), scores.astype(np.float32), indices)
        if self.decoder.needs_nms and len(rows) > 1:
            return boxes.take(_apart(boxes)[:MOST_BOXES])
        return boxes

    def result(self, score: Score, frame_size: tuple[int, int], threshold: float) -> Result:
        boxes = self.boxes(score.logits, threshold)
        corners = self.manifest.preprocessing.to_frame(boxes.corners, frame_size)
        in_view = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(axis=1))
        corners, scores, indices = boxes._replace(corners=corners).take(in_view)
        labels = self.manifest.labels
        if indices.size and (top := int(indices.max())) >= len(labels):
            raise EdgeTTAError(
                f"The model found class {top}, but its bundle has {len(labels)} labels. Export it "
                "again, with a name for every class in --labels."
            )
        best = np.zeros(len(labels), np.float32)
        np.maximum.at(best, indices, scores)
        odds = best.clip(LEAST_SCORE) / (1 - best).clip(LEAST_SCORE)
        return found(labels, indices, scores, best, np.log(odds), boxes=corners)


def _apart(boxes: Boxes) -> np.ndarray:
    """The rows that NMS keeps, best first."""
    # OpenCV parts the classes by offsets that allow for no negative corner.
    corners = boxes.corners.astype(np.float64) - boxes.corners.min()
    corners[:, 2:] -= corners[:, :2]
    lists = corners.tolist(), boxes.scores.tolist(), boxes.indices.tolist()
    return np.asarray(cv2.dnn.NMSBoxesBatched(*lists, 0.0, MOST_OVERLAP), np.int64)
