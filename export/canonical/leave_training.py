"""Turn a graph that was exported in training mode into the one that `eval()` would have given.

1. BatchNormalization uses its stored statistics, because one frame's own destroy a model.
2. One that stores none (or only 0 and 1) does use the frame's own: it is an InstanceNormalization.
3. Dropout drops nothing.
"""

from __future__ import annotations

import logging

import onnx_ir as ir

from ..graph.builder import Builder, succeed
from ..graph.nodes import attribute, descendants, is_all, made_by, operand
from ..graph.tidy import tidy

log = logging.getLogger("edge_tta")


def leave_training(graph: ir.Graph) -> bool:
    """Returns whether that changes the graph's answers. Run it before `tidy` drops the mode."""
    builder, changed, own_statistics = Builder(graph, "eval"), False, 0
    varying = descendants(graph, graph.inputs)
    for node in list(graph):
        if node.op_type == "Dropout" and node.inputs[2:] and node.inputs[2] is not None:
            changed |= not _is_all(operand(node, 2), 0)
            succeed(node.outputs[0], builder.op("Identity", operand(node, 0)))
        elif node.op_type == "BatchNormalization" and attribute(node, "training_mode", 0):
            mean, variance = operand(node, 3), operand(node, 4)
            if mean in varying or (_is_all(mean, 0) and _is_all(variance, 1)):
                op_type, inputs = "InstanceNormalization", node.inputs[:3]
                own_statistics += 1
            else:
                op_type, inputs, changed = node.op_type, node.inputs, True
            epsilon = attribute(node, "epsilon", 1e-5)
            succeed(node.outputs[0], builder.op(op_type, *inputs, epsilon=epsilon))
    tidy(graph)
    if changed:
        log.warning(
            "The model was exported in training mode. The bundle answers as it would after "
            "eval(): BatchNorm starts from its stored statistics, and Dropout is off."
        )
    if own_statistics:
        log.warning(
            "%d BatchNorm layers are in training mode and store no statistics, so each frame is "
            "normalised by its own. If the model was trained on batches, train it with "
            "track_running_stats=True.",
            own_statistics,
        )
    return changed


def _is_all(value: ir.Value, number: int) -> bool:
    while node := made_by(value, "Identity", "Cast", "CastLike", "Expand"):
        value = operand(node, 0)
    return is_all(value, number)
