"""Checks a new bundle, run as a device would run it, against the model it came from."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import Buffer, NumpyKernels
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.tasks import Task
from edge_tta.tasks.multilabel import sigmoid

from .tasks.expose_head import Head

# Of the largest logit. In INT8, one value that rounds the other way sets off others in every later
# layer, so two correct kernels differ by about as much as quantising changed the model.
TOLERANCES = {"float32": 2e-3, "float16": 2e-2, "int8": 0.25}


def verify(
    engine: Engine,
    picture: np.ndarray,
    expected: Mapping[str, np.ndarray],
    head: Head,
    precision: str,
    half: bool = False,
) -> float:
    """Returns the largest difference from the source's logits, relative to the largest logit.

    `half` says that export chose float16, which is then the likeliest cause of a failure.
    """
    first = "Try without --precision fp16 first. " if half else ""
    scores = _real_scores(expected, head, engine.bundle.manifest.classes)
    workspace = engine.borrow()
    workspace.show(picture)
    logits = workspace.forward(SourceParameters(engine.bundle, NumpyKernels()).affine).read()
    difference = logit_difference(logits, scores, head, is_rough(engine.bundle.manifest, precision))
    if not difference <= TOLERANCES[precision]:
        raise EdgeTTAError(
            f"The exported model's scores differ from the source's by {difference:.2g} of the "
            f"largest, and {TOLERANCES[precision]} is allowed. {first}Check that the model has no "
            "randomness and no branch on pixel values; if it has none, please report this as a bug."
        )
    if head.tail is not None:
        _check_tail(Task(engine).outputs(logits), expected)
    gradient = workspace.backward(Buffer.of(np.linspace(-1, 1, logits.size))).read()
    if not np.isfinite(gradient).all():
        raise EdgeTTAError(
            "The model's gradient is not finite for an ordinary image, so it could never adapt. "
            f"{first}Check it for a division or square root without an epsilon."
        )
    engine.give_back(workspace)
    return difference


def _check_tail(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> None:
    """Not its values: the last bit of a score can change what it selects."""
    forms = [{name: (v.dtype, v.ndim) for name, v in each.items()} for each in (found, expected)]
    if forms[0] != forms[1]:
        raise EdgeTTAError(
            f"The exported model's outputs have the types and ranks {forms[0]}, and the source's "
            f"{forms[1]}. Please report this as a bug."
        )


def _real_scores(outputs: Mapping[str, np.ndarray], head: Head, classes: int) -> np.ndarray:
    """Those of the batch's first image."""
    if head.at_cut is None:
        sizes = [part.size for part in head.parts] or [classes]
        output = np.hstack([v.ravel()[:n] for v, n in zip(outputs.values(), sizes, strict=True)])
    else:
        output = head.at_cut
    scores = output.astype(np.float64)
    if head.grid and output.dtype.kind in "iu":
        scores = head.grid.scale * (scores - head.grid.zero)
    if not np.isfinite(scores).all():
        raise EdgeTTAError(
            "The source model gives non-finite scores for an ordinary image. "
            "Check its weights, and the mean and std."
        )
    if head.single:
        return np.array([1 - scores[0] if head.cut else 0, scores[0]])
    is_distribution = scores.min() >= 0 and np.isclose(scores.sum(), (1, 100), 1e-4).any()
    if is_distribution and head.cut is None and not head.parts:
        raise EdgeTTAError(
            "The model gives probabilities, but does not end in a Softmax that could be cut off. "
            "Export it with logits as its output."
        )
    return scores


def is_rough(manifest: Manifest, precision: str) -> bool:
    """Among a whole map of coarsely rounded values, a few are always far out."""
    return manifest.task in ("detect", "raw") and precision != "float32"


def logit_difference(
    logits: np.ndarray, scores: np.ndarray, head: Head, rough: bool = False
) -> float:
    """How far `scores` are from what the head makes of `logits`, as a share of the largest.

    If `rough`, it is the length of the difference as a share of theirs.
    """
    logits = logits.astype(np.float64)
    if rough:
        return float(np.linalg.norm(logits - scores) / (np.linalg.norm(logits) + 1e-12))
    if head.cut == "Sigmoid":  # whose slope is at most a quarter
        return float(4 * np.abs(sigmoid(logits) - scores).max() / max(np.abs(logits).max(), 1))
    # A single logit is near 0 whenever the model is unsure.
    largest = max(np.abs(logits).max(), 1 if head.single else 1e-12)
    if head.cut:
        logits, largest = logits - np.logaddexp.reduce(logits), max(largest, 1)
    if head.cut == "Softmax":
        # Probabilities near the output's own resolution say nothing about their logits.
        floor = 4 * head.grid.scale if head.grid else 1e-3
        logits, scores = np.log(np.exp(logits) + floor), np.log(scores + floor)
    return float(np.abs(logits - scores).max() / largest)
