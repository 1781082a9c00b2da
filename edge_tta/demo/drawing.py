"""Draws one frame of the demo's video."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from edge_tta.adapter import Result

from .agreement import confirmed
from .comparison import CONCENTRATION, Comparison, DemoFrame

WIDTH, HEIGHT = 1024, 704
MARGIN, PANEL = 20, 314
PICTURE_TOP, PLOT_TOP, PLOT_HEIGHT = 78, 500, 160
SMOOTHING = 50  # frames
MOST_LABELS = 3
FONT = cv2.FONT_HERSHEY_SIMPLEX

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

    caption = _CAPTIONS[comparison.task]
    panels = [("undamaged, for reference", FAINT, shown.clean, shown.reference)]
    for scored, colour, result in zip(comparison.models, MODEL_COLOURS, shown.results, strict=True):
        panels.append((scored.name, colour, shown.shifted, result))
    for column, (title, colour, picture, result) in enumerate(panels):
        verdicts = [RIGHT if same else WRONG for same in confirmed(result, shown.reference)]
        verdicts = verdicts if column else [TEXT] * len(verdicts)
        _write(canvas, title, _left(column), PICTURE_TOP - 10, colour, 0.6)
        _picture(canvas, column, picture, result, verdicts)
        caption(canvas[PICTURE_TOP + PANEL :, _left(column) :][:, :PANEL], result, verdicts)

    plots = {
        "agreement with the reference, %": [100 * _smooth(c.agreed) for c in (frozen, adapted)]
    }
    for title in frozen.curves:
        values = (scored.curves[title] for scored in comparison.models)
        plots[title] = [np.array(v) if title == CONCENTRATION else _smooth(v) for v in values]
    for column, (title, curves) in enumerate(plots.items()):
        _plot(canvas, column, title, curves, comparison)
    _write(
        canvas, "Time runs left to right. The lighter area is shifted.", MARGIN, HEIGHT - 16, FAINT
    )
    _write(canvas, "| marks a reset", _left(2), HEIGHT - 16, RESET)
    return canvas


def _picture(
    canvas: np.ndarray, column: int, picture: np.ndarray, result: Result, verdicts: list[Colour]
) -> None:
    zoom = PANEL / max(picture.shape[:2])
    height, width = (max(round(zoom * side), 1) for side in picture.shape[:2])
    sampling = cv2.INTER_NEAREST if zoom > 1 else cv2.INTER_AREA
    shown = cv2.resize(picture, (width, height), interpolation=sampling)
    for row in reversed(range(len(result.boxes))):  # the best lies on top
        x1, y1, x2, y2 = (round(zoom * value) for value in result.boxes[row].tolist())
        cv2.rectangle(shown, (x1, y1), (x2, y2), verdicts[row], 2)
        name = _short(result.labels[row])
        (wide, high), below = cv2.getTextSize(name, FONT, 0.4, 1)
        x, y = min(x1, width - wide - 2), max(y1, high + below + 1)
        cv2.rectangle(shown, (x, y - high - below - 1), (x + wide + 2, y), verdicts[row], -1)
        _write(shown, name, x + 1, y - below, BACKGROUND, 0.4)
    top, left = PICTURE_TOP + (PANEL - height) // 2, _left(column) + (PANEL - width) // 2
    canvas[top : top + height, left : left + width] = shown


def _class_caption(area: np.ndarray, result: Result, verdicts: list[Colour]) -> None:
    verdict = verdicts[0] if verdicts else WRONG
    _write(area, _short(result.label), 0, 30, verdict, 0.7)
    bar = area[44:52, : PANEL - 50]
    bar[:] = PLOT
    bar[:, : round(result.confidence * bar.shape[1])] = verdict
    _write(area, f"{result.confidence:.0%}", PANEL - 42, 53, FAINT)


def _labels_caption(area: np.ndarray, result: Result, verdicts: list[Colour]) -> None:
    for row, verdict in enumerate(verdicts[:MOST_LABELS]):
        _write(area, _short(result.labels[row]), 0, 20 + 19 * row, verdict, 0.55)
        _write(area, f"{result.scores[row]:.0%}", PANEL - 42, 20 + 19 * row, FAINT)
    if not verdicts:
        _write(area, "no label", 0, 20, FAINT, 0.55)
    if (more := len(verdicts) - MOST_LABELS) > 0:
        _write(area, f"and {more} more", 0, 18 + 19 * MOST_LABELS, FAINT)


def _boxes_caption(area: np.ndarray, result: Result, verdicts: list[Colour]) -> None:
    _write(area, "1 box" if len(verdicts) == 1 else f"{len(verdicts)} boxes", 0, 30, TEXT, 0.7)
    for left, verdict, meaning in (0, RIGHT, "as undamaged"), (PANEL // 2, WRONG, "not so"):
        if count := verdicts.count(verdict):
            _write(area, f"{count} {meaning}", left, 53, verdict)


_CAPTIONS = {"classify": _class_caption, "multilabel": _labels_caption, "detect": _boxes_caption}


def _short(label: str) -> str:
    return label.split(",")[0][:24]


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
    cv2.putText(image, text, (x, y), FONT, scale, colour, 1, cv2.LINE_AA)
