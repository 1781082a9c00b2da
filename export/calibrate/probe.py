"""A probe set: a few clean pictures in the bundle, by which a device tracks what it forgets."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.evaluation.data.classes import Classes
from edge_tta.kernels import NumpyKernels
from edge_tta.methods.parts.forgetting import Standing
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.sources import image_files, read_image
from edge_tta.sources.folders import measure_range

log = logging.getLogger("edge_tta")

MAX_PICTURES = 128
MAX_BYTES = 32 << 20


def probe_files(folder: str | Path) -> dict[Path, str | None]:
    """Each image, and its top sub-folder's name. A bad folder fails here, before any slow work."""
    root = Path(folder)
    files = image_files(root) if root.is_dir() else []
    if not files:
        raise EdgeTTAError(
            f"There are no images in the probe folder {folder}. Put clean ones in it, in a "
            "sub-folder for each class if they have labels."
        )
    loose = [file for file in files if file.parent == root]
    if 0 < len(loose) < len(files):
        raise EdgeTTAError(
            f"{loose[0]} is in no class's sub-folder, though other probe images are. Move it."
        )
    return {file: None if loose else file.relative_to(root).parts[0] for file in files}


def probe_arrays(engine: Engine, files: dict[Path, str | None]) -> dict[str, np.ndarray]:
    """A picture without a label takes the source model's answer for one."""
    manifest = engine.bundle.manifest
    numbers = _class_numbers({name for name in files.values() if name}, manifest.labels)
    room = max(MAX_BYTES // (3 * math.prod(manifest.preprocessing.size)), 1)
    chosen = _balanced(files, min(MAX_PICTURES, room))
    scale = measure_range(chosen)
    pictures = np.stack([manifest.preprocessing.fit(read_image(file, scale)) for file in chosen])
    affine, workspace = SourceParameters(engine.bundle, NumpyKernels()).affine, engine.borrow()
    labels, standings = [], []
    for file, picture in zip(chosen, pictures, strict=True):
        workspace.show(picture)
        logits = workspace.forward(affine).read()
        labels.append(numbers[name] if (name := files[file]) else int(logits.argmax()))
        standings.append(Standing.of(logits, labels[-1]))
    engine.give_back(workspace)
    log.info(
        "The probe set has %d of the %d images, in %d classes by %s.",
        *(len(chosen), len(files), len(set(labels))),
        "their sub-folders" if numbers else "the model's own answers",
    )
    return {
        "probe_pictures": pictures,
        "probe_labels": np.array(labels, np.int32),
        "probe_standings": np.array(standings, np.float64),
    }


def _class_numbers(names: set[str], labels: Sequence[str]) -> dict[str, int]:
    classes, numbers = Classes(labels), {}
    for name in sorted(names):
        try:
            numbers[name] = classes.find(name, "--probe")
        except EdgeTTAError as error:  # whose advice is for eval
            raise EdgeTTAError(
                f"The probe sub-folder {name!r} does not name just one of the model's classes. "
                "Give it a class's label, or its number from 0."
            ) from error
    return numbers


def _balanced(files: dict[Path, str | None], count: int) -> list[Path]:
    """At random, but no class gets another picture while one that has more to give has fewer."""
    paths, taken, turns = list(files), Counter[str | None](), {}
    for number in np.random.default_rng(0).permutation(len(paths)):
        taken[files[paths[number]]] += 1
        turns[paths[number]] = taken[files[paths[number]]]
    return sorted(turns, key=turns.__getitem__)[:count]
