"""A detector's boxes against the true ones, by pycocotools."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from edge_tta.errors import EdgeTTAError, missing_extra

from .data.truth import Truth

LEAST_SCORE = 0.01  # the `threshold` at which a detector is scored
OVERLAPS = 10  # COCO's limits on IoU: 0.5, 0.55 and so on to 0.95


class Found(Protocol):
    """As a `Result` has them."""

    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def scores(self) -> np.ndarray: ...
    @property
    def indices(self) -> np.ndarray: ...


class AveragePrecision(NamedTuple):
    """In percent, over the classes that have a true box."""

    ap: float
    ap50: float


class Guesses(NamedTuple):
    """What a model said is in one frame. Each limit on IoU has a bit, and 0.5 has the lowest."""

    indices: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray  # neither right nor wrong


def average_precision(truths: Sequence[Truth], found: Sequence[Found]) -> AveragePrecision:
    """One of each for every image, with x1, y1, x2, y2 in the same units."""
    if not any(truth.counted.size for truth in truths):
        raise EdgeTTAError("AP has no meaning without a true box. Give images that have some.")
    evaluation = _evaluate(truths, found)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.accumulate()
    precision = evaluation.eval["precision"]  # by overlap first; -1 for a class with no true box
    ap, ap50 = (100 * float(each[each >= 0].mean()) for each in (precision, precision[0]))
    return AveragePrecision(ap, ap50)


def match(truth: Truth, found: Found) -> Guesses:
    """Which of one image's boxes are right, from which AP follows for any mix of images."""
    bits = 1 << np.arange(OVERLAPS)
    by_class = [
        (
            np.full(len(each["dtScores"]), each["category_id"]),
            np.array(each["dtScores"]),
            bits @ (each["dtMatches"] > 0),
            bits @ each["dtIgnore"],
        )
        for each in _evaluate([truth], [found]).evalImgs
    ]
    return Guesses(*map(np.concatenate, zip(*by_class, np.zeros((4, 0), int), strict=True)))


def library() -> tuple[type, type]:
    try:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    except ImportError as error:
        raise missing_extra("coco", "Scoring a detector", error) from error
    return COCO, COCOeval


def _evaluate(truths: Sequence[Truth], found: Sequence[Found]) -> Any:
    if len(truths) != len(found):
        raise EdgeTTAError(f"{len(truths)} images have {len(found)} answers. Give one for each.")
    data_set, evaluator = library()
    true = _annotations([(each.boxes, each.indices, each.ignored) for each in truths], "iscrowd")
    said = _annotations([(each.boxes, each.indices, each.scores) for each in found], "score")
    images = [{"id": number} for number in range(len(truths))]
    classes = [{"id": index} for index in {each["category_id"] for each in true + said}]
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        sides = data_set(), data_set()
        for side, rows in zip(sides, (true, said), strict=True):
            side.dataset = {"images": images, "categories": classes, "annotations": rows}
            side.createIndex()
        evaluation = evaluator(*sides, "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
        evaluation.evaluate()
    return evaluation


def _annotations(images: Sequence[tuple[np.ndarray, ...]], field: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for image, arrays in enumerate(images):
        for (x1, y1, x2, y2), index, value in zip(*(each.tolist() for each in arrays), strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": abs((x2 - x1) * (y2 - y1))}
            # From 1, since it takes a match with the id 0 for none.
            ids = {"id": len(rows) + 1, "image_id": image, "category_id": index}
            rows.append(ids | box | {field: value})
    return rows
