"""A live source: a thread keeps its newest frame, and another reconnects it."""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from edge_tta.errors import EdgeTTAError

from .capture import Capture
from .depth import Scale, ValueRange
from .pace import Pace
from .status import State, Status
from .stream import SourceFrame, Stream, warn_if_cut_short
from .target import Target

if TYPE_CHECKING:
    from .video import Video

log = logging.getLogger("edge_tta")

TIMEOUT = 10.0  # seconds to connect, and then for each frame
FIRST_DELAY, LONGEST_DELAY = 0.5, 1.0  # from one try to the next; it doubles with each failure
STALL = 3.0  # seconds without a frame, or twice a slower source's own longest gap
GAP_DECAY = 0.999  # for each frame, so that one long gap is forgotten
TICK = 0.25  # seconds between looks at a connection
WATCHDOG = 2.5  # timeouts of silence, after which a reader has plainly ignored its own
MOST_STUCK = 4  # readers left inside a driver or FFmpeg, which nothing can end


class _Attempt:
    """One connection, and what its reader has to tell."""

    def __init__(self) -> None:
        self.heard = time.monotonic()
        self.frames = 0
        self.error: EdgeTTAError | None = None
        self.finished = False  # it was a recording, and that has ended
        self.abandoned = False


class LiveStream(Stream):
    """Also reads what only looks live, such as a video on a web server, and then drops nothing."""

    def __init__(self, target: Target, value_range: ValueRange | None, pace: Pace) -> None:
        super().__init__(self._frames(), length=None, status=Status("waiting"))
        self.timeout = TIMEOUT
        self.news = threading.Event()  # set when `poll` has something new; may be shared
        self._target, self._pace = target, pace
        self._scale = Scale(target.name, value_range)  # outlives each connection
        self._changed = threading.Condition()
        self._newest: SourceFrame | None = None
        self._has_worked = self._has_been_live = self._ended = self._jammed = False
        self._lost = False  # its connection, since the last frame
        self._last_frame = time.monotonic()
        self._longest_gap = 0.0
        self.closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep_connected, daemon=True)
        self._readers: list[threading.Thread] = []

    def poll(self) -> SourceFrame | None:
        self._start()
        with self._changed:
            frame, self._newest = self._newest, None
            self._changed.notify_all()
            if frame is None and self._ended:
                raise StopIteration
            return frame

    def wait_for_first_frame(self) -> None:
        self._start()
        with self._changed:
            self._changed.wait_for(lambda: self._has_worked or self.failure)
        if self.failure:
            self.close()
            raise self.failure

    def close(self) -> None:
        self.closed.set()
        with self._changed:
            self._ended = True
            self._announce()

    def join(self, seconds: float) -> bool:
        """Wait for a closed stream's readers. False if one is still blocked."""
        deadline = time.monotonic() + seconds
        for reader in self._readers:
            reader.join(max(deadline - time.monotonic(), 0))
        if stopped := not any(reader.is_alive() for reader in self._readers):
            atexit.unregister(self._before_exit)
        return stopped

    def _start(self) -> None:
        if self._keeper.ident is None:
            atexit.register(self._before_exit)
            self._keeper.start()

    def _before_exit(self) -> None:
        """A thread that returns from a library while Python shuts down aborts the process."""
        self.close()
        self.join(self.timeout)

    def _frames(self) -> Iterator[SourceFrame]:
        self._start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._ended)
                    if (frame := self._newest) is None:
                        return
                    self.poll()
                yield frame
        finally:
            self.close()

    def _announce(self) -> None:
        self._changed.notify_all()
        self.news.set()

    def _enter(self, state: State, reason: str, since: float) -> None:
        if (state, reason) != (self.status.state, self.status.reason):
            self.status = Status(state, reason, since)
            self.changes.append(self.status)
            self._announce()

    def _keep_connected(self) -> None:
        delay = FIRST_DELAY
        while not self.closed.is_set():
            began, attempt = time.monotonic(), self._attempt()
            with self._changed:
                attempt.abandoned = True
                if self.closed.is_set():
                    return
                self._conclude(attempt)
                self._announce()
            if self._ended:
                return
            delay = FIRST_DELAY if attempt.frames else delay
            # A try that timed out has waited already, and the camera may be back by now.
            self.closed.wait(delay if attempt.frames else began + delay - time.monotonic())
            delay = min(2 * delay, LONGEST_DELAY)

    def _conclude(self, attempt: _Attempt) -> None:
        error = attempt.error or self._target.unreadable()
        if not self._has_worked:
            self.failure = error
            self._enter("waiting", str(error).rstrip("."), self.status.since)
        elif attempt.finished:
            self._ended = True
        # One frame and no more is a snapshot URL, which is simply fetched again.
        elif attempt.frames != 1:
            if not self._lost:
                log.warning("%s stopped giving frames. Reconnecting.", self._target.name)
            self._lost = True
            if not attempt.frames:
                self._enter("down", str(error).rstrip("."), self._last_frame)
            elif self.connected:  # one that stalled is down only once a new connection fails
                self._enter("down", "its connection was lost", self._last_frame)

    def _notice_stall(self, attempt: _Attempt) -> None:
        with self._changed:
            patience = max(STALL, 2 * self._longest_gap)
            if self.connected and time.monotonic() - attempt.heard > patience:
                log.warning("%s has given no frame for %.0f s.", self._target.name, patience)
                self._enter("stalled", "it is connected, but sends no frames", self._last_frame)

    def _attempt(self) -> _Attempt:
        attempt = _Attempt()
        reader = threading.Thread(target=self._read, args=(attempt,), daemon=True)
        with self._changed:
            stuck = [thread for thread in self._readers if thread.is_alive()]
            if self.closed.is_set():
                return attempt
            if len(stuck) >= MOST_STUCK:
                if not self._jammed:
                    log.warning(
                        "%d connections to %s are stuck, so no more are tried until one ends. "
                        "Restart the run to free them.",
                        len(stuck),
                        self._target.name,
                    )
                self._jammed = True
                return attempt
            self._jammed = False
            reader.start()
            self._readers = [*stuck, reader]
        patience = float("inf") if self._target.kind == "pipe" else WATCHDOG * self.timeout
        while reader.is_alive() and time.monotonic() - attempt.heard < patience:
            reader.join(min(TICK, self.timeout / 4))
            self._notice_stall(attempt)
            # A camera that lost its power or its network may be back, and know nothing of this
            # connection. A recording would start again, and a device can be opened only once.
            replaceable = self._target.kind == "url" and self._has_been_live and attempt.frames > 1
            if replaceable and self.status.state == "stalled":
                break
        return attempt

    def _read(self, attempt: _Attempt) -> None:
        try:
            capture = self._connect()
            with closing(capture.frames()) as frames:
                for frame in frames:
                    arrived, recording = time.monotonic(), self._is_recording(capture)
                    if not self._hear(attempt, arrived, recording, capture.fps):
                        return
                    if not self._pace.admits(frame.time if recording else arrived):
                        continue
                    image = self._scale.to_8_bits(frame.image)
                    if recording:
                        self._wait_until_taken(attempt)
                        self._offer(SourceFrame(image, time=frame.time), attempt)
                    else:
                        self._offer(SourceFrame(image, arrived=arrived), attempt)
            attempt.finished = self._is_recording(capture)
            if attempt.finished:
                warn_if_cut_short(self._target.name, capture.shortfall())
        except EdgeTTAError as error:
            attempt.error = error
        except Exception as error:  # such as no memory for a frame; the next attempt may do better
            attempt.error = self._target.unreadable(type(error).__name__)  # its text may be secret

    def _connect(self) -> Capture | Video:
        if self._target.kind in ("camera", "pipeline"):
            return Capture(self._target, self.timeout)
        from .video import Video  # only now, to spare a local camera the memory

        timeout = self.timeout if self._target.kind == "url" else None
        raw_values, again = self._scale.given is not None, self._has_been_live
        return Video(self._target, timeout, self.count_damaged, raw_values, rejoining=again)

    def _is_recording(self, capture: Capture | Video) -> bool:
        """A live stream may declare the length of its first fragment, and then run past it."""
        if self._target.kind == "pipe":
            return True
        if self._target.kind == "camera" or str(self._target.address).startswith(("rt", "udp")):
            return False
        length = capture.length or 0
        return length > 1 and capture.count <= 1.1 * length + 2 and not self._has_been_live

    def _wait_until_taken(self, attempt: _Attempt) -> None:
        attempt.heard = float("inf")  # the model's slowness is not the source's silence
        with self._changed:
            self._changed.wait_for(lambda: self._newest is None or self._ended)

    def _hear(self, attempt: _Attempt, now: float, recording: bool, fps: float | None) -> bool:
        """Of a frame, wanted or not. False if this connection has been given up."""
        with self._changed:
            gap = now - attempt.heard
            if attempt.abandoned or self._ended:
                if attempt.frames and gap < self.timeout:  # only slow, as a stream in bursts is
                    self._longest_gap = max(gap, self._longest_gap)
                return False
            if self._has_worked and not self._lost:
                self._longest_gap = max(gap, GAP_DECAY * self._longest_gap)
            if not self.connected:
                if self._has_worked or self.failure:
                    log.info("Connected to %s.", self._target.name)
                back = f"it is back after {now - self._last_frame:.0f} s"
                self._enter("live", back if self._has_worked else "its first frame came", now)
            attempt.heard = self._last_frame = now
            attempt.frames += 1
            self.reconnects += self._lost
            self.fps, self.failure = fps, None
            self._has_worked, self._lost = True, False
            self._has_been_live |= not recording
            return True

    def _offer(self, frame: SourceFrame, attempt: _Attempt) -> None:
        with self._changed:
            if not (attempt.abandoned or self._ended):
                attempt.heard = time.monotonic()
                self.dropped += self._newest is not None
                self._newest = frame
                self._announce()
