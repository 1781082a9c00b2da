"""Cut a graph before it selects among its values, while no pass has yet taken shapes for fixed.

1. NMS, TopK and the like go, with all that follows them or their shapes.
2. So does a node that takes its shape from values that depend on the image.
3. So does a Loop, and an If that has one of these inside or whose branch depends on the image.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph import runtime
from ..graph.builder import Builder
from ..graph.nodes import descendants
from ..graph.pieces import every_input, split_off

_SELECTIONS = (
    *("NonMaxSuppression", "TopK", "ArgMax", "ArgMin", "NonZero", "Compress", "Unique"),
    *("Loop", "Scan"),
)
# The first of the inputs that decide each one's shape.
_SHAPED_BY = {
    **dict.fromkeys(("Range", "ConstantOfShape", "If"), 0),
    **dict.fromkeys(("Reshape", "Slice", "Expand", "Tile", "Pad", "Resize", "Split"), 1),
}


@dataclass(frozen=True)
class Selection:
    graph: ir.Graph  # from the cut to the source's outputs, in the source's types
    selects: bool  # if not, it only hands on its inputs


def cut_selection(graph: ir.Graph, batch: np.ndarray, single: bool) -> Selection:
    """`single` says that `batch`, which the graph takes, is one image."""
    varying, late = descendants(graph, graph.inputs), set[ir.Value]()
    for node in graph:
        if not late.isdisjoint(every_input(node)) or _selects(node, varying):
            late.update(node.outputs)
    if late and not single:
        raise EdgeTTAError(
            f"The model selects among its results, as NMS does, for a fixed batch of {len(batch)}. "
            "Export it with a batch of 1, or an open one."
        )
    rest = split_off(graph, lambda value: value not in late)
    if any(value.dtype is None for value in rest.inputs):
        for value, array in zip(rest.inputs, runtime.run(graph, batch), strict=True):
            value.dtype = ir.DataType.from_numpy(array.dtype)
    # No output is folded, so this lets those that are only shapes become constants.
    builder = Builder(graph, "cut")
    graph.outputs[:] = [builder.op("Identity", value) for value in graph.outputs]
    return Selection(rest, bool(late))


def _selects(node: ir.Node, varying: Container[ir.Value | None]) -> bool:
    if not any(value in varying for value in node.outputs):
        return False
    shaping = node.inputs[_SHAPED_BY[node.op_type] :] if node.op_type in _SHAPED_BY else ()
    bodies = (
        attr.value for attr in node.attributes.values() if attr.type == ir.AttributeType.GRAPH
    )
    kinds = {node.op_type, *(inner.op_type for body in bodies for inner in body.all_nodes())}
    return not kinds.isdisjoint(_SELECTIONS) or any(value in varying for value in shaping)
