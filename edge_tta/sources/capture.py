"""Local cameras and GStreamer pipelines, through OpenCV."""

from __future__ import annotations

import time
from collections.abc import Generator

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError

from .limits import check_pixels
from .stream import SourceFrame
from .target import Target


class Capture:
    """An open camera or pipeline that has given its first frame."""

    def __init__(self, target: Target, timeout: float) -> None:
        # Given a time-out that it doesn't support, OpenCV opens nothing. Drivers have their own.
        self._name, self._timeout = target.name, timeout if target.kind == "pipeline" else None
        self._capture = _open(target, self._timeout)
        get = self._capture.get
        try:
            check_pixels(get(cv2.CAP_PROP_FRAME_WIDTH) * get(cv2.CAP_PROP_FRAME_HEIGHT), self._name)
            self._next = self._read()
            if self._next is None:
                raise target.unreadable()
        except EdgeTTAError:
            self._capture.release()
            raise
        length, fps = get(cv2.CAP_PROP_FRAME_COUNT), get(cv2.CAP_PROP_FPS)
        self.length = int(length) if 0 < length < 2**31 else None  # only an estimate
        self.fps = fps if fps > 0 else None
        self.count = 0

    def frames(self) -> Generator[SourceFrame, None, None]:
        """In 8 or 16 bits. Closing this releases the source."""
        try:
            while self._next is not None:
                self.count += 1
                yield SourceFrame(self._next)
                self._next = self._read()
        finally:
            self._capture.release()

    def shortfall(self) -> str | None:
        """How much was read, if that is plainly less than the source declared."""
        if self.length and self.count < 0.9 * self.length - 2:
            return f"{self.count} of about {self.length} frames"
        return None

    def _read(self) -> np.ndarray | None:
        start = time.monotonic()
        ok, image = self._capture.read()
        # A read that times out still succeeds, with an old frame, while the decoder holds any.
        if not ok or (self._timeout and time.monotonic() - start >= self._timeout):
            return None
        # A pipeline may end in any format. Planar YUV looks like grey of half again the height.
        if image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] >= 3:
            return image[..., :3]
        height = self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if image.dtype in (np.uint8, np.uint16) and image.ndim == 2 and image.shape[0] == height:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        raise EdgeTTAError(
            f"{self._name} gives frames that are neither BGR nor grey. "
            "End a pipeline with: ! videoconvert ! video/x-raw,format=BGR ! appsink"
        )


def _open(target: Target, timeout: float | None) -> cv2.VideoCapture:
    try:
        str(target.address).encode()
    except UnicodeEncodeError:  # an argument may be any bytes, and OpenCV would crash on them
        raise target.unreadable() from None
    timeouts = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC
    settings = [n for key in timeouts for n in (key, round(timeout * 1000))] if timeout else []
    if isinstance(target.address, int):
        return cv2.VideoCapture(target.address, cv2.CAP_ANY, settings)
    backend = cv2.CAP_GSTREAMER if target.kind == "pipeline" else cv2.CAP_V4L2
    return cv2.VideoCapture(target.address, backend, settings)
