"""Frames from a camera, a URL, a GStreamer pipeline, a video, an image or a folder of images."""

from __future__ import annotations

import logging
import math
import os
import re
from pathlib import Path

import cv2

from edge_tta.errors import EdgeTTAError
from edge_tta.synthetic import synthetic_frames

from .depth import ValueRange
from .folders import image_files, measure_range, open_image, open_images, read_images
from .images import IMAGE_SUFFIXES, read_image
from .live import LiveStream
from .pace import Pace
from .region import Region
from .secrets import hide_secrets
from .stream import SourceFrame, Stream
from .target import Target

__all__ = [
    "IMAGE_SUFFIXES",
    "Region",
    "SourceFrame",
    "Stream",
    "ValueRange",
    "image_files",
    "measure_range",
    "open_source",
    "read_image",
    "read_images",
    "synthetic_frames",
]

log = logging.getLogger("edge_tta")


def open_source(source: str, value_range: ValueRange | tuple[int, int] | None = None) -> Stream:
    """A file gives every frame. A live source gives its newest, and reconnects for ever.

    `value_range` is the 16-bit values that become black and white.
    """
    if isinstance(value_range, tuple):
        value_range = ValueRange(*value_range)
    stream = prepare_source(source, value_range)
    if isinstance(stream, LiveStream):
        stream.wait_for_first_frame()
    return stream


def prepare_source(
    source: str, value_range: ValueRange | None = None, fps: float | None = None
) -> Stream:
    """As `open_source`, but a live source connects only when it is first asked for a frame.

    `fps` thins a video by its timestamps, and a live source by the clock.
    """
    pace = Pace(fps)
    if target := _live_target(source):
        return LiveStream(target, value_range, pace)
    if not source or not os.path.exists(source):  # noqa: PTH110 (Path raises for a long name)
        shown = hide_secrets(source) if re.search("[:?]", source) else source  # a mistyped URL
        raise EdgeTTAError(
            f"{shown!r} does not exist. A source is a camera index, URL, "
            "GStreamer pipeline, video, image or folder."
        )
    path = Path(source)
    if path.is_dir():
        files = image_files(path)
        if not files:
            raise EdgeTTAError(
                f"The folder {path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})."
            )
        if fps:
            log.warning("Images have no times, so --fps leaves out none of those in %s.", path)
        return open_images(files, str(path), value_range)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return open_image(path, value_range)
    from .video import open_video  # only now, to spare cameras and images the memory

    stream = open_video(path, value_range)
    if fps:
        stream.frames = (frame for frame in stream.frames if pace.admits(frame.time))
        if stream.length and stream.fps and fps < stream.fps:
            stream.length = math.ceil(stream.length * fps / stream.fps)
    return stream


def source_name(source: str) -> str:
    """What to call a source in logs and results: never a password."""
    return source if os.path.exists(source) else hide_secrets(source)  # noqa: PTH110


def _live_target(source: str) -> Target | None:
    name = source_name(source)
    if os.path.exists(source):  # noqa: PTH110
        path = Path(source).absolute()
        if path.is_fifo():
            return Target(str(path), name, "pipe")
        return Target(str(path), name, "camera") if path.is_char_device() else None
    if re.fullmatch(r"[0-9]{1,4}", source):
        return Target(int(source), f"camera {source}", "camera")
    if re.match(r"/dev/(video\d|v4l/)", source):  # unplugged for now
        return Target(source, name, "camera")
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", source):
        # FFmpeg knows its protocols in lower case only.
        url = scheme[0].lower() + source[scheme.end() :]
        return Target(url, name, "url")
    if re.search(r"!\s*appsink", source):
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise EdgeTTAError(
                "This OpenCV was built without GStreamer, as PyPI's are, so it cannot run a "
                "pipeline. Use the system's OpenCV, or give the camera's index or URL."
            )
        return Target(source, name, "pipeline")
    if " ! " in source:
        raise EdgeTTAError(
            f"The GStreamer pipeline {name!r} has no appsink. "
            "End it with: ! videoconvert ! video/x-raw,format=BGR ! appsink"
        )
    return None
