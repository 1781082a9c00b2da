"""How far a model's outputs are from those that it gave for the same picture in good conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from edge_tta.formats.manifest import Manifest

RowScores = Callable[[Mapping[str, np.ndarray]], np.ndarray | None]
LEAST_VARIANCE = 1e-6


class Objective:
    """A squared error that needs no knowledge of the outputs, and that rehearsal minimises.

    One output often joins probabilities with pixels. So each of those two kinds counts against its
    own variance, in the good outputs that `take_in` has seen. A detector's `row_scores` then gives
    half of the weight to the few rows that hold something.
    """

    def __init__(self, manifest: Manifest, row_scores: RowScores | None = None) -> None:
        self._manifest, self._row_scores = manifest, row_scores
        size = sum(part.size for part in manifest.outputs)
        self._sums, self._squares = np.zeros((2, size), np.float32)
        self._within_one, self._count = np.ones(size, bool), 0
        self._weights: np.ndarray | None = None

    def take_in(self, good: np.ndarray) -> None:
        self._sums += good
        self._squares += good * good
        self._within_one &= (good >= 0) & (good <= 1)
        self._count += 1
        self._weights = None

    def loss(self, outputs: np.ndarray, good: np.ndarray) -> float:
        """About 1 for outputs that say no more of the picture than a constant does."""
        return float(self.gradient(outputs, good) @ (outputs - good)) / 2

    def gradient(self, outputs: np.ndarray, good: np.ndarray) -> np.ndarray:
        if self._weights is None:
            self._weights = self._inverse_variances()
        gradient = 2 * self._weights * (outputs - good)
        if self._row_scores:
            ours, theirs = (self._row_scores(parts(self._manifest, e)) for e in (outputs, good))
            if ours is not None and theirs is not None:
                scores = np.maximum(ours, theirs) + LEAST_VARIANCE  # a false box counts too
                for part in parts(self._manifest, gradient).values():
                    part *= (1 + scores / scores.mean()) / 2
        return np.asarray(gradient)

    def _inverse_variances(self) -> np.ndarray:
        weights, kinds = np.zeros_like(self._sums), 0
        arrays = weights, self._sums / self._count, self._squares / self._count, self._within_one
        each_part = zip(*(parts(self._manifest, each).values() for each in arrays), strict=True)
        for part, means, squares, within_one in each_part:
            probabilities = _whole_slices(within_one)
            for kind in (probabilities, ~probabilities):
                if kind.any():
                    variance = squares[kind].mean(dtype=float) - means[kind].mean(dtype=float) ** 2
                    part[kind] = 1 / (max(variance, LEAST_VARIANCE) * kind.sum())
                    kinds += 1
        return weights / kinds


def parts(manifest: Manifest, flat: np.ndarray) -> dict[str, np.ndarray]:
    """Views of the forward graph's `logits`, or of its gradient: see `manifest.outputs`."""
    views, start = {}, 0
    for tensor in manifest.outputs:
        views[tensor.name] = flat[start : start + tensor.size].reshape(tensor.shape)
        start += tensor.size
    return views


def _whole_slices(marked: np.ndarray) -> np.ndarray:
    """Along the axis where that keeps the most, the slices that are marked throughout."""
    axes = range(marked.ndim)
    slices = [marked.all(tuple(a for a in axes if a != axis), keepdims=True) for axis in axes]
    return np.broadcast_to(max(slices, key=np.mean, default=marked), marked.shape)
