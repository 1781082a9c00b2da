"""The export job from end to end."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import NumpyKernels
from edge_tta.preprocessing import Preprocessing
from edge_tta.runtime.cuda_graphs import STOCK
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.runtime.trial import run_trial
from edge_tta.synthetic import synthetic_frames

from . import settings
from .backward.memory_plan import Choose
from .calibrate import calibration
from .calibrate.home import home_arrays, home_files
from .calibrate.probe import probe_arrays, probe_files
from .canonical.fix_input import find_input, fix_input
from .canonical.leave_training import leave_training
from .cpu.graph_sets import write_cpu_graphs
from .destination import replacing
from .gpu import compiled_kernels
from .gpu.graph_sets import write_cuda_graphs
from .gradient_check import check_gradient
from .graph import runtime
from .memory_fit import check_limit, fit_memory
from .pipeline import Compiled, compile_graphs
from .plain.frozen import write_frozen
from .read.labels import fit_labels, read_labels
from .read.metadata import read_metadata
from .read.onnx_file import read_onnx
from .read.source import Source
from .read.stated import IMAGENET, Stated
from .sites.site_nodes import AFFINE
from .tasks.choose_output import choose_output
from .verify import verify

log = logging.getLogger("edge_tta")

HUBS = ("timm", "hf", "torchvision")


def export(
    model: Any,
    path: str | Path,
    *,
    preset: str | None = None,
    size: int | Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    fit: str | None = None,
    crop: float | None = None,
    resize: str | None = None,
    bgr: bool = False,
    layout: str | None = None,
    output: str | None = None,
    labels: str | Path | Sequence[str] | Mapping[Any, Any] | None = None,
    calibrate: str | Path | Iterable[np.ndarray] | None = None,
    probe: str | Path | None = None,
    home: str | Path | None = None,
    all_layers: bool = False,
    memory: float | None = None,
    targets: str | Sequence[str] = (),
    precision: str = "fp32",
    progress: Callable[[int, int | None], None] | None = None,
) -> Path:
    """Write a bundle to `path`, replacing one that is there only once the new one is verified.

    Args:
        model: a torch module, the path of an ONNX file, or timm:NAME, hf:NAME or torchvision:NAME.
        preset: "imagenet" for ImageNet's preprocessing, which the other arguments can amend.
        size: the input's side, or its height and width.
        mean, std: for RGB in [0, 1]. They, or a preset, are needed unless the model's hub, its
            metadata or its graph says how pixels are scaled.
        fit: "crop", "stretch" or "pad": how a frame of another shape gets the input's.
        crop: the central share that is kept; 1 by default with `fit`. Without, 1 stretches.
        resize: "area", which antialiases, or OpenCV's "linear", "cubic" or "nearest".
        bgr: the model takes its channels as BGR, as Caffe's do. `mean` and `std` stay R, G, B.
        layout: "nchw" or "nhwc", where neither the input's shape nor the graph shows which.
        output: the name of the output with the class scores, where an ONNX file has several.
        labels: class names, a map between names and indices, or a text, JSON, YAML or CSV file.
        calibrate: about 500 clean, unlabelled images, as a folder or as BGR frames. They give
            EATA's Fisher estimate and a folded model's source statistics, which otherwise come
            from each stream's first frames.
        probe: a folder of clean images, in a sub-folder for each class if they have labels. The
            bundle keeps up to 128, by which each stream tracks what it forgets.
        home: a folder of one fixed camera's frames, from good conditions. The bundle keeps 32, so
            that `auto` can correct a shift that is there from the first frame.
        all_layers: make every method adapt every norm layer, whatever its default depth.
        memory: the most megabytes that a process may need to learn from every frame. The backward
            graph recomputes activations to get there, which takes time. Needs Linux.
        targets: GPUs to compile the kernels for, such as "sm_87" for a Jetson Orin.
        precision: "fp16" halves the weights and the saved activations, for a GPU.
        progress: called with the calibration frames done, and their total if it is known.
    """
    choices = settings.user_choices(
        preset=preset,
        size=size,
        mean=mean,
        std=std,
        fit=fit,
        crop=crop,
        resize=resize,
        bgr=bgr,
        layout=layout,
    )
    if memory is not None:
        check_limit(memory, for_gpu=bool(targets) or precision == "fp16")
    gpus = compiled_kernels.check_targets(targets)
    if precision not in ("fp32", "fp16"):
        raise EdgeTTAError(f"--precision takes fp32 or fp16, not {precision!r}.")
    names = None if labels is None else read_labels(labels)
    frames = None if calibrate is None else calibration.calibration_frames(calibrate)
    probed = None if probe is None else probe_files(probe)
    at_home = None if home is None else home_files(home)
    with replacing(Path(path)) as folder:
        source = _open(model, choices, output)
        rest = choices, names, all_layers, precision == "fp16", folder
        if memory is None:
            engine = _build(source, *rest)
        else:
            engine = fit_memory(lambda choose: _build(source.copy(), *rest, choose), memory)
        bundle = engine.bundle
        compiled_kernels.compile_for(bundle, gpus)
        manifest, arrays = bundle.manifest, dict(bundle.arrays)
        if STOCK.is_in(manifest.graphs):
            arrays |= run_trial(engine)
        if frames is not None:
            measured, count = calibration.calibrate(engine, frames, progress)
            manifest = dataclasses.replace(manifest, calibration_frames=count)
            arrays |= measured
        if probed:
            arrays |= probe_arrays(engine, probed)
        if at_home:
            arrays |= home_arrays(engine, at_home)
        Bundle.write(folder, manifest, arrays)
    _report(manifest, path)
    return Path(path)


def _report(manifest: Manifest, path: str | Path) -> None:
    log.info(
        "Wrote %s: %d classes, %d layers with %d adaptable values; input %s.",
        path,
        manifest.classes,
        len(manifest.sites),
        2 * manifest.channels,
        manifest.preprocessing.describe(),
    )
    folded, calibrated = (
        sum(s.kind == "folded" for s in manifest.sites),
        manifest.calibration_frames,
    )
    if folded and calibrated:
        log.info(
            "%d folded layers take their source statistics from the %d calibration images.",
            folded,
            calibrated,
        )
    elif folded:
        log.warning(
            "Without --calibrate, %d folded layers take their source statistics from each "
            "stream's first frames. Those must be clean, and as varied as the training images.",
            folded,
        )
    if not calibrated:
        log.warning(
            "Without --calibrate, the Fisher estimate of eata and auto comes from each stream's "
            "first frames. About 500 clean, unlabelled images give a better one."
        )


def _open(model: Any, choices: settings.Choices, output: str | None) -> Source:
    hub, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if isinstance(model, str | os.PathLike) and hub not in HUBS:
        return _open_file(Path(model), output)
    if output is not None:
        raise EdgeTTAError("--output names an output of an ONNX file. Leave it out for this model.")
    try:
        from .read import from_torch, hubs
    except ImportError as error:
        raise missing_extra("torch", "Exporting anything but an ONNX file", error) from error
    if hub not in HUBS:
        size = choices.size(IMAGENET.size)
        return from_torch.trace(model, type(model).__name__, size, choices.layout == "NHWC")
    log.info("Loading %s.", model)
    pretrained = hubs.fetch(hub, name)
    source = from_torch.trace(pretrained.module, model, choices.size(pretrained.preprocessing.size))
    source.stated = Stated(dataclasses.asdict(pretrained.preprocessing), pretrained.labels)
    return source


def _open_file(path: Path, output: str | None) -> Source:
    graph = read_onnx(path)
    zipped = graph.meta["zipped"]
    if output is None and len(zipped) == 1:
        (output,) = zipped
    changed = leave_training(graph) or output in zipped
    choose_output(graph, output)

    def scores(batch: np.ndarray) -> np.ndarray:
        return (runtime.run(graph, batch) if changed else runtime.run_file(path, batch, output))[0]

    stated = read_metadata(graph.meta["metadata"])
    labels = zipped.get(output) or stated.labels
    return Source(path.name, graph, scores, dataclasses.replace(stated, labels=labels))


def _build(
    source: Source,
    choices: settings.Choices,
    labels: Sequence[str] | None,
    all_layers: bool,
    half: bool,
    folder: Path,
    choose: Choose = next,
) -> Engine:
    """Write and verify the bundle, and return the engine that ran it."""
    image_input = find_input(source.graph, choices.layout)
    preprocessing = settings.settle(choices, source.stated, source.graph, image_input)
    shape = image_input.shape(*preprocessing.size)
    fix_input(source.graph, shape)

    picture = next(synthetic_frames(*preprocessing.size))
    image = preprocessing.normalise(picture, image_input.layout, image_input.dtype)
    batch = np.ascontiguousarray(image.repeat(image_input.batch, axis=0).reshape(shape))
    expected, digest = source.scores(batch), source.weights_digest()
    log.info("Writing the forward and backward graphs.")
    compiled = compile_graphs(source.graph, batch, image_input.layout, folder, choose, half)

    if labels is None:
        labels = source.stated.labels or [str(index) for index in range(compiled.classes)]
    manifest = Manifest(
        identity=_identity(digest, compiled, preprocessing),
        source=source.name,
        labels=fit_labels(labels, compiled.classes, compiled.head.single),
        preprocessing=preprocessing,
        sites=compiled.sites,
        all_layers=bool(all_layers),
        calibration_frames=0,
        graphs=compiled.graphs,
        files={},
        integer_convolutions=compiled.integer_convolutions,
        float_convolutions=compiled.float_convolutions,
        limited_by=compiled.limited_by,
    )
    plain, bundle = compiled.graphs, Bundle(folder, manifest, compiled.arrays)
    affine = SourceParameters(bundle, NumpyKernels()).affine.read()
    graphs = plain | {"frozen": write_frozen(folder, plain["forward"], affine)}
    if compiled.for_cpus:
        given = {plain["forward"].inputs[0].name: image, AFFINE: affine}
        graphs |= write_cpu_graphs(folder, plain, compiled.for_cpus, given, compiled.plan.shared)
    if compiled.for_cuda:
        graphs |= write_cuda_graphs(folder, graphs, compiled.for_cuda, manifest, half)
    manifest = dataclasses.replace(manifest, graphs=graphs)
    engine = Engine(Bundle.write(folder, manifest, compiled.arrays))
    expected = expected.ravel()[: compiled.classes]  # of the batch's first image
    difference = verify(engine, picture, expected, compiled.head, compiled.precision, half)
    log.info("The bundle matches the source model to %.1e of its largest score.", difference)
    if compiled.precision != "int8":  # rounding makes its logits a staircase
        check_gradient(engine, picture, half)
    return engine


def _identity(weights_digest: str, compiled: Compiled, preprocessing: Preprocessing) -> str:
    """States name this. Its recipe is frozen: a change would orphan them at the next export."""
    # The values, because two sites of one width could otherwise swap places unnoticed.
    values = hashlib.sha256(
        compiled.arrays["theta0"].tobytes() + compiled.arrays["statistics"].tobytes()
    )
    layout = [[site.channels for site in compiled.sites], values.hexdigest()]
    fields = "height", "width", "mean", "std", "crop", "stretch", "interpolation", "order"
    pixels = [getattr(preprocessing, field) for field in fields]
    if preprocessing.needs_version_2:
        pixels += [preprocessing.resize, preprocessing.pad]
    return hashlib.sha256(json.dumps([weights_digest, layout, pixels]).encode()).hexdigest()
