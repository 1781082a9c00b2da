"""A fixed camera's home, from pictures that it took in good conditions."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import NumpyKernels
from edge_tta.methods.auto.fixed_camera.camera import BUNDLED
from edge_tta.methods.auto.fixed_camera.home import FEWEST, REMEMBERED, Home, Memory
from edge_tta.methods.auto.fixed_camera.network import Network
from edge_tta.methods.auto.fixed_camera.scene import Scenes, View
from edge_tta.methods.auto.fixed_camera.signature import signature_of
from edge_tta.methods.parts import Counters
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.sources import image_files, read_images

log = logging.getLogger("edge_tta")

MAX_FILES = 1000


def home_files(folder: str | Path) -> list[Path]:
    """A bad folder fails here, before any slow work."""
    files = image_files(Path(folder)) if Path(folder).is_dir() else []
    _check_enough(len(files), f"The home folder {folder}")
    count = min(len(files), MAX_FILES)
    return [files[index * len(files) // count] for index in range(count)]


def home_arrays(engine: Engine, files: list[Path]) -> dict[str, np.ndarray]:
    preprocessing = engine.bundle.manifest.preprocessing
    network = Network(SourceParameters(engine.bundle, NumpyKernels()), Counters())
    network.workspace = engine.borrow()
    home, scenes = Home(network, REMEMBERED), Scenes()
    home.clear(given=True)
    size, seen, strange = None, 0, 0
    for frame in read_images(files):
        picture = preprocessing.fit(frame.image)
        size = size or preprocessing.without_bars(picture).shape[:2]
        picture = preprocessing.centre(picture, size)
        view, outputs = View(picture), network.forward(picture)
        if not view.blank and np.isfinite([*outputs.scores, *outputs.feature]).all():
            scenes.commit(view, known := scenes.knows(view))
            seen, strange = seen + 1, strange + (not known)
            home.take(Memory(picture, signature_of(picture), outputs))
    engine.give_back(network.workspace)
    _check_enough(seen, "The home folder")
    if strange > seen / 2:
        raise EdgeTTAError(
            "The home images do not show one scene. Give frames of the camera that this bundle is "
            "for. Varied images belong in --calibrate."
        )
    classes = np.count_nonzero(home.counts)
    log.info("Home has %d of the %d images, in %d classes.", len(home.memories), seen, classes)
    if classes < 2:
        log.warning("With one class at home, auto restores pictures but learns nothing. Add more.")
    home.first_signatures = np.array([each.signature for each in home.memories])
    return {BUNDLED + name: array for name, array in home.state().items()}


def _check_enough(count: int, folder: str) -> None:
    if count < FEWEST:
        raise EdgeTTAError(
            f"{folder} has {count} usable images, and needs at least {FEWEST}. Put frames of the "
            "camera in it, taken in good conditions, with several of each class."
        )
