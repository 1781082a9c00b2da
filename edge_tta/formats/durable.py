"""Files that a power cut leaves whole, and that only one process writes."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_tta.errors import EdgeTTAError


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the right to write `path`. The system takes it back if the process dies."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    # Not on the file itself, which each save replaces.
    lock = beside(path, "lock")
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise EdgeTTAError(
                    f"{path} is in use by another process. Stop that one, or choose another path."
                ) from None
            if not is_still_at(file.fileno(), lock):
                continue  # its last holder removed it after we had opened it
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
            return


@contextmanager
def replacing(path: Path, data: bytes, private: bool = False) -> Iterator[None]:
    """Put `data` safely on disk, run the block, then make it `path`. For a `sole_writer`.

    A file that exists keeps its mode. A new one is for its owner alone if it is `private`.
    """
    scratch = beside(path, "new")  # one name, so that killed runs can't pile them up
    earlier = path.stat() if path.exists() else None
    mode = 0o600 if private or earlier else 0o666
    try:
        scratch.unlink(missing_ok=True)  # whoever has a leftover open could read the new data
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if earlier:
                _give_access(file.fileno(), earlier)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield
        scratch.replace(path)
        _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            scratch.unlink()


def replace(path: Path, data: bytes, private: bool = False) -> None:
    with replacing(path, data, private):
        pass


def is_still_at(descriptor: int, path: Path) -> bool:
    """Whether an open file has been neither renamed nor removed."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.edge-tta-{suffix}")


def _give_access(descriptor: int, earlier: os.stat_result) -> None:
    """To those who had it. A mode's group bits mean something only with their group."""
    if sys.platform == "win32":
        return
    mode = stat.S_IMODE(earlier.st_mode)
    with suppress(OSError):  # only root may, and it must not take a service's file away from it
        os.fchown(descriptor, earlier.st_uid, -1)
    try:
        os.fchown(descriptor, -1, earlier.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # FAT has no modes
        os.fchmod(descriptor, mode)


def _sync_folder(folder: Path) -> None:
    """Until its folder is synced, a power cut can undo a rename."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
