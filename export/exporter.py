"""The export job from end to end."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError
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
from .cpu.graph_sets import write_cpu_graphs
from .destination import replacing
from .gpu import compiled_kernels
from .gpu.graph_sets import write_cuda_graphs
from .gradient_check import check_gradient
from .memory_fit import check_limit, fit_memory
from .opening import open_source
from .pipeline import Compiled, compile_graphs
from .plain.frozen import write_frozen
from .plain.tail import write_tail
from .read.labels import fit_labels, read_labels
from .read.source import Source
from .sites.site_nodes import AFFINE
from .tasks.choose_decoder import choose_decoder, refuse_angles
from .tasks.choose_task import Purpose, check_task
from .verify import verify

log = logging.getLogger("edge_tta")


def export(
    model: Any,
    path: str | Path,
    *,
    task: str | None = None,
    decoder: str | None = None,
    preset: str | None = None,
    size: int | Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    fit: str | None = None,
    crop: float | None = None,
    pad: Sequence[int] | None = None,
    align: str | None = None,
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
        task: "classify", "multilabel", "detect" or "raw", which gives the model's own outputs.
            By default it is what the model states, or else "classify".
        decoder: "yolox", "yolov5", "yolov8", "end2end" or "detr": how a detector writes its boxes.
            It brings its family's preprocessing, which is all that "raw" takes from it.
        preset: "imagenet" for ImageNet's preprocessing, which the other arguments can amend.
        size: the input's side, or its height and width.
        mean, std: for RGB in [0, 1]. They, or a preset, are needed unless the model's hub, its
            metadata or its graph says how pixels are scaled.
        fit: "crop", "stretch" or "pad": how a frame of another shape gets the input's.
        crop: the central share that is kept; 1 by default with `fit`. Without, 1 stretches.
        pad: the bars' R, G, B from 0 to 255. It implies `fit="pad"`, as `align` does.
        align: "centre" for bars on both sides, or "top-left" for bars at the right and bottom.
        resize: "area", which antialiases, or OpenCV's "linear", "cubic" or "nearest".
        bgr: the model takes its channels as BGR, as Caffe's do. `mean` and `std` stay R, G, B.
        layout: "nchw" or "nhwc", where neither the input's shape nor the graph shows which.
        output: the name of the one output to keep, such as that with the class scores.
        labels: class names, a map between names and indices, or a text, JSON, YAML or CSV file.
        calibrate: about 500 clean, unlabelled images, as a folder or as BGR frames. They give
            EATA's Fisher estimate and a folded model's source statistics, which otherwise come
            from each stream's first frames.
        probe: for "classify", a folder of clean images, in a sub-folder for each class if they
            have labels. The bundle keeps up to 128, by which each stream tracks what it forgets.
        home: a folder of one fixed camera's frames, from good conditions. The bundle keeps 32, so
            that `auto` can correct a shift that is there from the first frame.
        all_layers: make every method adapt every norm layer, whatever its default depth.
        memory: the most megabytes that a process may need to learn from every frame. The backward
            graph recomputes activations to get there, which takes time. Needs Linux.
        targets: GPUs to compile the kernels for, such as "sm_87" for a Jetson Orin.
        precision: "fp16" halves the weights and the saved activations, for a GPU.
        progress: called with the calibration frames done, and their total if it is known.
    """
    task = check_task(task, decoder)
    choices = settings.user_choices(
        preset=preset,
        size=size,
        mean=mean,
        std=std,
        fit=fit,
        crop=crop,
        pad=pad,
        align=align,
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
        source, purpose = open_source(model, choices, output, task, decoder)
        if probed and purpose.task != "classify":
            raise EdgeTTAError(
                f"A probe set tracks a classifier's classes, and this task is {purpose.task}. "
                "Leave out --probe."
            )
        rest = purpose, choices, names, all_layers, precision == "fp16", folder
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
        "Wrote %s: %s, %d layers with %d adaptable values; input %s.",
        path,
        manifest.describe_task(),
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
            "Without --calibrate, %d folded layers take their source statistics from a varied "
            "stream's first frames, so it adapts only once it has seen good ones.",
            folded,
        )
    if not calibrated and manifest.has_softmax:
        log.warning(
            "Without --calibrate, the Fisher estimate of eata and auto comes from each stream's "
            "first frames. About 500 clean, unlabelled images give a better one."
        )


