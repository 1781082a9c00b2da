"""One picture for each stream: its measure over time and by class, and a classifier's others."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edge_tta.methods.parts.forgetting import Standing, retention

from .data.trial import UNLABELLED, Trial
from .metrics import Comparison, Outcome, Scores, moving_mean
from .precision import PrecisionComparison
from .ranking import Ranking, mean_over_classes
from .records import Record

MOST_CLASSES = 16
MOST_POINTS = 4000
MOST_STRETCHES, SHORTEST_STRETCH = 40, 30  # AP needs many frames for each point
FROZEN_COLOUR = "0.45"


def draw(
    path: Path,
    comparisons: Sequence[Outcome],
    runs: Iterable[tuple[Trial, Record]],
    labels: Sequence[str],
) -> None:
    """`runs` has the first order of each comparison."""
    first = comparisons[0]
    # A dollar sign in a label is not mathematics, and a glyph that the font lacks is no fault.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(12, 8), layout="constrained")
        figure.suptitle(textwrap.fill(f"{first.stream}: {first.shift.replace('+', ', ')}", 130))
        if ranked := [each for each in comparisons if isinstance(each, PrecisionComparison)]:
            _precision(figure, ranked, runs, labels)
        else:
            _accuracy(figure, [c for c in comparisons if isinstance(c, Comparison)], runs, labels)
        figure.savefig(path, dpi=100)


def _accuracy(
    figure: Figure,
    comparisons: Sequence[Comparison],
    runs: Iterable[tuple[Trial, Record]],
    labels: Sequence[str],
) -> None:
    series = [("frozen", comparisons[0].frozen, FROZEN_COLOUR)]
    series += [(each.method, each.adapted, f"C{n}") for n, each in enumerate(comparisons)]
    axes = figure.subplot_mosaic("tl;rc")
    methods = (each.method for each in comparisons)
    _over_time(axes["t"], axes["l"], zip(methods, runs, strict=True), len(labels))
    _by_class(axes["r"], "Recall", [(name, s.recall, colour) for name, s, colour in series], labels)
    _calibration(axes["c"], series)


def _precision(
    figure: Figure,
    comparisons: Sequence[PrecisionComparison],
    runs: Iterable[tuple[Trial, Record]],
    labels: Sequence[str],
) -> None:
    over_time, by_class = figure.subplots(2)
    first = comparisons[0]
    for number, (each, (trial, record)) in enumerate(zip(comparisons, runs, strict=True)):
        at = np.flatnonzero(trial.labels != UNLABELLED)
        stretches = np.array_split(at, min(len(at) // SHORTEST_STRETCH or 1, MOST_STRETCHES))
        ends = [stretch[-1] for stretch in stretches]
        blocks = np.searchsorted(ends[:-1], np.arange(len(trial.labels)))
        lines = [("frozen_", "frozen", FROZEN_COLOUR)] if number == 0 else []
        for prefix, name, colour in (*lines, ("", each.method, f"C{number}")):
            ranking = Ranking([record], prefix, interpolated=first.frozen.ap50 is not None)
            values = mean_over_classes(ranking.by_class(blocks, np.eye(len(ends))))
            over_time.plot(ends, values, "o-", color=colour, label=name)
        _mark_resets(over_time, record, number, each.method)
    recent = f"% in the last {len(stretches[-1])} labelled frames"
    over_time.set(title=first.measure, xlabel="frame", ylabel=recent, ylim=(-2, 102))
    over_time.legend(fontsize="small")
    series = [("frozen", first.frozen.by_class, FROZEN_COLOUR)]
    series += [(each.method, each.adapted.by_class, f"C{n}") for n, each in enumerate(comparisons)]
    _by_class(by_class, first.measure.removeprefix("m"), series, labels)


def _mark_resets(axes: Axes, record: Record, number: int, method: str) -> None:
    resets = np.flatnonzero(np.diff(record["resets"], prepend=0))
    if resets.size:
        heights = np.full(resets.size, 2 + 3 * number)
        axes.plot(resets, heights, "^", color=f"C{number}", label=f"{method} resets")


def _over_time(
    accuracy: Axes, log_tlr: Axes, runs: Iterable[tuple[str, tuple[Trial, Record]]], classes: int
) -> None:
    for number, (method, (trial, record)) in enumerate(runs):
        at = np.flatnonzero(trial.labels != UNLABELLED)
        length = max(1, min(len(at) // 8, 1000), len(at) // 500)
        shown = np.s_[:: len(at) // MOST_POINTS + 1]
        times = at[length - 1 :][shown]
        gaps = 1 + np.flatnonzero(np.diff(times) > length + shown.step)  # with no labelled frames
        lines = [("frozen_", "frozen", FROZEN_COLOUR)] if number == 0 else []
        for prefix, name, colour in (*lines, ("", method, f"C{number}")):
            rank, log_probability, confidence = (record[prefix + key] for key in Standing._fields)
            kept = retention(rank, log_probability, confidence, classes)["log_tlr"]
            right = 100 * (record[f"{prefix}index"] == trial.labels)
            for axes, values in ((accuracy, right), (log_tlr, kept)):
                means = np.insert(moving_mean(values[at], length)[shown], gaps, np.nan)
                axes.plot(np.insert(times, gaps, times[gaps]), means, color=colour, label=name)
        _mark_resets(accuracy, record, number, method)
    recent = f"of the last {length} labelled frames"
    accuracy.set(title="Accuracy", xlabel="frame", ylabel=f"% right {recent}", ylim=(-2, 102))
    log_tlr.set(title="Log-TLR", xlabel="frame", ylabel=f"mean {recent}", ylim=(-0.02, 1.02))
    accuracy.legend(fontsize="small")


def _by_class(
    axes: Axes,
    measure: str,
    series: Sequence[tuple[str, dict[int, float], str]],
    labels: Sequence[str],
) -> None:
    frozen = series[0][1]
    classes = list(frozen)
    title = f"{measure} by class"
    if len(classes) > MOST_CLASSES:
        classes.sort(key=lambda label: series[1][1][label] - frozen[label])
        classes = classes[: MOST_CLASSES // 2] + classes[-MOST_CLASSES // 2 :]
        title += f": where {series[1][0]} loses and gains most"
    height = 0.8 / len(series)
    for number, (_, scores, colour) in enumerate(series):
        places = np.arange(len(classes)) + (number + 0.5) * height - 0.4
        axes.barh(places, [scores[label] for label in classes], height, color=colour)
    axes.set_yticks(range(len(classes)), [labels[label][:24] for label in classes])
    axes.set(title=title, xlabel="%", xlim=(0, 100))
    axes.invert_yaxis()


def _calibration(axes: Axes, series: Sequence[tuple[str, Scores, str]]) -> None:
    axes.plot([0, 100], [0, 100], ":", color="black", linewidth=1)
    for name, scores, colour in series:
        said, got, _ = np.transpose(scores.calibration)
        axes.plot(
            said, got, "o-", color=colour, label=f"{name}: off by {scores.calibration_error:.1f}"
        )
    axes.set(title="Calibration", xlabel="confidence, %", ylabel="accuracy, %")
    axes.legend(fontsize="small")
