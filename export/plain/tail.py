"""Writes what follows a model's last gradient, which a device runs on its CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.formats.manifest import Graph, Tensor

from ..graph import runtime
from ..graph.narrow_splits import narrow_splits


def write_tail(
    folder: Path, tail: ir.Graph, parts: tuple[Tensor, ...], expected: Mapping[str, np.ndarray]
) -> Graph:
    """`expected` are the source's outputs for any one picture."""
    runtime.infer_shapes(tail)
    outputs = []
    for value, (name, array) in zip(tail.outputs, expected.items(), strict=True):
        value.dtype = ir.DataType.from_numpy(array.dtype)
        lengths = [None] * array.ndim if value.shape is None else value.shape
        shape = tuple(length if isinstance(length, int) else -1 for length in lengths)
        outputs.append(Tensor(name, "output", array.dtype.name, shape))
    narrow_splits(tail)
    return Graph("tail.onnx", runtime.save(tail, folder / "tail.onnx"), parts, tuple(outputs))