def _build(
    source: Source,
    purpose: Purpose,
    choices: settings.Choices,
    labels: Sequence[str] | None,
    all_layers: bool,
    half: bool,
    folder: Path,
    choose: Choose = next,
) -> Engine:
    """Write and verify the bundle, and return the engine that ran it."""
    image_input = find_input(source.graph, choices.layout)
    preprocessing = settings.settle(choices, source.stated, purpose, source.graph, image_input)
    shape = image_input.shape(*preprocessing.size)
    fix_input(source.graph, shape)

    picture = next(synthetic_frames(*preprocessing.size))
    image = preprocessing.normalise(picture, image_input.layout, image_input.dtype)
    batch = np.ascontiguousarray(image.repeat(image_input.batch, axis=0).reshape(shape))
    expected, digest = _outputs(source, batch), source.weights_digest()
    if purpose.task == "raw" and labels is not None:
        log.warning("A raw model has no classes, so its labels are unused.")
    if labels is None and source.stated.labels:
        labels = source.stated.labels
    decoder = None
    if purpose.task == "detect":
        refuse_angles(source.graph)
        first = {name: v[:1] if image_input.batch > 1 else v for name, v in expected.items()}
        decoder, labels = choose_decoder(first, preprocessing.size, purpose.decoders, labels)
    log.info("Writing the forward and backward graphs.")
    task, layout = purpose.task, image_input.layout
    compiled = compile_graphs(source.graph, batch, layout, purpose, folder, choose, half)

    if task in ("classify", "multilabel"):
        labels = [str(index) for index in range(compiled.logits)] if labels is None else labels
        labels = fit_labels(labels, compiled.logits, compiled.head.single)
    manifest = Manifest(
        identity=_identity(digest, compiled, preprocessing, task, decoder),
        source=source.name,
        labels=tuple(labels) if labels and task != "raw" else (),
        preprocessing=preprocessing,
        sites=compiled.sites,
        all_layers=bool(all_layers),
        calibration_frames=0,
        graphs=compiled.graphs,
        files={},
        integer_convolutions=compiled.integer_convolutions,
        float_convolutions=compiled.float_convolutions,
        limited_by=compiled.limited_by,
        task=task,
        decoder=decoder,
        outputs=compiled.head.parts,
    )
    plain, bundle = compiled.graphs, Bundle(folder, manifest, compiled.arrays)
    affine = SourceParameters(bundle, NumpyKernels()).affine.read()
    graphs = plain | {"frozen": write_frozen(folder, plain["forward"], affine)}
    if compiled.for_cpus:
        given = {plain["forward"].inputs[0].name: image, AFFINE: affine}
        graphs |= write_cpu_graphs(folder, plain, compiled.for_cpus, given, compiled.plan.shared)
    if compiled.for_cuda:
        graphs |= write_cuda_graphs(folder, graphs, compiled.for_cuda, manifest, half)
    if compiled.head.tail is not None:
        graphs["tail"] = write_tail(folder, compiled.head.tail, manifest.outputs, expected)
    manifest = dataclasses.replace(manifest, graphs=graphs)
    engine = Engine(Bundle.write(folder, manifest, compiled.arrays))
    difference = verify(engine, picture, expected, compiled.head, compiled.precision, half)
    log.info("The bundle matches the source model to %.1e of its largest score.", difference)
    if compiled.precision != "int8":  # rounding makes its logits a staircase
        check_gradient(engine, picture, half)
    return engine


def _outputs(source: Source, batch: np.ndarray) -> dict[str, np.ndarray]:
    names = [str(value.name) for value in source.graph.outputs]
    outputs = dict(zip(names, source.run(batch), strict=True))
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            raise EdgeTTAError(
                f"The model's output {name} is no tensor. Name another in --output, or export the "
                "model with tensors as its outputs."
            )
    return outputs


def _identity(
    weights_digest: str,
    compiled: Compiled,
    preprocessing: Preprocessing,
    task: str,
    decoder: str | None,
) -> str:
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
    if preprocessing.needs_version_3:
        pixels += [preprocessing.align]
    recipe: list[object] = [weights_digest, layout, pixels]
    if task != "classify":  # with the outputs, since a state remembers some
        recipe += [task, decoder, [part.shape for part in compiled.head.parts]]
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()
