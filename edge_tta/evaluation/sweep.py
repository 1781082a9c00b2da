"""Where the cells of a study run: in this process, in others on this machine, or on Ray.

A cell writes its own files, so nothing that it has finished depends on this process living on.
"""

from __future__ import annotations

import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import Manifest
from edge_tta.runtime.cuda import has_provider

from .runs import Cell, Runner
from .software import Software

log = logging.getLogger("edge_tta")

POLL_SECONDS = 5

Parallel = Callable[..., Any]
Progress = Callable[[int, int], None]
"""Called with the frames done, and their total."""


@dataclass(frozen=True)
class Workers:
    device: str = "auto"
    threads: int | None = None  # in all; on Ray, for each cell
    jobs: int | None = None  # cells that run at once
    ray: str | None = None  # a cluster's address

    def software(self, bundle: Bundle, here: Runner) -> Software:
        """What will compute the cells. A cluster's machines need not be like this one."""
        if self.ray is None:
            return here.software
        parallel = self._on_ray(self.ray, self.threads or 1, 1)
        from joblib import delayed

        return parallel([delayed(_software)(bundle.folder, self.device)])[0]

    def run(self, bundle: Bundle, here: Runner, cells: Sequence[Cell], progress: Progress) -> None:
        total = sum(cell.files.length for cell in cells)
        cells = [cell for cell in cells if cell.files.done() < cell.files.length]
        if not cells:
            return
        finished = total - sum(cell.files.length for cell in cells)

        def report(done: int) -> None:
            progress(finished + done, total)

        if self.ray is not None:
            threads, parent = self.threads or 1, None
            parallel = self._on_ray(self.ray, threads, self.jobs or len(cells))
        elif processes := self._processes(len(cells)):
            (parallel, threads), parent = processes, os.getpid()
        else:
            return _run_here(here, cells, report)
        from joblib import delayed

        here.close()
        work = functools.partial(
            _work, bundle.folder, bundle.manifest, self.device, threads, parent
        )
        with _watching(cells, report):
            try:
                parallel(delayed(work)(cell) for cell in cells)
            except BrokenExecutor as error:
                raise EdgeTTAError(
                    "A worker process was killed, most often for want of memory. Run the command "
                    "again with fewer --jobs, and it carries on."
                ) from error

    def _processes(self, cells: int) -> tuple[Parallel, int] | None:
        """With the threads of each. None if the cells run in turn, in this process."""
        if 1 in (cells, self.jobs or self.threads):
            return None
        if not self.jobs and self.device in ("auto", "cuda") and has_provider():
            return None  # each process would hold a CUDA context, which a Jetson has no room for
        try:
            import joblib  # here, so that a camera never loads it
        except ImportError as error:
            missing = missing_extra("sweeps", "Running cells side by side", error)
            if self.jobs:
                raise missing from error
            log.info("The cells run in turn. %s", missing)
            return None
        cores = self.threads or joblib.cpu_count()
        if (jobs := min(self.jobs or cores, cells)) == 1:
            return None
        return joblib.Parallel(jobs, "loky", batch_size=1, max_nbytes=None), max(cores // jobs, 1)

    def _on_ray(self, address: str, threads: int, jobs: int) -> Parallel:
        try:
            from .cluster import on_cluster
        except ImportError as error:
            raise missing_extra("ray", "--ray", error) from error
        return on_cluster(address, jobs, threads, gpu=self.device == "cuda")


def _run_here(runner: Runner, cells: Sequence[Cell], report: Callable[[int], None]) -> None:
    start = 0
    for cell in cells:
        runner.complete(cell, lambda done, start=start: report(start + done))  # type: ignore[misc]
        start += cell.files.length


def _work(
    folder: Path, manifest: Manifest, device: str, threads: int, parent: int | None, cell: Cell
) -> None:
    def stop_if_orphaned(done: int) -> None:
        # After a SIGKILL it would play on for hours, and keep the cell from the next command.
        if parent not in (None, os.getppid()):
            os._exit(1)

    bundle = Bundle.read(_seen(folder))
    if bundle.manifest.files != manifest.files:
        raise EdgeTTAError(f"The bundle {folder} has changed. Run the command again.")
    Runner(bundle, _seen(cell.files.stem.parent), threads, device).complete(cell, stop_if_orphaned)


def _software(folder: Path, device: str) -> Software:
    return Runner(Bundle.read(_seen(folder)), folder, 1, device).software


def _seen(folder: Path) -> Path:
    if not folder.is_dir():
        raise EdgeTTAError(
            f"A worker cannot see {folder}. Put the bundle, the images and the folder of -o on "
            "storage that every machine has at the same path."
        )
    return folder


@contextmanager
def _watching(cells: Sequence[Cell], report: Callable[[int], None]) -> Iterator[None]:
    """Follow other processes by their checkpoints."""
    over = threading.Event()

    def watch() -> None:
        done = dict.fromkeys((cell.files for cell in cells), 0)
        while not over.wait(POLL_SECONDS):
            done |= {files: files.done() for files in done if done[files] < files.length}
            report(sum(done.values()))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
