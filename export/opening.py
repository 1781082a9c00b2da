"""Opening a file, a module or a hub's model, with the outputs that its task needs."""

from __future__ import annotations

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError, missing_extra

from . import settings
from .canonical.leave_training import leave_training
from .graph import runtime
from .read.metadata import read_metadata
from .read.onnx_file import read_onnx
from .read.source import Source
from .read.stated import Stated
from .tasks.choose_output import choose_output, choose_outputs
from .tasks.choose_task import Purpose, choose_task

log = logging.getLogger("edge_tta")

HUBS = ("timm", "hf", "torchvision")


def open_source(
    model: Any, choices: settings.Choices, output: str | None, task: str | None, decoder: str | None
) -> tuple[Source, Purpose]:
    hub, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if isinstance(model, str | os.PathLike) and hub not in HUBS:
        return _open_file(Path(model), output, task, decoder)
    if output is not None and task not in ("detect", "raw"):
        raise EdgeTTAError("--output names an output of an ONNX file. Leave it out for this model.")
    try:
        from .read import from_torch, hubs
    except ImportError as error:
        raise missing_extra("torch", "Exporting anything but an ONNX file", error) from error
    if hub in HUBS:
        log.info("Loading %s.", model)
        pretrained = hubs.fetch(hub, name, raw=task == "raw")
        module, name, stated = pretrained.module, model, pretrained.stated
    else:
        module, name, stated = model, type(model).__name__, Stated()
    purpose = choose_task(task, decoder, stated)
    size = choices.size(settings.size_of({**purpose.family, **stated.fields}))
    channels_last = hub not in HUBS and choices.layout == "NHWC"
    source = from_torch.trace(module, name, size, channels_last, purpose.takes_every_output)
    if purpose.takes_every_output:
        choose_outputs(source.graph, output, purpose.output_names)
    source.stated = stated
    return source, purpose


def _open_file(
    path: Path, output: str | None, task: str | None, decoder: str | None
) -> tuple[Source, Purpose]:
    graph = read_onnx(path)
    zipped, shape = graph.meta["zipped"], graph.outputs[0].shape if graph.outputs else None
    stated = read_metadata(graph.meta["metadata"], len(shape or ()))
    purpose = choose_task(task, decoder, stated)
    changed = leave_training(graph)
    if purpose.takes_every_output:
        choose_outputs(graph, output, purpose.output_names)
    else:
        choose_output(graph, next(iter(zipped)) if output is None and len(zipped) == 1 else output)
    names = [str(value.name) for value in graph.outputs]
    changed |= any(name in zipped for name in names)

    def run(batch: np.ndarray) -> list[np.ndarray]:
        return runtime.run(graph, batch) if changed else runtime.run_file(path, batch, names)

    labels = zipped.get(names[0]) or stated.labels
    return Source(path.name, graph, run, dataclasses.replace(stated, labels=labels)), purpose
