"""What one frame adds to a record, for each task."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_tta.adapter import Adapter
from edge_tta.methods.parts.forgetting import Standing
from edge_tta.result import Result

from .coco_scores import Guesses, match
from .data.trial import UNLABELLED, Trial
from .data.truth import Truth

Row = dict[str, Any]


def answer(camera: Adapter, trial: Trial, at: int, picture: np.ndarray, with_frozen: bool) -> Row:
    label = trial.labels[at]
    if trial.paused is not None and trial.paused[at]:
        return _examine(camera, picture, label)
    result = camera(picture, with_frozen=with_frozen)
    results = {"": result} | ({"frozen_": result.frozen} if result.frozen else {})
    if trial.truth is None:
        return _prefixed({prefix: _top_class(each, label) for prefix, each in results.items()})
    if label == UNLABELLED:
        return {}
    height, width = picture.shape[:2]
    truth = trial.truth(at).moved(np.diag([width, height, 1])[:2])
    detects = camera.manifest.task == "detect"
    true = truth.counted if detects else np.unique(truth.counted)
    rows = {"true_": {"frame": np.full(len(true), at), "indices": true}}
    for prefix, each in results.items():
        guesses = match(truth, each) if detects else _every_label(truth, each)
        rows[prefix] = {"frame": np.full(len(guesses.indices), at), **guesses._asdict()}
    return _prefixed(rows)


def _examine(camera: Adapter, picture: np.ndarray, label: int) -> Row:
    """Answer with the camera's theta on the source's statistics, and leave the camera be."""
    affine = camera.loop.parameters.on_source_statistics(camera.source.zeros())
    with camera.engine.workspace() as workspace:
        workspace.show(camera.manifest.preprocessing.with_bars(picture))
        adapted, frozen = (workspace.forward(a).read() for a in (affine, camera.source.affine))
    rows = {}
    for prefix, logits in (("", adapted), ("frozen_", frozen)):
        index = logits.argmax() if np.isfinite(logits).all() else -1
        rows[prefix] = {"index": index, **Standing.of(logits, label)._asdict()}
    return _prefixed(rows)


def _top_class(result: Result, label: int) -> Row:
    standing = Standing.of(result.logits, label)._asdict()
    return standing | {"index": result.index, "confidence": result.confidence}


def _every_label(truth: Truth, result: Result) -> Guesses:
    """Ranked by logits, since sigmoids that round to 1 would tie."""
    indices = np.arange(len(result.logits) if result.answered else 0)
    hits = np.isin(indices, truth.counted)
    return Guesses(indices, result.logits[indices], hits, np.isin(indices, truth.indices) & ~hits)


def _prefixed(rows: dict[str, Row]) -> Row:
    return {prefix + name: value for prefix, row in rows.items() for name, value in row.items()}
