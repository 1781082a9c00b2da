"""Noticing that a camera shows nothing, as when its lens is covered."""

from __future__ import annotations

import math
import time

import cv2
import numpy as np

from .stream import SourceFrame

COVERED_AFTER, CLEAR_AFTER = 3.0, 1.0  # seconds
LOOK_EVERY = 0.25  # seconds; an image file, which has no time, counts as this long
CELLS, CELL_PIXELS = 24, 16  # along a picture's shorter side
OVERLAY_BAND = 1 / 6  # of the height, at the top and the bottom, where cameras write the time
WHITE, INK_STEP = 200, 40  # grey levels; writing stays this bright or sharp when the scene fades
LEAST_DETAIL = 0.6  # grey levels; bare asphalt at a quarter of its light has a little more
MOST_NOISE = 25  # grey levels; any more is the scene's own texture
STRAY_CELLS = 2


def is_blank(image: np.ndarray) -> bool:
    """Whether a picture holds only noise and smooth shading, such as light through a hand."""
    step = max(min(image.shape[:2]) // (CELLS * CELL_PIXELS), 1)
    samples = image[::step, ::step]
    side = max(min(samples.shape[:2]) // CELLS, 1)
    rows, columns = samples.shape[0] // side, samples.shape[1] // side
    if min(rows, columns) < 5:
        return False
    grey = cv2.cvtColor(samples[: rows * side, : columns * side], cv2.COLOR_BGR2GRAY)
    pixels = grey.astype(np.float32)
    # For noise, the median step between two pixels is close to its deviation.
    noise = min(float(np.median(np.abs(np.diff(pixels[::side])))), MOST_NOISE) if side > 1 else 0
    cells = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    band = round(rows * OVERLAY_BAND)
    top = band * _may_be_writing(pixels[: band * side], noise)
    bottom = rows - band * _may_be_writing(pixels[-band * side :], noise)
    continued = np.pad(cells[top:bottom], 1, "reflect", reflect_type="odd")  # a slope is no edge
    detail = np.abs(cv2.Laplacian(continued, cv2.CV_32F)[1:-1, 1:-1]) / 4
    # Each cell averages side x side pixels, and four deviations of that seldom come by chance.
    return bool((detail > LEAST_DETAIL + 4 * noise / side).sum() <= STRAY_CELLS)


def _may_be_writing(pixels: np.ndarray, noise: float) -> bool:
    return bool(pixels.max() >= WHITE or np.abs(np.diff(pixels)).max() > INK_STEP + 8 * noise)


class Cover:
    """Follows one source. A passing shadow or flash changes nothing."""

    def __init__(self) -> None:
        self.covered = False
        self.since = time.monotonic()  # when the pictures began to look as they do
        self._looked = -math.inf  # by the source's own clock
        self._turning: tuple[float, float] | None = None  # by that clock, and by ours

    def see(self, frame: SourceFrame) -> None:
        clock = frame.time if frame.arrived is None else frame.arrived
        if clock is None:
            clock = max(self._looked + LOOK_EVERY, 0)
        elif 0 <= clock - self._looked < LOOK_EVERY:
            return
        self._looked = clock
        if is_blank(frame.image) == self.covered:
            self._turning = None
            return
        began, since = self._turning = self._turning or (clock, time.monotonic())
        if clock - began >= (CLEAR_AFTER if self.covered else COVERED_AFTER):
            self.covered, self.since, self._turning = not self.covered, since, None
