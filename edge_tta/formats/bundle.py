"""A bundle on disk: a movable folder with a manifest, graphs and arrays."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.kernels.gpu import cubins

from .manifest import FORMAT, GRAPHS, VERSION, File, Graph, Manifest

log = logging.getLogger("edge_tta")

MANIFEST = "manifest.json"
ARRAYS = "arrays.safetensors"
MAX_MANIFEST_BYTES = 64 << 20
# For a graph's copy: the temporary folder, or memory if its disk is full or read-only.
SCRATCH_FOLDERS = None, "/dev/shm"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: str | Path) -> Bundle:
        folder = Path(path).absolute()
        if not folder.exists():
            raise EdgeTTAError(f"{path} does not exist. Make a bundle with `edge-tta export`.")
        data = _manifest_data(folder)
        if data is None:
            raise EdgeTTAError(
                f"{path} is not a bundle: it holds no readable {MANIFEST} of edge-tta's. "
                "Make one from a model with `edge-tta export`."
            )
        try:
            if data["version"] > VERSION:
                raise EdgeTTAError(
                    f"{path} has bundle format {data['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade edge-tta."
                )
            if data.pop("checksum") != _checksum(data):
                raise _damaged(folder, f"{MANIFEST} fails its checksum")
            manifest = Manifest.from_json(data)
            for name in _file_names(manifest, manifest.files):
                _check_file(folder, manifest, name)
            arrays = safetensors.numpy.load((folder / ARRAYS).read_bytes())
            if fault := _inconsistency(manifest, arrays):
                raise _damaged(folder, f"{MANIFEST} {fault}")
            return cls(folder, manifest, arrays)
        except EdgeTTAError:
            raise
        except OSError as error:
            raise EdgeTTAError(
                f"Cannot read {error.filename or path}: {error.strerror}. "
                "Check its permissions and its disk."
            ) from error
        except (AttributeError, LookupError, TypeError, ValueError, SafetensorError) as error:
            raise _damaged(folder, f"{MANIFEST} has a bad entry: {first_line(error)}") from error

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, arrays: dict[str, np.ndarray]) -> Bundle:
        """Complete a folder that already holds the manifest's graphs, and any compiled kernels."""
        (folder / ARRAYS).write_bytes(safetensors.numpy.save(arrays))
        names = _file_names(manifest, (path.name for path in folder.iterdir()))
        files = {name: _measure(folder / name) for name in names}
        manifest = dataclasses.replace(manifest, files=files)
        write_manifest(folder, manifest.to_json())
        return cls(folder, manifest, arrays)

    def graph_path(self, name: str) -> Path:
        graph, *_ = map(self.file_path, self.manifest.graphs[name].files)
        return graph

    def file_path(self, name: str) -> Path:
        """Checked again, because the folder may have been replaced since the bundle was read."""
        return self._checked(self.folder, name)

    @contextmanager
    def graph_copy(self, graph: Graph) -> Iterator[Path]:
        """A graph and the weights that it names, where nothing can write to them.

        ONNX Runtime maps weights from their files, and dies of SIGBUS if one is then cut short, as
        copying over it does. A mapping outlives the copy's name. Handing the weights over in memory
        would hold them twice.
        """
        # Windows lets no one cut a mapped file short.
        for parent in SCRATCH_FOLDERS if sys.platform != "win32" else ():
            with ExitStack() as stack:
                try:
                    scratch = tempfile.TemporaryDirectory(prefix="edge-tta-", dir=parent)
                    path = self._copy_graph(graph, Path(stack.enter_context(scratch)))
                except OSError as error:
                    if parent is SCRATCH_FOLDERS[-1]:
                        log.warning(
                            "No temporary folder can take a copy of %s (%s), so don't copy over "
                            "the bundle while it is loaded. Set TMPDIR to a folder with room.",
                            graph.file,
                            error.strerror,
                        )
                    continue
                yield path
                return
        path, *_ = map(self.file_path, graph.files)  # a camera must start even so
        yield path

    def _copy_graph(self, graph: Graph, folder: Path) -> Path:
        path = self._copy(graph.file, folder)
        data = path.read_bytes()
        for name in self.manifest.files:
            # How protobuf writes a tensor's external location. `graph.weights` is only one of them.
            if re.search(rb"(?s)location\x12." + re.escape(name.encode()), data):
                self._copy(name, folder)
        return path

    def _copy(self, name: str, folder: Path) -> Path:
        if Path(name).name == name and (self.folder / name).is_file():
            shutil.copyfile(self.folder / name, folder / name)
        return self._checked(folder, name)

    def _checked(self, folder: Path, name: str) -> Path:
        try:
            _check_file(folder, self.manifest, name)
        except EdgeTTAError as error:
            raise EdgeTTAError(
                f"The bundle {self.folder} has changed since it was loaded. Load it again."
            ) from error
        return folder / name


