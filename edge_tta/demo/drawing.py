"""Draws one frame of the demo's video."""

from __future__ import annotations

import cv2
import numpy as np

from edge_tta.adapter import Result

from .agreement import confirmed
from .comparison import Comparison, DemoFrame

WIDTH, HEIGHT = 1024, 704
MARGIN, PANEL = 20, 314
PICTURE_TOP, PLOT_TOP, PLOT_HEIGHT = 84, 512, 156
PLOT_LEFT = 68
SMOOTHING = 30  # frames
MOST_LABELS = 3
FONT = cv2.FONT_HERSHEY_SIMPLEX

Colour = tuple[int, int, int]
BACKGROUND, PLOT, SHIFTED = (28, 24, 22), (44, 39, 36), (62, 54, 50)
TEXT, FAINT = (240, 240, 240), (165, 160, 155)
RIGHT, WRONG, RESET = (120, 215, 120), (105, 105, 245), (215, 130, 215)
MODEL_COLOURS = ((70, 170, 255), (255, 200, 90))


def draw(comparison: Comparison, shown: DemoFrame) -> np.ndarray:
    canvas = np.full((HEIGHT, WIDTH, 3), BACKGROUND, np.uint8)
    _heading(canvas, comparison)
    caption = _CAPTIONS[comparison.task]
    reference = "The true answer" if comparison.labelled else "Frozen, with no shift"
    panels = [
        (reference, FAINT, shown.clean, shown.reference),
        ("Frozen model", MODEL_COLOURS[0], shown.shifted, shown.results[0]),
        (f"Adapted ({comparison.method})", MODEL_COLOURS[1], shown.shifted, shown.results[1]),
    ]
    for column, (title, colour, picture, result) in enumerate(panels):
        verdicts = [RIGHT if same else WRONG for same in confirmed(result, shown.reference)]
        verdicts = verdicts if column else [TEXT] * len(verdicts)
        _write(canvas, title, _left(column), PICTURE_TOP - 10, colour, 0.7)
        _picture(canvas, column, picture, result, verdicts)
        caption(canvas[PICTURE_TOP + PANEL :, _left(column) :][:, :PANEL], result, verdicts)
    _timeline(canvas, comparison)
    return canvas


def _heading(canvas: np.ndarray, comparison: Comparison) -> None:
    frames = len(comparison.scores)
    severity = comparison.severities[frames - 1]
    state = f"{comparison.shift}, severity {severity:.2g}" if severity else "clean"
    _write(canvas, f"Frame {frames}: {state}", MARGIN, 34, TEXT, 0.8)
    health = comparison.camera.stats.health
    if health.active:
        doing = "correcting the shift" if health.shifted else "adapting"
    else:
        doing = "shift noticed: answers as frozen" if health.shifted else "idle: answers as frozen"
    _write(canvas, doing, _left(2), 34, TEXT if health.active else FAINT, 0.6)


def _picture(
    canvas: np.ndarray, column: int, picture: np.ndarray, result: Result, verdicts: list[Colour]
) -> None:
    zoom = PANEL / max(picture.shape[:2])
    height, width = (max(round(zoom * side), 1) for side in picture.shape[:2])
    sampling = cv2.INTER_LINEAR if zoom > 1 else cv2.INTER_AREA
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
    name = _short(result.label)
    scale = min(1.1, PANEL / max(cv2.getTextSize(name, FONT, 1, 2)[0][0], 1))
    _write(area, name, 0, 36, verdict, scale, weight=2)
    if result.scores.size:  # a true label has no confidence
        bar = area[52:60, : PANEL - 50]
        bar[:] = PLOT
        bar[:, : round(result.confidence * bar.shape[1])] = verdict
        _write(area, f"{result.confidence:.0%}", PANEL - 42, 61, FAINT)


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


def _timeline(canvas: np.ndarray, comparison: Comparison) -> None:
    title = "Right answers" if comparison.labelled else "Agreement with the left picture's answer"
    _write(canvas, f"{title}, last {SMOOTHING} frames", PLOT_LEFT, PLOT_TOP - 10, TEXT, 0.55)
    _write(canvas, "frozen", _left(2) + 150, PLOT_TOP - 10, MODEL_COLOURS[0], 0.55)
    _write(canvas, "adapted", _left(2) + 230, PLOT_TOP - 10, MODEL_COLOURS[1], 0.55)
    if comparison.reset_frames:
        _write(canvas, "| reset", _left(2) + 70, PLOT_TOP - 10, RESET, 0.55)
    area = np.full((PLOT_HEIGHT, WIDTH - MARGIN - PLOT_LEFT, 3), PLOT, np.uint8)
    x = np.arange(comparison.length + 1) * (area.shape[1] - 1) // comparison.length
    for phase in comparison.phases:
        left, right = x[phase.frames.start], x[phase.frames.stop]
        if phase.shifted:
            area[:, left:right] = SHIFTED
        if phase.frames:
            _write(canvas, phase.name, PLOT_LEFT + left + 4, HEIGHT - 14, FAINT, 0.55)
    area[:, x[comparison.reset_frames]] = RESET
    top, bottom = 6, PLOT_HEIGHT - 6
    # The frozen line is the wider, so that both show where they are the same.
    lines = zip(np.transpose(comparison.scores), MODEL_COLOURS, (5, 2), strict=True)
    for scores, colour, width in lines:
        y = np.interp(_smooth(scores), (0, 1), (bottom, top))
        points = np.column_stack([x[: len(y)], y]).astype(np.int32)
        cv2.polylines(area, [points], False, colour, width, cv2.LINE_AA)
    canvas[PLOT_TOP : PLOT_TOP + PLOT_HEIGHT, PLOT_LEFT:-MARGIN] = area
    _write(canvas, "100%", MARGIN, PLOT_TOP + top + 6, FAINT)
    _write(canvas, "0%", MARGIN + 18, PLOT_TOP + bottom + 4, FAINT)


def _smooth(values: np.ndarray) -> np.ndarray:
    def trailing_sum(series: np.ndarray) -> np.ndarray:
        return np.convolve(series, np.ones(SMOOTHING))[: len(values)]

    return trailing_sum(values) / trailing_sum(np.ones(len(values)))


def _left(column: int) -> int:
    return MARGIN + column * (PANEL + MARGIN)


def _write(
    image: np.ndarray,
    text: str,
    x: int,
    y: int,
    colour: Colour,
    scale: float = 0.48,
    weight: int = 1,
) -> None:
    cv2.putText(image, text, (x, y), FONT, scale, colour, weight, cv2.LINE_AA)
