"""Video files, pipes and network streams, through PyAV."""

from __future__ import annotations

import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from .depth import SURVEYED, Scale, ValueRange
from .display import TimedFrame, shown
from .limits import check_pixels
from .stream import SourceFrame, Stream, warn_if_cut_short
from .target import Target

log = logging.getLogger("edge_tta")

MOST_THREADS = 16  # as FFmpeg advises
MOST_BAD_READS = 10_000  # in a row; a reader may need one for each line of a damaged picture
SURVEYED_WHOLE = 256  # frames; a shorter video may have too few key frames to seek to
USUAL_FPS = 25
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and firewalls drop it
    "fflags": "-genpts",  # PyAV's default holds frames back, and misorders the times in an AVI
}


def open_video(path: Path, value_range: ValueRange | None) -> Stream:
    # An absolute path, or FFmpeg would take a name like "12:30.mp4" for a protocol.
    target = Target(str(path.absolute()), str(path), "video")
    scale = Scale(target.name, value_range, lambda: _survey(target))

    def frames() -> Iterator[SourceFrame]:
        for frame in video.frames():
            yield SourceFrame(scale.to_8_bits(frame.image), time=frame.time)
        warn_if_cut_short(target.name, video.shortfall())
        if stream.damaged:
            log.warning("Damaged frames that were skipped in %s: %d.", path, stream.damaged)

    stream = Stream(frames(), None)
    video = Video(target, None, stream.count_damaged, raw_values=value_range is not None)
    stream.length, stream.fps = video.length, video.fps
    return stream


def _survey(target: Target) -> Iterator[np.ndarray]:
    video = Video(target)
    if not video.seconds or (video.length or 0) <= SURVEYED_WHOLE:
        yield from (frame.image for frame in itertools.islice(video.frames(), SURVEYED_WHOLE))
        return
    for start in np.linspace(0, video.seconds, SURVEYED, endpoint=False):
        with suppress(ValueError), closing(Video(target, start=start).frames()) as frames:
            yield next(frames).image  # unless that part is damaged, or missing


