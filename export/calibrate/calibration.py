"""What clean images tell us about the source model: its Fisher estimate and channel statistics.

The estimate is of a softmax's loss, so only a classifier gets one.
"""

from __future__ import annotations

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import Buffer, NewGradient, NumpyKernels
from edge_tta.methods.auto.levels import contrast
from edge_tta.methods.auto.tone import USUAL_TONE, tone_of
from edge_tta.methods.papers.eata import FisherEstimate
from edge_tta.methods.parts.averages import BATCH
from edge_tta.runtime.engine import Engine, Workspace
from edge_tta.runtime.source import SourceParameters
from edge_tta.sources import image_files, read_images

MIN_FRAMES = 16  # against fewer, clean input looks shifted
MAX_FRAMES = 2000  # as many as EATA's authors used
SHORTEST_LAST_BATCH = 16  # as theirs was; the square of a shorter one would swamp the rest


class Frames(NamedTuple):
    images: Iterator[np.ndarray]
    total: int | None


def calibration_frames(source: str | Path | Iterable[np.ndarray]) -> Frames:
    """A bad folder fails here, before any slow work."""
    if not isinstance(source, str | Path):
        return Frames(itertools.islice(source, MAX_FRAMES), None)
    if not Path(source).is_dir():
        raise EdgeTTAError(f"There is no calibration folder {source}. Check its path.")
    files = image_files(Path(source))
    if not files:
        raise EdgeTTAError(
            f"The calibration folder {source} holds no images. "
            "Put about 500 clean, unlabelled ones in it."
        )
    _check_enough(len(files))
    count = min(len(files), MAX_FRAMES)
    chosen = [files[index * len(files) // count] for index in range(count)]
    if len({file.parent for file in chosen}) > 1:
        # Sub-folders are usually classes, and a batch of one class inflates the estimate tenfold.
        random.Random(0).shuffle(chosen)
    pages = itertools.islice(read_images(chosen), MAX_FRAMES)
    return Frames((frame.image for frame in pages), count)


def _check_enough(count: int) -> None:
    if count < MIN_FRAMES:
        raise EdgeTTAError(
            f"Calibration needs at least {MIN_FRAMES} different, usable images, and got {count}. "
            "With fewer, clean input looks shifted. Give it about 500 clean, unlabelled ones, or "
            "leave out --calibrate."
        )


def calibrate(
    engine: Engine, frames: Frames, progress: Callable[[int, int | None], None] | None
) -> tuple[dict[str, np.ndarray], int]:
    """The bundle's arrays after calibration, and the number of frames behind them."""
    bundle, manifest = engine.bundle, engine.bundle.manifest
    source = SourceParameters(bundle, NumpyKernels())
    probe = FisherEstimate(source) if manifest.has_softmax else None
    # Each batch's gradient for the affine. That for theta needs the folded sites' statistics.
    batches: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(source.theta.size))
    moments, count = np.zeros(2 * manifest.channels), 0
    workspace, contrasts, tones, distinct = engine.borrow(), [], [], set()
    for done, frame in enumerate(frames.images, 1):
        workspace.show(picture := manifest.preprocessing.fit(frame))
        logits = workspace.forward(source.affine)
        if probe.stage(workspace, source.norms) if probe else _is_finite(logits, workspace):
            if probe:
                batches[count // BATCH] += workspace.buffer("affine_gradient").read()
            moments += workspace.moments().read()
            contrasts.append(contrast(inner := manifest.preprocessing.without_bars(picture)))
            tones.append(tone_of(manifest.preprocessing.as_seen(inner)))
            distinct.add(hash(picture.tobytes()))
            count += 1
        if progress:
            progress(done, frames.total)
    engine.give_back(workspace)
    _check_enough(len(distinct))
    mean, square = moments.reshape(2, -1) / count
    measured = np.stack([mean, np.maximum(square - mean * mean, 0)]).astype(np.float32)
    if not source.measured:
        source.measure_folded(measured)
    arrays = {
        "theta0": source.theta.read(),
        "statistics": source.statistics.read().reshape(measured.shape),
        "calibration_statistics": measured,
        "calibration_contrast": np.array(np.median(contrasts), np.float32),
    }
    if probe:
        arrays["fisher"] = _fisher(source, batches, count)
    else:
        arrays[USUAL_TONE] = np.mean(tones, axis=0)
    return arrays, count


def _is_finite(logits: Buffer, workspace: Workspace) -> bool:
    return bool(np.isfinite(logits.read()).all() and np.isfinite(workspace.moments().read()).all())


def _fisher(source: SourceParameters, batches: dict[int, np.ndarray], count: int) -> np.ndarray:
    fisher = FisherEstimate(source)
    for number, gradient in batches.items():
        size = min(BATCH, count - number * BATCH)
        if size >= SHORTEST_LAST_BATCH:
            new = NewGradient(Buffer.of(gradient), source.zeros(), fisher.group_sum)
            source.kernels.stage(source.norms, None, new)
            fisher.close_group(size)
    return fisher.values.read()
