"""Replace a piece taken from SplitToSequence, as the dynamo exporter writes `chunk`, by a Slice."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import attribute, made_by, operand, optional_constant, shape_of
from ..graph.tidy import tidy


def unpack_sequences(graph: ir.Graph) -> bool:
    """Returns whether anything changed, in which case shapes must be learned again."""
    builder, changed = Builder(graph, "unpacked"), False
    for node in list(graph):
        split = made_by(node.inputs[0], "SplitToSequence") if node.op_type == "SequenceAt" else None
        if split is None or (position := optional_constant(node, 1)) is None:
            continue
        sizes = optional_constant(split, 1) if any(split.inputs[1:]) else np.array(1)
        if sizes is None:
            continue
        whole, axis = operand(split, 0), attribute(split, "axis", 0)
        length = shape_of(whole)[axis]
        starts = np.cumsum(sizes) - sizes if sizes.ndim else np.arange(0, length, sizes.item())
        start, end = list(zip(starts, [*starts[1:], length], strict=True))[position.item()]
        piece = builder.op("Slice", whole, [start], [end], [axis])
        replace(node.outputs[0], builder.reshape(piece, shape_of(node.outputs[0])))
        changed = True
    tidy(graph)
    return changed