def write_manifest(folder: Path, data: dict[str, Any]) -> None:
    text = json.dumps({**data, "checksum": _checksum(data)}, indent=1)
    (folder / MANIFEST).write_text(text, encoding="utf-8")


def files_of_bundle(folder: Path) -> set[str] | None:
    """The names that a bundle in `folder` owns, or None if there is no bundle."""
    data = _manifest_data(folder)
    return None if data is None else {MANIFEST, *data.get("files", ())}


def _manifest_data(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    if not path.is_file() or path.stat().st_size > MAX_MANIFEST_BYTES:
        return None
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) and data.get("format") == FORMAT else None


def _file_names(manifest: Manifest, present: Iterable[str]) -> list[str]:
    of_graphs = (name for graph in manifest.graphs.values() for name in graph.files)
    compiled = filter(cubins.is_code, present)
    return list(dict.fromkeys([ARRAYS, *of_graphs, *compiled]))


def _inconsistency(manifest: Manifest, arrays: dict[str, np.ndarray]) -> str | None:
    """Buffers are sized from the manifest and bound by address, so its parts have to agree."""
    graphs = (manifest.graphs[name] for name in {"forward"} | manifest.graphs.keys() & GRAPHS)
    tensors = {tensor for graph in graphs for tensor in graph.inputs + graph.outputs}
    parts = manifest.outputs
    if not all(isinstance(t.name, str) for t in (*tensors, *parts)):
        return "has a tensor without a name"
    if len({(t.name, t.dtype, t.size) for t in tensors}) != len({t.name for t in tensors}):
        return "gives one tensor two sizes"
    lengths = (n for t in (*tensors, *parts) for n in (*t.shape, t.nbytes))
    if not all(isinstance(n, int) and n > 0 for n in lengths):
        return "has an impossible shape"
    sizes = {t.role: t.size for t in tensors}
    if not isinstance(manifest.labels, tuple) or set(map(type, manifest.labels)) - {str}:
        return "has labels that are not text"
    if manifest.task in ("classify", "multilabel") and sizes["logits"] != manifest.classes:
        return "does not have a label for each class"
    if manifest.task != "classify" and sizes["logits"] != sum(part.size for part in parts):
        return "has outputs that do not fit the model's"
    if sizes["image"] != math.prod(manifest.preprocessing.size) * len(manifest.preprocessing.mean):
        return "has preprocessing that does not fit the model's input"
    if not all(isinstance(site.channels, int) and site.channels > 0 for site in manifest.sites):
        return "has a site without channels"
    if not all(isinstance(site.epsilon, float | int | None) for site in manifest.sites):
        return "has an epsilon that is not a number"
    if {sizes["affine"], arrays["theta0"].size, arrays["statistics"].size} != {
        2 * manifest.channels
    }:
        return "has sites that do not fit the model's parameters"
    return None


def _checksum(data: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())


def _check_file(folder: Path, manifest: Manifest, name: str) -> None:
    if Path(name).name != name:
        raise _damaged(folder, f"it names a file outside its folder, {name}")
    if not (folder / name).is_file():
        raise _damaged(folder, f"{name} is missing")
    expected = manifest.files[name]
    if (folder / name).stat().st_size != expected.size or _measure(folder / name) != expected:
        raise _damaged(folder, f"{name} fails its checksum")


def _measure(path: Path) -> File:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
        return File(file.tell(), checksum)


def _damaged(folder: Path, reason: str) -> EdgeTTAError:
    return EdgeTTAError(f"The bundle {folder} is damaged: {reason}. Copy or export it again.")
