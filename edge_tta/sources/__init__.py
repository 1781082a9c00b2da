"""Frames from a camera, a URL, a GStreamer pipeline, a video, an image or a folder of images."""

from __future__ import annotations

import os
import re
from pathlib import Path

import cv2

from edge_tta.errors import EdgeTTAError
from edge_tta.synthetic import synthetic_frames

from .capture import Target, open_video
from .images import IMAGE_SUFFIXES, image_files, read_image, read_images
from .live import LiveStream
from .secrets import hide_secrets
from .stream import SourceFrame, Stream

__all__ = [
    "IMAGE_SUFFIXES",
    "SourceFrame",
    "Stream",
    "image_files",
    "open_source",
    "read_image",
    "read_images",
    "synthetic_frames",
]


def open_source(source: str) -> Stream:
    """A file gives every frame. A live source gives its newest, and reconnects for ever."""
    stream = prepare_source(source)
    if isinstance(stream, LiveStream):
        stream.wait_for_first_frame()
    return stream


def prepare_source(source: str) -> Stream:
    """As `open_source`, but a live source connects only when it is first asked for a frame."""
    if target := _live_target(source):
        return LiveStream(target)
    if not source or not os.path.exists(source):  # noqa: PTH110 (Path raises for a long name)
        mistyped_url = ":" in source or "?" in source
        shown = hide_secrets(source) if mistyped_url else source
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
        stream = Stream(iter(()), len(files))
        stream.frames = read_images(files, stream.count_unreadable)
        return stream
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Stream(iter([SourceFrame(read_image(path), path)]), 1)
    return open_video(path)


def source_name(source: str) -> str:
    """What to call a source in logs and results: never a password."""
    return source if os.path.exists(source) else hide_secrets(source)  # noqa: PTH110


def _live_target(source: str) -> Target | None:
    name = source_name(source)
    if os.path.exists(source):  # noqa: PTH110
        path = Path(source).absolute()
        if path.is_fifo():
            return Target(str(path), cv2.CAP_FFMPEG, name, "pipe")
        return Target(str(path), cv2.CAP_V4L2, name, "camera") if path.is_char_device() else None
    if re.fullmatch(r"[0-9]{1,4}", source):
        return Target(int(source), cv2.CAP_ANY, f"camera {source}", "camera")
    if re.match(r"/dev/(video\d|v4l/)", source):  # unplugged for now
        return Target(source, cv2.CAP_V4L2, name, "camera")
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", source):
        # FFmpeg knows its protocols in lower case only.
        url = scheme[0].lower() + source[scheme.end() :]
        return Target(url, cv2.CAP_FFMPEG, name, "url")
    if re.search(r"!\s*appsink", source):
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise EdgeTTAError(
                "This OpenCV was built without GStreamer, as PyPI's are, so it cannot run a "
                "pipeline. Use the system's OpenCV, or give the camera's index or URL."
            )
        return Target(source, cv2.CAP_GSTREAMER, name, "pipeline")
    if " ! " in source:
        raise EdgeTTAError(
            f"The GStreamer pipeline {name!r} has no appsink. "
            "End it with: ! videoconvert ! video/x-raw,format=BGR ! appsink"
        )
    return None
