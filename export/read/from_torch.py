"""Tracing a torch module into ONNX, with its norm layers intact."""

from __future__ import annotations

import copy
import dataclasses
import functools
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_tta.errors import EdgeTTAError, first_line

from ..canonical.leave_training import leave_training
from .onnx_file import OPSET, read_onnx
from .source import Source

log = logging.getLogger("edge_tta")


class _Tensors(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, every_output: bool) -> None:
        super().__init__()
        self.model, self.every_output = model, every_output

    def named(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        output = self.model(image)
        return dict(_tensors_in(output if self.every_output else _scores_in(output), ()))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named(image).values())


def _tensors_in(output: Any, path: tuple[str, ...]) -> Iterator[tuple[str, torch.Tensor]]:
    """Each is named by its keys or fields, joined by dots. Places in a tuple give `output.0`."""
    if isinstance(output, torch.Tensor):
        yield ".".join(path) or "output", output
        return
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    elif isinstance(output, tuple) and (fields := getattr(output, "_fields", None)):
        output = dict(zip(fields, output, strict=True))
    elif isinstance(output, tuple | list):
        output, path = dict(enumerate(output)), path or ("output",)
    if not isinstance(output, Mapping | None):
        raise EdgeTTAError(
            f"The module returns a {type(output).__name__}. Wrap it in one that returns only "
            "tensors, in tuples or dicts."
        )
    for key, inner in (output or {}).items():
        yield from _tensors_in(inner, (*path, str(key)))


def _scores_in(output: Any) -> torch.Tensor:
    """Models wrap their scores in tuples, dicts and, in transformers, objects."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and len(output) == 1:
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise EdgeTTAError(
            "The module returns more than its class scores. Wrap it in one that returns only "
            'those, or export it with task="detect" or task="raw".'
        )
    return output


def trace(
    module: object,
    name: str,
    size: tuple[int, int],
    channels_last: bool = False,
    every_output: bool = False,
) -> Source:
    """Without `every_output` it keeps only the class scores."""
    if not isinstance(module, torch.nn.Module):
        raise EdgeTTAError(
            f"Cannot export a {type(module).__name__}. Pass a torch.nn.Module, the path of an "
            "ONNX file, or timm:NAME, hf:NAME or torchvision:NAME."
        )
    # A copy, so that the caller's module keeps its mode, device and precision.
    with torch.no_grad():
        model = copy.deepcopy(getattr(module, "_orig_mod", module))  # what torch.compile wraps
    wrapped = _Tensors(model, every_output).cpu().float().eval()
    if not isinstance(model, torch.jit.ScriptModule):  # which can't be traced inside a wrapper
        model = wrapped
    # With one output it is more likely a position embedding, unless it takes three colours.
    kernels = (w for w in model.parameters() if w.ndim == 4 and (len(w) > 1 or w.shape[1] == 3))
    first_kernel = next(kernels, None)
    grey = first_kernel is not None and first_kernel.shape[1] == 1
    channels = 1 if grey else 3
    example = torch.zeros((1, *size, channels) if channels_last else (1, channels, *size))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # The tracer warns that shapes become constants, which is what we want.
        warnings.simplefilter("ignore")
        path = Path(folder, "model.onnx")
        try:
            with torch.no_grad():
                names = list(wrapped.named(example)) if every_output else None
            _write_onnx(model, example, path, names)
        except EdgeTTAError:
            raise
        except Exception as error:  # the module's own code runs here
            raise EdgeTTAError(
                f"PyTorch cannot export {name} for an input of shape {list(example.shape)}: "
                f"{first_line(error)}. If that shape is right, make an ONNX file with "
                "torch.onnx.export, and export that."
            ) from error
        graph = read_onnx(path)
    leave_training(graph)

    def run(image: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad():
            found = wrapped.named(torch.from_numpy(image))
        kept = [str(value.name) for value in graph.outputs] if every_output else found
        return [found[name].numpy() for name in kept]

    return Source(name, graph, run)


def _write_onnx(
    model: torch.nn.Module, example: torch.Tensor, path: Path, names: Sequence[str] | None
) -> None:
    """Both exporters merge BatchNorm into the convolutions unless they are told not to."""
    write = functools.partial(
        torch.onnx.export,
        model,
        (example,),
        str(path),
        opset_version=OPSET,
        input_names=["image"],
        output_names=names,
    )
    try:
        write(dynamo=False, do_constant_folding=False)  # several times faster, where it works
    except torch.onnx.OnnxExporterError as error:
        log.info("Using PyTorch's dynamo exporter, as the tracer says: %s.", first_line(error))
        write(dynamo=True, optimize=False, verbose=False)
