"""One stream's state in a service: held by one process, saved as it goes, with snapshots."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable, state

from .snapshots import Snapshots
from .write_failures import WriteFailures

log = logging.getLogger("edge_tta")


def state_name(camera: Adapter, source_key: str, shown: str) -> str:
    """A file name for one source, method and model. Only `shown` can be read from it."""
    words = re.findall(r"[A-Za-z0-9]+", shown)
    hint = "-".join(words)[-40:].strip("-") or "source"
    digest = hashlib.sha256(os.fsencode(source_key)).hexdigest()[:8]
    return f"{hint}-{digest}.{camera.method}.{camera.manifest.identity[:12]}.state"


class StateFile:
    def __init__(self, path: Path, camera: Adapter, interval: float) -> None:
        self.path = path
        self.saved_at: float | None = None  # Unix time, in this run
        self.failures = WriteFailures(f"Saved the state to {path} again.")
        self._camera, self._interval = camera, interval
        self._target = path.resolve()
        ending = f".{camera.method}.{camera.manifest.identity[:12]}.state"
        self._snapshots = Snapshots(self._target, name_is_ours=self._target.name.endswith(ending))
        self._saved_frames = 0
        self._due = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the file, and carry on from it if it exists."""
        with ExitStack() as stack:
            with state.writing_errors(self.path):
                if not self.path.is_file():
                    state.check_writable(self.path)
                stack.enter_context(durable.sole_writer(self._target))
            if self.path.exists():
                self._camera.load(self.path)
                self._saved_frames = self._camera.stats.frames
                log.info("Carrying on from %s, after %d frames.", self.path, self._saved_frames)
            self._due = time.monotonic() + self._interval
            yield

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            try:
                self.save()
            except EdgeTTAError as error:
                self.failures.report(str(error))
            self._due = time.monotonic() + self._interval

    def save(self) -> None:
        frames = self._camera.stats.frames
        if frames == self._saved_frames:
            return
        with state.writing_errors(self.path):
            state.check_writable(self.path)
            with durable.replacing(self._target, self._camera.encode_state(), private=True):
                self._snapshots.keep()
        self._saved_frames, self.saved_at = frames, time.time()
        self.failures.clear()
