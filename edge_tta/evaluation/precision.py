"""A method's average precision beside the frozen model's, for detectors and multi-label heads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_tta.errors import EdgeTTAError

from .coco_scores import OVERLAPS
from .data.trial import UNLABELLED
from .metrics import FEWEST_GROUPS, Outcome, Runs, conduct, student_t, verdict
from .ranking import Ranking, mean_over_classes

RESAMPLES = 400
MOST_BLOCKS = 200
MEASURES = {"detect": "AP50", "multilabel": "mAP"}  # what the verdict is on


@dataclass(frozen=True)
class Precision:
    """In percent, over the classes that have a true object."""

    ap: float  # a detector's is the mean over IoU from 0.5 to 0.95
    ap50: float | None
    by_class: dict[int, float]  # the measure that the verdict is on, by class number

    @property
    def judged(self) -> float:
        return self.ap if self.ap50 is None else self.ap50


@dataclass(frozen=True)
class PrecisionComparison(Outcome):
    measure: str  # that `gain`, `interval` and `verdict` are of
    objects: int  # the true boxes or labels that count
    ap_gain: float
    ap_interval: tuple[float, float] | None
    frozen: Precision
    adapted: Precision


def compare_precision(method: str, runs: Runs, task: str) -> PrecisionComparison:
    detects, trial = task == "detect", runs[0][0]
    sides = [Ranking([record for _, record in runs], name, detects) for name in ("frozen_", "")]
    if not sides[0].classes:
        raise EdgeTTAError(
            f"No labelled object is in view in the stream {trial.stream}, so there is nothing to "
            "score. Raise --frames or --orders, or widen --roi."
        )
    groups = np.concatenate([trial.groups for trial, _ in runs])
    scored = np.concatenate([trial.labels for trial, _ in runs]) != UNLABELLED

    def tables(blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By side, overlap, weighting and class."""
        overlaps = range(OVERLAPS if detects else 1)
        return np.array([[side.by_class(blocks, weights, at) for at in overlaps] for side in sides])

    frozen, adapted = (
        Precision(
            ap=float(table.mean()),
            ap50=float(table[0].mean()) if detects else None,
            by_class=dict(zip(sides[0].classes, table[0].tolist(), strict=True)),
        )
        for table in tables(np.zeros_like(groups), np.ones((1, 1)))[:, :, 0]
    )
    blocks, weights = _resamples(groups, scored)
    gains = np.diff(mean_over_classes(tables(blocks, weights)), axis=0)[0]
    # A few images that stay long in view outweigh many brief ones, so they count as few.
    showing = np.bincount(groups[np.unique(sides[0].true_frames)]).astype(float)
    count = float(showing.sum() ** 2 / np.sum(showing**2))
    gain, ap_gain = adapted.judged - frozen.judged, adapted.ap - frozen.ap
    interval = _interval(gain, gains[0], count)
    return PrecisionComparison(
        **conduct(method, runs),
        gain=gain,
        interval=interval,
        verdict=verdict(interval),
        measure=MEASURES[task],
        objects=len(sides[0].true_frames),
        ap_gain=ap_gain,
        ap_interval=_interval(ap_gain, gains.mean(axis=0), count),
        frozen=frozen,
        adapted=adapted,
    )


def _resamples(groups: np.ndarray, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's block, and how often each resample draws each block.

    An image's frames stay together, and so do neighbouring images, which are often alike.
    """
    images = np.unique(groups[scored])
    count = min(len(images), MOST_BLOCKS)
    blocks = np.where(scored, np.searchsorted(images, groups) * count // len(images), 0)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return blocks, draws.astype(float)


def _interval(gain: float, resampled: np.ndarray, images: float) -> tuple[float, float] | None:
    """95%, from the bootstrap's spread. Its percentiles would be off centre for rare classes."""
    if images < FEWEST_GROUPS:
        return None
    # As for top-1: as if half an image had been won and half lost too, so that none is empty.
    variance = (float(np.nanvar(resampled)) + (100 / images) ** 2) * images / (images - 1)
    margin = student_t(min(images, MOST_BLOCKS) - 1) * variance**0.5
    return max(gain - margin, -100), min(gain + margin, 100)
