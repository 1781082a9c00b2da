"""Decoded frames as a player shows them: deinterlaced, with square pixels, and upright."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, cast

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .limits import check_pixels
from .stream import SourceFrame

TimedFrame = tuple[av.VideoFrame, float]

# Kinds of side data, such as EXIF, that make PyAV 17 fail to list any of a frame's.
_NEWER_SIDE_DATA = range(28, 40)


def shown(
    frames: Iterable[TimedFrame], stream: av.VideoStream, name: str, raw_values: bool
) -> Iterator[SourceFrame]:
    """BGR. Grey and RGB keep their values if they have 16 bits, or over 8 with `raw_values`."""
    converter = VideoReformatter()
    declared = stream.codec_context.width, stream.codec_context.height
    for (size, *_, interlaced), alike in itertools.groupby(frames, lambda each: _form(each[0])):
        first = next(alike)
        # The container's word comes first, but it describes only the start of a stream.
        aspect = (stream if size == declared else stream.codec_context).sample_aspect_ratio
        width = max(round(size[0] * (aspect or 1)), 1)
        check_pixels(max(width, size[0]) * size[1], name)
        matrix, bits = _display_matrix(first[0]), _sensor_bits(first[0].format)
        deep = bits == 16 or (raw_values and bits > 8)
        run: Iterator[TimedFrame] = itertools.chain([first], alike)  # noqa: B031
        for frame, seconds in _deinterlaced(run) if interlaced else run:
            layout = "bgr48le" if deep else "bgr24"
            if deep and len(frame.format.components) == 1:  # by way of colour, values would move
                layout = "gray16le"
            image: np.ndarray = converter.reformat(
                frame, width, size[1], layout, interpolation="BICUBIC", threads=1
            ).to_ndarray()
            if deep:
                image = (np.dstack([image] * 3) if image.ndim == 2 else image) >> (16 - bits)
            yield SourceFrame(_upright(image, matrix), time=seconds)


def _form(frame: av.VideoFrame) -> tuple[tuple[int, int], str, int, bool]:
    """A stream may change any of these as it plays."""
    return (frame.width, frame.height), frame.format.name, frame.rotation, frame.interlaced_frame


def _sensor_bits(layout: av.VideoFormat) -> int:
    """0 for YUV and floats, whose black and white are fixed."""
    plain = layout.is_rgb or layout.name.startswith(("gray", "ya"))
    bits = layout.components[0].bits
    return bits if plain and bits <= 16 and "f16" not in layout.name else 0


def _deinterlaced(frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    """One for each, a frame later."""
    first = next(frames)
    graph, times = _graph(first[0], [("yadif", "mode=send_frame")]), deque[float]()
    for frame, seconds in itertools.chain([first], frames, [(None, 0.0)]):
        graph.vpush(frame)
        times.append(seconds)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.vpull(), times.popleft()


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Its top left corner, which takes a stored (x, y) to the shown one."""
    graph = _graph(frame, [("sidedata", f"mode=delete:type={kind}") for kind in _NEWER_SIDE_DATA])
    graph.vpush(frame)
    data = graph.vpull().side_data.get("DISPLAYMATRIX")
    if data is None:
        return np.eye(2)
    return np.frombuffer(bytes(cast(Any, data)), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _upright(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image, matrix = cv2.transpose(image), matrix[::-1]
    if matrix[0, 0] < 0:
        image = cv2.flip(image, 1)
    if matrix[1, 1] < 0:
        image = cv2.flip(image, 0)
    return np.ascontiguousarray(image)


def _graph(like: av.VideoFrame, filters: list[tuple[str, str]]) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{like.width}x{like.height}",
        pix_fmt=like.format.name,
        time_base=str(like.time_base or Fraction(1)),
        colorspace=str(like.colorspace),
        range=str(like.color_range),
    )
    steps = [graph.add(name, settings) for name, settings in filters]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    return graph
