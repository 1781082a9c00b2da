"""A stream's state on disk: one safetensors file. docs/formats.md describes it."""

from __future__ import annotations

import glob
import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from edge_tta.errors import EdgeTTAError, file_errors, first_line

from . import durable
from .manifest import Manifest

FORMAT = "edge-tta-state"
VERSION = 1
MAX_MEGABYTES = 256

State = Mapping[str, Mapping[str, np.ndarray]]
"""Named arrays for each part."""

_BLANK_SUM = "0" * 64
_MAX_HEADER = 1 << 20


def encode_state(state: State, manifest: Manifest, method: str) -> bytes:
    arrays = {f"{part}.{name}": a for part, named in state.items() for name, a in named.items()}
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "identity": manifest.identity,
        "source": manifest.source.encode(errors="replace").decode(),
        "method": method,
        "sha256": _BLANK_SUM,
    }
    data = safetensors.numpy.save(arrays, metadata)
    if len(data) > MAX_MEGABYTES << 20:
        raise EdgeTTAError(
            f"The state takes {len(data) >> 20} MB, and the limit is {MAX_MEGABYTES} MB. "
            "Use a shorter window."
        )
    return _with_sum(data, _BLANK_SUM, hashlib.sha256(data).hexdigest())


def write_state(path: Path, data: bytes) -> None:
    with writing_errors(path):
        check_writable(path)
        with durable.sole_writer(path.resolve()):
            durable.replace(path.resolve(), data, private=True)


def check_writable(path: Path) -> None:
    """Refuse a path that can't take a state, or where one would replace something else."""
    if not path.parent.is_dir():
        raise EdgeTTAError(f"The folder for the state {path} does not exist. Create it first.")
    if path.exists() and not (is_state(path) or (path.is_file() and path.stat().st_size == 0)):
        raise EdgeTTAError(
            f"{path} exists and is not a readable edge-tta state, so it will not be overwritten. "
            "Choose another path."
        )


def writing_errors(path: Path) -> AbstractContextManager[None]:
    return file_errors(
        f"Cannot save the state to {path}",
        "Any earlier state there is intact. "
        "Check the folder's permissions, and the space on its disk.",
    )


def read_state(path: Path, manifest: Manifest, method: str) -> State:
    data = _read(path)
    metadata = _metadata(data)
    if metadata is None:
        raise damaged(path, "it is not an edge-tta state, or it is cut short")
    version = str(metadata.get("version"))
    if version.isdecimal() and len(version) < 9 and int(version) > VERSION:
        raise EdgeTTAError(
            f"{path} has state format {version}, and this release reads up to {VERSION}. "
            "Upgrade edge-tta."
        )
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise damaged(path, f"it is damaged ({first_line(error)})") from error
    stored = metadata.get("sha256", "")
    if stored != hashlib.sha256(_with_sum(data, stored, _BLANK_SUM)).hexdigest():
        raise damaged(path, "it fails its checksum")
    if metadata.get("identity") != manifest.identity:
        raise EdgeTTAError(
            f"{path} belongs to another model ({metadata.get('source')}, identity "
            f"{metadata.get('identity', '')[:12]}), not to this bundle ({manifest.source}, "
            f"identity {manifest.identity[:12]}). Use that bundle, or another state file."
        )
    if metadata.get("method") != method:
        raise EdgeTTAError(
            f"{path} was saved by method {metadata.get('method')}, not {method}. "
            "Use that method, or another state file."
        )
    state: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        part, _, name = key.partition(".")
        state.setdefault(part, {})[name] = array
    return state


def saved_method(path: Path) -> str:
    """Empty for a file that is no state, which `read_state` then explains."""
    return (_metadata(_read(path)) or {}).get("method", "")


def is_state(path: Path) -> bool:
    return _checksum(path) is not None


def list_as_snapshots(path: Path, snapshots: Iterable[Path]) -> None:
    """By their checksums, so that one is off the list once something else has saved to it."""
    checksums = filter(None, map(_checksum, snapshots))
    durable.replace(durable.beside(path, "snapshots"), "\n".join(checksums).encode())


def is_snapshot(path: Path, other: Path) -> bool:
    listing = durable.beside(path, "snapshots")
    try:
        return _checksum(other) in listing.read_text("ascii", "replace").split()
    except OSError:  # there is no list, or the file is another user's
        return False


def damaged(path: Path, reason: str) -> EdgeTTAError:
    numbered = sorted(path.parent.glob(f"{glob.escape(path.name)}.[0-9]"))
    if durable.beside(path, "snapshots").exists():
        numbered = [other for other in numbered if is_snapshot(path, other)]
    copy = f"an earlier snapshot, such as {numbered[0].name}" if numbered else "a copy"
    return EdgeTTAError(f"Cannot load {path}: {reason}. Restore {copy}, or use another state file.")


def _checksum(path: Path) -> str | None:
    """The one that a state declares, or None for any other file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        metadata = _metadata(file.read(_MAX_HEADER))
    return None if metadata is None else str(metadata.get("sha256", ""))


def _read(path: Path) -> bytes:
    with file_errors(f"Cannot read the state {path}", "Check its permissions and its disk."):
        if not path.exists():
            raise EdgeTTAError(f"The state {path} does not exist. Check its path.")
        if not path.is_file():
            raise damaged(path, "it is not a file")
        if path.stat().st_size > MAX_MEGABYTES << 20:
            raise damaged(path, f"it is larger than a state can be, {MAX_MEGABYTES} MB")
        return path.read_bytes()


def _metadata(data: bytes) -> dict[str, str] | None:
    """From bytes: safetensors reads metadata only from a path, which a save may have replaced."""
    length = min(int.from_bytes(data[:8], "little"), _MAX_HEADER)
    try:
        metadata = json.loads(data[8 : 8 + length])["__metadata__"]
        return metadata if metadata["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _with_sum(data: bytes, old: str, new: str) -> bytes:
    return data.replace(f'"sha256":"{old}"'.encode(), f'"sha256":"{new}"'.encode(), 1)
