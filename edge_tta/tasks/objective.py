"""How far a model's outputs are from those that it gave for the same picture in good conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edge_tta.formats.manifest import Manifest

RowScores = Callable[[Mapping[str, np.ndarray]], np.ndarray | None]
TINY = 1e-5  # the least probability, and the least variance, that counts


class Objective:
    """A squared error that needs no knowledge of the outputs, and that rehearsal minimises.

    Probabilities are compared as log odds. Otherwise finding nothing would be right nearly
    everywhere, and a model would learn to. One output often joins them with pixels, so each of the
    two kinds counts against its own variance. A detector's `row_scores` then gives half of the
    weight to the few rows that hold something.
    """

    def __init__(
        self,
        manifest: Manifest,
        examples: Sequence[np.ndarray],
        row_scores: RowScores | None = None,
    ) -> None:
        """`examples` are a few good outputs."""
        self._manifest, self._row_scores = manifest, row_scores
        self._probabilities = np.all([(each >= 0) & (each <= 1) for each in examples], axis=0)
        self._probabilities &= manifest.task not in ("classify", "multilabel")  # they give logits
        for part in parts(manifest, self._probabilities).values():
            part[...] = _whole_slices(part)
        compared = np.array([self._compared(each) for each in examples])
        self._weights, start, kinds = np.zeros_like(examples[0]), 0, 0
        for size in [tensor.size for tensor in manifest.outputs] or [manifest.classes]:
            at = np.arange(start, start := start + size)
            for kind in (at[self._probabilities[at]], at[~self._probabilities[at]]):
                if kind.size:
                    self._weights[kind] = 1 / (max(compared[:, kind].var(), TINY) * kind.size)
                    kinds += 1
        self._weights /= kinds

    def loss(self, outputs: np.ndarray, good: np.ndarray) -> float:
        """About 1 for outputs that say no more of the picture than a constant does."""
        errors = self._compared(outputs) - self._compared(good)
        return float(self._weighted(errors, outputs, good) @ errors)

    def gradient(self, outputs: np.ndarray, good: np.ndarray) -> np.ndarray:
        """It takes the rows' weights for constants."""
        errors, within = self._compared(outputs) - self._compared(good), outputs.clip(0, 1)
        slopes = (within == outputs) * (1 / (within + TINY) + 1 / (1 - within + TINY))
        slopes = np.where(self._probabilities, slopes, np.float32(1))
        return np.asarray(2 * self._weighted(errors, outputs, good) * slopes)

    def _compared(self, outputs: np.ndarray) -> np.ndarray:
        within = outputs.clip(0, 1)
        return np.where(self._probabilities, np.log((within + TINY) / (1 - within + TINY)), outputs)

    def _weighted(self, errors: np.ndarray, outputs: np.ndarray, good: np.ndarray) -> np.ndarray:
        weighted = self._weights * errors
        if self._row_scores:
            ours, theirs = (self._row_scores(parts(self._manifest, e)) for e in (outputs, good))
            if ours is not None and theirs is not None:
                scores = np.maximum(ours, theirs) + TINY  # a false box counts too
                for part in parts(self._manifest, weighted).values():
                    part *= (1 + scores / scores.mean()) / 2
        return np.asarray(weighted)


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
