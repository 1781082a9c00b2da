"""A camera's home, from pictures that were taken in good conditions."""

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
from edge_tta.methods.auto.pictures.signature import with_coding
from edge_tta.methods.auto.tone import USUAL_TONE, tone_of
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
    size, tones, strange = None, [], 0
    for frame in read_images(files):
        picture = preprocessing.fit(frame.image)
        inner = preprocessing.without_bars(picture)
        size = size or inner.shape[:2]
        picture = preprocessing.centre(picture, size)
        view, scores = View(picture), network.scores(picture)
        outputs = network.to_remember(picture, scores)
        if not view.blank and np.isfinite(scores).all() and np.isfinite(outputs.feature).all():
            scenes.commit(view, known := scenes.knows(view))
            tones.append(tone_of(preprocessing.as_seen(inner)))
            strange += not known
            home.take(Memory(picture, with_coding(picture), outputs))
    engine.give_back(network.workspace)
    _check_enough(seen := len(tones), "The home folder")
    if strange > seen / 2 and not network.has_softmax:
        log.info(
            "The home images show many scenes, so a varied stream is restored to their tone. A "
            "fixed camera will remember a home of its own."
        )
        return {USUAL_TONE: np.mean(tones, axis=0)}
    if strange > seen / 2:
        raise EdgeTTAError(
            "The home images do not show one scene. Give frames of the camera that this bundle is "
            "for. Varied images belong in --calibrate."
        )
    log.info("Home has %d of the %d images.", len(home.memories), seen)
    if network.has_softmax and np.count_nonzero(home.counts) < 2:
        log.warning("With one class at home, auto restores pictures but learns nothing. Add more.")
    home.anchor(home.memories)
    return {BUNDLED + name: array for name, array in home.state().items()}


def _check_enough(count: int, folder: str) -> None:
    if count < FEWEST:
        raise EdgeTTAError(
            f"{folder} has {count} usable images, and needs at least {FEWEST}. Put frames of the "
            "camera in it, taken in good conditions, with several of each class."
        )
