"""A method's figures beside the frozen model's, from the same frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from edge_tta.methods.parts import forgetting

from .data.trial import UNLABELLED, Trial
from .records import Record

FEWEST_GROUPS = 5
CONFIDENCE_BINS = 10
ALARM = 0.9
STRETCH = 2000

Runs = Sequence[tuple[Trial, Record]]
"""One method on one kind of stream, in one order or several."""


@dataclass(frozen=True)
class Scores:
    """In percent, over the labelled frames."""

    accuracy: float
    mean_recall: float
    confident_errors: float  # wrong, with a confidence above ALARM
    calibration_error: float
    recall: dict[int, float]  # by class number
    calibration: list[tuple[float, float, int]]  # confidence, accuracy and frames, for each bin
    forgetting: dict[str, float]  # the six scores, from 0 to 1
    forgetting_by_class: dict[int, dict[str, float]]


@dataclass(frozen=True)
class Outcome:
    """What a comparison says for any task."""

    stream: str
    shift: str
    method: str
    orders: int
    frames: int  # the labelled ones
    independent: int  # the images or time ranges behind them
    gain: float  # points of accuracy, or of the task's own measure
    interval: tuple[float, float] | None  # 95%; None with too few independent frames
    verdict: str
    shifted: float | None  # the percentage of frames at which health said so
    active: float
    learned: float
    forward_passes: float  # for each frame
    backward_passes: float
    resets: int


@dataclass(frozen=True)
class Comparison(Outcome):
    recall_gain: float  # points of mean recall, in which a rare class counts as much as any
    recall_interval: tuple[float, float] | None
    worst_stretch: float | None  # the lowest gain over STRETCH labelled frames in a row
    frozen: Scores
    adapted: Scores


def conduct(method: str, runs: Runs) -> dict[str, Any]:
    """The fields of an `Outcome` that don't depend on the answers."""
    scored = np.concatenate([trial.labels for trial, _ in runs]) != UNLABELLED
    groups = np.concatenate([trial.groups for trial, _ in runs])[scored]
    shifted, active = (_column(runs, name)[scored] for name in ("shifted", "active"))

    def total(name: str) -> int:
        return sum(int(record[name][-1]) for _, record in runs)

    return {
        "stream": runs[0][0].stream,
        "shift": runs[0][0].shift,
        "method": method,
        "orders": len(runs),
        "frames": len(groups),
        "independent": len(np.unique(groups)),
        "shifted": None if np.isnan(shifted).all() else 100 * float(np.mean(shifted == 1)),
        "active": 100 * float(active.mean()),
        "learned": 100 * total("learned_frames") / len(scored),
        "forward_passes": total("forward_passes") / len(scored),
        "backward_passes": total("backward_passes") / len(scored),
        "resets": total("resets"),
    }


def compare(method: str, runs: Runs, classes: int) -> Comparison:
    labels = np.concatenate([trial.labels for trial, _ in runs])
    groups = np.concatenate([trial.groups for trial, _ in runs])
    scored = labels != UNLABELLED

    def scores(prefix: str) -> Scores:
        names = "index", *forgetting.Standing._fields
        answers = {name: _column(runs, prefix + name)[scored] for name in names}
        return score(labels[scored], answers, classes)

    gains = [gain_by_frame(*run) for run in runs]
    gain, groups = np.concatenate(gains), groups[scored]
    interval = paired_interval(gain, groups)
    rarity = 1 / np.bincount(labels[scored])[labels[scored]]
    stretches = [moving_mean(each, STRETCH).min() for each in gains if len(each) >= STRETCH]
    return Comparison(
        **conduct(method, runs),
        gain=float(gain.mean()),
        interval=interval,
        verdict=verdict(interval),
        recall_gain=float(np.average(gain, weights=rarity)),
        recall_interval=paired_interval(gain, groups, rarity),
        worst_stretch=float(min(stretches)) if stretches else None,
        frozen=scores("frozen_"),
        adapted=scores(""),
    )


def _column(runs: Runs, name: str) -> np.ndarray:
    return np.concatenate([record[name] for _, record in runs])


def gain_by_frame(trial: Trial, record: Record) -> np.ndarray:
    """100, 0 or -100 for each labelled frame."""
    adapted, frozen = (100.0 * (record[key] == trial.labels) for key in ("index", "frozen_index"))
    return (adapted - frozen)[trial.labels != UNLABELLED]


def moving_mean(values: np.ndarray, length: int) -> np.ndarray:
    sums = np.concatenate([[0], np.cumsum(values)])
    return (sums[length:] - sums[:-length]) / length


def paired_interval(
    gains: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float] | None:
    """95% for the mean gain. Whole groups are the observations, since their frames go together."""
    weights = np.ones(len(gains)) if weights is None else weights / weights.mean()
    member = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(member, weights)
    # A few long groups outweigh many short ones, so they count as few.
    typical, mean = float(np.sum(sizes**2) / len(gains)), float(np.mean(weights * gains))
    count = len(gains) / typical
    if count < FEWEST_GROUPS:
        return None
    # As if half a group had been won and half a group lost too, so that no interval is empty.
    spread = np.sum(np.bincount(member, weights * (gains - mean)) ** 2) + (100 * typical) ** 2
    margin = student_t(count - 1) * float(spread * count / (count - 1)) ** 0.5 / len(gains)
    return max(mean - margin, -100), min(mean + margin, 100)


def student_t(freedom: float) -> float:
    """The 97.5% point, by a series that is within 0.3% from 4 degrees of freedom on."""
    z = NormalDist().inv_cdf(0.975)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def verdict(interval: tuple[float, float] | None) -> str:
    if interval and interval[0] > 0:
        return "helps"
    return "harms" if interval and interval[1] < 0 else "too little data"


def score(labels: np.ndarray, answers: Record, classes: int) -> Scores:
    right, confidence = answers["index"] == labels, answers["confidence"]
    hits = forgetting.by_class({"recall": 100.0 * right}, labels)
    recall = {label: means["recall"] for label, means in hits.items()}
    kept = forgetting.retention(answers["rank"], answers["log_probability"], confidence, classes)
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    calibration = [
        (100 * float(confidence[at].mean()), 100 * float(right[at].mean()), int(at.sum()))
        for at in (bins == number for number in np.unique(bins))
    ]
    return Scores(
        accuracy=100 * float(right.mean()),
        mean_recall=float(np.mean(list(recall.values()))),
        confident_errors=100 * float(np.mean(~right & (confidence > ALARM))),
        calibration_error=sum(abs(said - got) * n for said, got, n in calibration) / len(labels),
        recall=recall,
        calibration=calibration,
        forgetting=forgetting.overall(kept),
        forgetting_by_class=forgetting.by_class(kept, labels),
    )
