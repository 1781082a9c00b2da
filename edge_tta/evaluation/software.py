"""What computes a run's answers, so that a run made by anything else is not taken for it."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import edge_tta
import edge_tta.kernels
from edge_tta.model import Model

Software = dict[str, str]
"""A version or a name for each thing."""

_SOURCES = ".py", ".c", ".h", ".jpg"
_LIBRARIES = {
    "cpu": "av|pillow",
    "webgpu": "av|pillow|onnxruntime-ep-webgpu",
    "cuda": "av|pillow|triton|nvidia-.*",
}


def software_of(model: Model) -> Software:
    return {
        "edge-tta's code": code_digest(),
        "device": model.device,
        "kernels": model.kernels,
        # From the modules, since JetPack's builds may have no metadata.
        **{module.__name__: module.__version__ for module in (np, onnxruntime, cv2)},
        **_installed(_LIBRARIES[model.device] + "|pycocotools" * (model.task == "detect")),
    }


@functools.cache
def code_digest() -> str:
    """The version won't do: an install from git keeps it from one commit to the next."""
    package, kernels = (Path(module.__path__[0]) for module in (edge_tta, edge_tta.kernels))
    # A wheel has these two inside the package, and a checkout beside it.
    apart = package / "kernels", package / "export"
    files = [path for path in package.rglob("*") if not any(map(path.is_relative_to, apart))]
    sources = (path for path in (*files, *kernels.rglob("*")) if path.suffix in _SOURCES)
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in sources)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


@functools.cache
def _installed(names: str) -> Software:
    found = (str(each.metadata["Name"]).lower() for each in importlib.metadata.distributions())
    wanted = (name for name in found if re.fullmatch(names, name.replace("_", "-")))
    return {name: importlib.metadata.version(name) for name in wanted}
