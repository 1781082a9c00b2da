"""Draws one frame of the demo's video."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from edge_tta.adapter import Result

from .comparison import Comparison, DemoFrame

WIDTH, HEIGHT = 1024, 704
MARGIN, PANEL = 20, 314
PICTURE_TOP, PLOT_TOP, PLOT_HEIGHT = 78, 500, 160
SMOOTHING = 50  # frames

Colour = tuple[int, int, int]
BACKGROUND, PLOT, SHIFTED = (28, 24, 22), (44, 39, 36), (62, 54, 50)
TEXT, FAINT = (240, 240, 240), (165, 160, 155)
RIGHT, WRONG, RESET = (120, 215, 120), (105, 105, 245), (215, 130, 215)
MODEL_COLOURS = ((70, 170, 255), (255, 200, 90))


def draw(comparison: Comparison, shown: DemoFrame) -> np.ndarray:
    canvas = np.full((HEIGHT, WIDTH, 3), BACKGROUND, np.uint8)
    frozen, adapted = comparison.models
    stats = adapted.camera.stats
    state = f"{comparison.shift}, severity {shown.severity}" if shown.severity else "clean"
    _write(canvas, f"Frame {stats.frames}: {state}", MARGIN, 34, TEXT, 0.7)
    counts = (
        f"learned from {stats.learned_frames}   updates {stats.updates}   resets {stats.resets}"
    )
    _write(canvas, counts, _left(2), 24, FAINT)
    doing = "adapting" if stats.health.active else "idle: the frozen model answers"
    _write(canvas, doing, _left(2), 44, FAINT)

    _panel(canvas, 0, "undamaged, for reference", FAINT, shown.clean, shown.reference, TEXT)
    for index, scored in enumerate(comparison.models):
        verdict = RIGHT if scored.agreed[-1] else WRONG
        colour, result = MODEL_COLOURS[index], shown.results[index]
        _panel(canvas, index + 1, scored.name, colour, shown.shifted, result, verdict)

    plots = {
        "agreement with the reference, %": [100 * _smooth(c.agreed) for c in (frozen, adapted)],
        "entropy": [_smooth(c.entropy) for c in (frozen, adapted)],
        "concentration": [np.array(c.concentration) for c in (frozen, adapted)],
    }
    for column, (title, curves) in enumerate(plots.items()):
        _plot(canvas, column, title, curves, comparison)
    _write(
        canvas, "Time runs left to right. The lighter area is shifted.", MARGIN, HEIGHT - 16, FAINT
    )
    _write(canvas, "| marks a reset", _left(2), HEIGHT - 16, RESET)
    return canvas


def _panel(
    canvas: np.ndarray,
    column: int,
    title: str,
    title_colour: Colour,
    picture: np.ndarray,
    result: Result,
    verdict: Colour,
) -> None:
    left, bottom = _left(column), PICTURE_TOP + PANEL
    _write(canvas, title, left, PICTURE_TOP - 10, title_colour, 0.6)
    enlarged = cv2.resize(picture, (PANEL, PANEL), interpolation=cv2.INTER_NEAREST)
    canvas[PICTURE_TOP:bottom, left : left + PANEL] = enlarged
    _write(canvas, result.label.split(",")[0][:24], left, bottom + 30, verdict, 0.7)
    bar = canvas[bottom + 44 : bottom + 52, left : left + PANEL - 50]
    bar[:] = PLOT
    bar[:, : round(result.confidence * bar.shape[1])] = verdict
    _write(canvas, f"{result.confidence:.0%}", left + PANEL - 42, bottom + 53, FAINT)


def _plot(
    canvas: np.ndarray,
    column: int,
    title: str,
    curves: Sequence[np.ndarray],
    comparison: Comparison,
) -> None:
    left = _left(column)
    _write(canvas, title, left, PLOT_TOP - 10, TEXT)
    area = np.full((PLOT_HEIGHT, PANEL, 3), PLOT, np.uint8)
    x = np.arange(len(comparison.severities)) * (PANEL - 1) // comparison.length
    if (shifted := x[np.flatnonzero(comparison.severities)]).size:
        area[:, shifted[0] : shifted[-1] + 1] = SHIFTED
    area[:, x[comparison.models[1].reset_frames]] = RESET
    if np.isfinite(curves).any():
        low, high = np.floor(np.nanmin(curves)), np.ceil(np.nanmax(curves))
        low -= low == high
        for curve, colour in zip(curves, MODEL_COLOURS, strict=True):
            y = np.interp(curve, (low, high), (PLOT_HEIGHT - 4, 4))
            points = np.column_stack([x, y])[np.isfinite(y)].astype(np.int32)
            cv2.polylines(area, [points], False, colour, 2, cv2.LINE_AA)
        _write(area, f"{high:g}", PANEL - 34, 16, FAINT)
        _write(area, f"{low:g}", PANEL - 34, PLOT_HEIGHT - 6, FAINT)
    canvas[PLOT_TOP : PLOT_TOP + PLOT_HEIGHT, left : left + PANEL] = area


def _smooth(values: Sequence[float]) -> np.ndarray:
    def trailing_sum(series: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.convolve(series, np.ones(SMOOTHING))[: len(values)]

    return trailing_sum(values) / trailing_sum(np.ones(len(values)))


def _left(column: int) -> int:
    return MARGIN + column * (PANEL + MARGIN)


def _write(
    image: np.ndarray, text: str, x: int, y: int, colour: Colour, scale: float = 0.48
) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)
