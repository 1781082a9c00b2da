"""Putting a finished bundle in place without ever losing what was there."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.bundle import files_of_bundle


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """A new folder that takes the destination's place if the block succeeds."""
    destination = destination.resolve()
    _check_replaceable(destination)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
    except OSError as error:
        raise EdgeTTAError(
            f"Cannot make a bundle in {destination.parent}: {error.strerror}. "
            "Choose a folder that you can write to."
        ) from error
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        _check_replaceable(destination)  # an export takes long enough for files to appear
        if destination.exists():
            destination.rename(old)
        new.rename(destination)
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)
        shutil.rmtree(scratch)


def _check_replaceable(destination: Path) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    owned = files_of_bundle(destination)
    if owned is None:
        raise EdgeTTAError(
            f"{destination} exists and is not a bundle, so it will not be overwritten. "
            "Choose another output path."
        )
    foreign = sorted(entry.name for entry in destination.iterdir() if entry.name not in owned)
    if foreign:
        raise EdgeTTAError(
            f"The bundle {destination} also holds {', '.join(foreign[:5])}, which replacing it "
            "would delete. Move that out, or choose another output path."
        )
