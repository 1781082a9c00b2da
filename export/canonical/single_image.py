"""Make a graph with a fixed batch take one image.

Exporters write the batch into shapes and into expanded constants. After a run on copies of one
image, the batch shows in each tensor as the axis along which it repeats.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.builder import Builder
from ..graph.fold_constants import fold_constants
from ..graph.nodes import constant_of, descendants, shape_of
from .fix_input import fix_input

_JOINS = ("Concat", "Add", "Sub", "Mul", "Div", "Where", "MatMul")


def single_image(graph: ir.Graph, copies: np.ndarray) -> None:
    batch, builder = len(copies), Builder(graph, "single")
    results = fold_constants(graph, copies)
    varying = descendants(graph, graph.inputs)
    for node in graph:
        output = node.outputs[0]
        if output not in varying or output not in results:
            continue
        shape, axis = list(shape_of(output)), _batch_axis(results[output], batch)
        if axis is None:
            continue
        shape[axis] //= batch
        if node.op_type in ("Reshape", "Expand"):
            node.replace_input_with(1, builder.constant(np.array(shape, np.int64)))
        elif node.op_type == "Resize" and any(node.inputs[3:]) and "axes" not in node.attributes:
            node.replace_input_with(3, builder.constant(np.array(shape, np.int64)))
        elif node.op_type in _JOINS:
            _shorten_constants(builder, node, axis - len(shape), batch)
    fix_input(graph, copies[:1].shape)
    try:
        fold_constants(graph, copies[:1])
    except EdgeTTAError as error:
        raise EdgeTTAError(
            f"The model takes a fixed batch of {batch}, and cannot be made to take one image. "
            "Export it with a batch of 1, or an open one."
        ) from error


def _shorten_constants(builder: Builder, node: ir.Node, axis: int, batch: int) -> None:
    for index, value in enumerate(node.inputs):
        values = constant_of(value)
        if values is not None and values.ndim >= -axis and _repeats(values, axis, batch):
            node.replace_input_with(index, builder.constant(np.split(values, batch, axis)[0]))


def _batch_axis(values: np.ndarray, batch: int) -> int | None:
    for axis in range(values.ndim):
        if _repeats(values, axis, batch):
            return axis
    for axis, size in enumerate(values.shape):  # merged behind another, as in [tokens * batch]
        if size and size % batch == 0:
            apart = values.reshape(*values.shape[:axis], size // batch, batch, -1)
            if _repeats(apart, axis + 1, batch):
                return axis
    return None


def _repeats(values: np.ndarray, axis: int, batch: int) -> bool:
    if values.size == 0 or values.shape[axis] % batch:
        return False
    first, *others = np.split(values.astype(np.float32), batch, axis)
    return all(np.allclose(other, first, 0, 1e-3 * np.abs(first).max()) for other in others)
