"""Where the answers go: stdout, or a log file that outlives restarts, rotation and a full disk."""

from __future__ import annotations

import json
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable

from .stop import Stop, Stopped
from .write_failures import WriteFailures

_RECORD_START = b'{"frame": '
_LONGEST_TAIL = 1 << 20


class Output:
    def __init__(self, path: Path | None, stop: Stop) -> None:
        self.name = str(path or "stdout")
        self.failures = WriteFailures(f"Writing the answers to {self.name} again.")
        self._path, self._stop = path, stop
        self._descriptor = None if path else sys.stdout.fileno()
        if path and path.is_file():
            with path.open("rb") as file:
                start = file.read(len(_RECORD_START))
            if path.suffix == ".jsonl":  # a power cut can leave zeros in place of a line
                start = start.rstrip(b"\0")
            if not _RECORD_START.startswith(start):
                raise EdgeTTAError(
                    f"{path} exists and is not a log of edge-tta's, so it will not be written to. "
                    "Choose another path for --jsonl."
                )

    def open(self) -> None:
        try:
            self._current()
        except OSError as error:
            raise EdgeTTAError(self._failure(error)) from error

    def write(self, line: str) -> None:
        data = f"{line}\n".encode("utf-8" if self._path else sys.stdout.encoding, "replace")
        try:
            descriptor = self._current()
            while data:
                self._wait_for_room(descriptor)
                data = data[os.write(descriptor, data) :]
        except BrokenPipeError:  # the reader has seen enough, as with `| head`
            raise Stopped from None
        except OSError as error:
            self.failures.report(self._failure(error))
            self.close()  # which takes off the half-written line
        else:
            self.failures.clear()

    def close(self) -> None:
        if self._path and self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with suppress(OSError):
                os.close(descriptor)
                _mend(self._path)

    def _current(self) -> int:
        """Follows the path when logrotate moves the file away."""
        if self._path and not (
            self._descriptor is not None and durable.is_still_at(self._descriptor, self._path)
        ):
            self.close()
            _mend(self._path)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        assert self._descriptor is not None
        return self._descriptor

    def _wait_for_room(self, descriptor: int) -> None:
        """A reader that has stopped reading must not keep the run from ending."""
        while os.name == "posix" and not select.select([], [descriptor], [], 0.1)[1]:
            self._stop.check()

    def _failure(self, error: OSError) -> str:
        return (
            f"Cannot write the answers to {self.name}: {error.strerror}. "
            "Check the path, and the space on its disk."
        )


def _mend(path: Path) -> None:
    """Take off a last line that was cut short, so that every line stays valid JSON."""
    if not path.is_file():
        return
    with path.open("r+b") as file:
        start = file.seek(max(path.stat().st_size - _LONGEST_TAIL, 0))
        tail = file.read()
        torn = tail.rpartition(b"\n")[2]
        if not torn:
            return
        if _is_torn_record(torn) and (start == 0 or torn != tail):
            file.truncate(start + len(tail) - len(torn))
        else:
            file.write(b"\n")


def _is_torn_record(line: bytes) -> bool:
    try:
        json.loads(line.decode("latin-1"))
    except ValueError:
        return _RECORD_START.startswith(line[: len(_RECORD_START)].rstrip(b"\0"))
    return False