class Video:
    """An open video that has given its first frame."""

    def __init__(
        self,
        target: Target,
        timeout: float | None = None,
        on_damaged: Callable[[], None] = lambda: None,
        raw_values: bool = False,
        start: float = 0,
        rejoining: bool = False,
    ) -> None:
        self.count = 0
        self.length: int | None = None  # only an estimate
        self.fps: float | None = None
        self.seconds: float | None = None  # as it declares
        self._target, self._timeout, self._on_damaged = target, timeout, on_damaged
        # FFmpeg would watch 20 frames to measure the rate, which takes a slow camera seconds.
        self._options = {**_OPTIONS, "fpsprobesize": "0"} if rejoining else _OPTIONS
        self._origin = self._reached = 0.0  # by the container's clock
        self._damaged = 0
        self._tail_lost = False
        self._rest = self._play(raw_values, start)
        if (first := next(self._rest, None)) is None:
            raise target.unreadable()
        self._first = [first]

    def frames(self) -> Generator[SourceFrame, None, None]:
        """In 8 or 16 bits. Closing this releases the source."""
        with closing(self._rest):
            yield self._first.pop()
            yield from self._rest

    def shortfall(self) -> str | None:
        """How much was read, if that is plainly less than the source declared."""
        played = max(self._reached - self._origin, 0)
        if self.seconds and played < 0.9 * self.seconds - 2 / (self.fps or USUAL_FPS):
            return f"{played:.1f} of about {self.seconds:.1f} s"
        return None

    def _play(self, raw_values: bool, start: float) -> Generator[SourceFrame, None, None]:
        try:
            # Each thread holds a frame back, so a live source gets no more than there are cores.
            for threads in min(os.cpu_count() or 1, MOST_THREADS), 1:
                with self._open() as container:
                    stream = self._choose_stream(container, threads)
                    if start:
                        container.seek(round((self._origin + start) * av.time_base))
                    timed = self._timed(self._decode(container, stream))
                    pictures = shown(timed, stream, self._target.name, raw_values)
                    for picture in itertools.islice(pictures, self.count, None):
                        self.count += 1
                        yield picture
                # At a damaged frame, PyAV gives up the last ones that other threads still hold.
                if not (self._tail_lost and threads > 1 and self._target.kind == "video"):
                    return
        except av.FFmpegError as error:
            cause = error.strerror  # the whole error quotes the address, with its password
        raise self._target.unreadable(cause)

    def _open(self) -> InputContainer:
        return av.open(
            str(self._target.address),
            container_options=self._options,
            timeout=self._timeout,
            metadata_errors="replace",  # cameras write their names in any encoding
        )

    def _choose_stream(self, container: InputContainer, threads: int) -> av.VideoStream:
        if not container.streams.video:
            raise self._target.unreadable("it has no picture")
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise self._target.unreadable("PyAV has no decoder for its codec")
        codec = stream.codec_context
        if codec.name == "ansi":  # FFmpeg would render a text file as a video of a terminal
            raise self._target.unreadable("it is text")
        check_pixels(codec.width * codec.height, self._target.name)
        stream.thread_type, codec.thread_count = "AUTO", threads

        # A bare stream has no times to average, and FFmpeg would say 25 whatever its codec does.
        average = None if container.start_time is None else stream.average_rate
        self.fps = float(average or stream.guessed_rate or 0) or None
        self._origin = (container.start_time or 0) / av.time_base
        seconds = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # whose duration FFmpeg shortens along with the file
            seconds = float(stream.frames * (stream.time_base or 0))
        elif "matroska" in container.format.name:  # whose duration counts from zero
            seconds -= self._origin
        self.seconds = seconds if seconds > 0 else None
        length = stream.frames or math.ceil(seconds * (self.fps or 0) - 0.01)
        self.length = length if 0 < length < 2**31 else None
        return stream

    def _decode(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """The frames that are whole."""
        heard, damaged, owed = time.monotonic(), 0, 0
        last_sent = last_decoded = -math.inf
        for packet in itertools.chain(self._packets(container), [None]):  # None drains the decoder
            # What a time-out shakes loose is old, and endless damage is as bad as silence.
            if self._timeout and time.monotonic() - heard >= self._timeout:
                return
            if packet is not None and packet.stream is not stream:
                continue
            try:
                frames, failed = stream.codec_context.decode(packet), False
            except av.FFmpegError:
                frames, failed = [], True
            whole = [frame for frame in frames if not frame.is_corrupt]
            # A live stream is joined anywhere, and can't be decoded until a key frame comes.
            if self.count or self._target.kind != "url":
                damaged += failed + len(frames) - len(whole)
            while self._damaged < damaged:  # a second pass meets the same ones again
                self._damaged += 1
                self._on_damaged()
            owed += (packet is not None) - failed - len(frames)
            last_decoded = max([last_decoded, *(f.pts for f in frames if f.pts is not None)])
            if packet is None:
                drained = last_decoded >= last_sent if last_sent > -math.inf else owed <= 0
                self._tail_lost = failed or not drained
            elif packet.pts is not None and not packet.is_discard:
                last_sent = max(last_sent, packet.pts)
            for frame in whole:
                frame.time_base = stream.time_base
                yield frame
                heard = time.monotonic()

    def _packets(self, container: InputContainer) -> Iterator[av.Packet]:
        """Of every stream, since the sound may go on after the picture in a file that is whole."""
        bad_reads = 0
        while bad_reads < MOST_BAD_READS:
            try:
                for packet in container.demux():
                    if not packet.size:
                        continue
                    bad_reads = 0
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is not None and packet.stream.type in ("video", "audio"):
                        end = float((stamp + (packet.duration or 0)) * packet.time_base)
                        self._reached = max(self._reached, end)
                    yield packet
                return
            except av.InvalidDataError:
                bad_reads += 1
            except av.FFmpegError:
                if self._target.kind == "video":
                    raise
                return  # the connection is lost

    def _timed(self, frames: Iterator[av.VideoFrame]) -> Iterator[TimedFrame]:
        """Seconds from the start, as a player's clock shows them."""
        step = 1 / (self.fps or USUAL_FPS)
        origin, previous = self._origin, None
        for frame in frames:
            stamp = frame.dts if frame.pts is None else frame.pts
            seconds = 0.0 if previous is None else previous + step
            if stamp is not None and frame.time_base:
                clock = float(stamp * frame.time_base)
                # Recordings that were joined start their clocks again, and a decoding time is late.
                if clock - origin < (previous or 0) or (previous is None and frame.pts is None):
                    origin = clock - seconds
                seconds = clock - origin
            yield frame, seconds
            previous = seconds
