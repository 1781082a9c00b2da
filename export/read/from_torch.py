"""Tracing a torch module into ONNX, with its norm layers intact."""

from __future__ import annotations

import copy
import functools
import logging
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_tta.errors import EdgeTTAError, first_line

from ..canonical.leave_training import leave_training
from .onnx_file import OPSET, read_onnx
from .source import Source

log = logging.getLogger("edge_tta")


class _Scores(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return _scores_in(self.model(image))


def _scores_in(output: Any) -> torch.Tensor:
    """Models wrap their scores in tuples, dicts and, in transformers, objects."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and len(output) == 1:
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise EdgeTTAError(
            "The module returns more than its class scores. Wrap it in one that returns only those."
        )
    return output


def trace(module: object, name: str, size: tuple[int, int], channels_last: bool = False) -> Source:
    if not isinstance(module, torch.nn.Module):
        raise EdgeTTAError(
            f"Cannot export a {type(module).__name__}. Pass a torch.nn.Module, the path of an "
            "ONNX file, or timm:NAME, hf:NAME or torchvision:NAME."
        )
    # A copy, so that the caller's module keeps its mode, device and precision.
    with torch.no_grad():
        model = copy.deepcopy(getattr(module, "_orig_mod", module))  # what torch.compile wraps
    if not isinstance(model, torch.jit.ScriptModule):  # which can't be traced inside a wrapper
        model = _Scores(model)
    model = model.cpu().float().eval()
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
            _write_onnx(model, example, path)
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

    def scores(image: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return _scores_in(model(torch.from_numpy(image))).numpy()

    return Source(name, graph, scores)


def _write_onnx(model: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    """Both exporters merge BatchNorm into the convolutions unless they are told not to."""
    write = functools.partial(
        torch.onnx.export, model, (example,), str(path), opset_version=OPSET, input_names=["image"]
    )
    try:
        write(dynamo=False, do_constant_folding=False)  # several times faster, where it works
    except torch.onnx.OnnxExporterError as error:
        log.info("Using PyTorch's dynamo exporter, as the tracer says: %s.", first_line(error))
        write(dynamo=True, optimize=False, verbose=False)
