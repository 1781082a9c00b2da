"""A result of any task as JSON and in words, and whether two results say the same."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from edge_tta.formats.manifest import Manifest
from edge_tta.result import Result

MOST_VALUES = 4096  # of a raw output in JSON; a segmenter's would fill a disk in hours
RAW_CHANGE = 0.1  # of an output's norm


def as_json(result: Result, task: str) -> dict[str, Any]:
    fields = {} if task == "raw" else entry(result.index, result.label, result.confidence)
    if task == "classify":
        return fields
    fields["answered"] = result.answered
    if task == "raw":
        return {**fields, "outputs": {name: _output(a) for name, a in result.outputs.items()}}
    found = list(map(entry, result.indices, result.labels, result.scores))
    for each, box in zip(found, result.boxes.tolist(), strict=task == "detect"):
        each["box"] = [round(side, 1) for side in box]
    return {**fields, "found": found}


def best_classes(result: Result, manifest: Manifest, count: int) -> list[dict[str, Any]]:
    scores = result.probabilities
    # The answer itself comes first, even where rounding has made another class its equal.
    best = np.lexsort((np.arange(len(scores)) != result.index, -scores))[:count]
    if manifest.task == "detect" or not result.answered:  # only classes that have a box
        best = best[np.isin(best, result.indices)]
    return [entry(index, manifest.labels[index], scores[index]) for index in best]


def entry(index: int, label: str, confidence: float) -> dict[str, Any]:
    return {"index": int(index), "label": label, "confidence": round(float(confidence), 6)}


def in_words(result: Result, task: str) -> str:
    if task == "classify":
        return result.label
    if not result.answered:
        return "no answer"
    if task == "raw":
        words = (_output_in_words(name, array) for name, array in result.outputs.items())
    elif task == "detect":
        words = (f"{count} {label}" for label, count in Counter(result.labels).items())
    else:
        words = (label for label in result.labels)
    return ", ".join(words) or "nothing"


def differ(one: Result, other: Result) -> bool:
    """In the class, the set of labels, or the count of each class's boxes.

    What raw outputs mean is unknown, so they differ once one has moved by a tenth of its norm.
    """
    if one.answered != other.answered or _classes(one) != _classes(other):
        return True
    return any(_moved(array, other.outputs[name]) for name, array in one.outputs.items())


def _classes(result: Result) -> list[int]:
    return sorted(result.indices.tolist()) or [result.index]


def _moved(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return True
    one, other = one.astype(np.float32, copy=False), other.astype(np.float32, copy=False)
    norm = max(float(np.linalg.norm(one)), float(np.linalg.norm(other)))
    return bool(np.linalg.norm(one - other) > RAW_CHANGE * norm)


def _output(array: np.ndarray) -> dict[str, Any]:
    fields: dict[str, Any] = {"shape": list(array.shape)}
    if array.size > MOST_VALUES:
        spread = {"min": array.min(), "mean": array.mean(), "max": array.max()}
        return fields | {name: _number(value.item()) for name, value in spread.items()}
    return {**fields, "values": [_number(value) for value in array.ravel().tolist()]}


def _output_in_words(name: str, array: np.ndarray) -> str:
    return f"{name} {list(array.shape)}" + (f" mean {array.mean():.4g}" if array.size else "")


def _number(value: float) -> float | None:
    """With the digits of a float32. JSON has no infinity."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.7g}") if math.isfinite(value) else None
