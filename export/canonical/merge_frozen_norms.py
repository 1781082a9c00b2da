"""Merge a Mul and an Add of one constant for each channel into the Conv before them.

That is how detectors write a frozen BatchNorm. Merged, it is a folded one, and gets a site.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import constant_of, only_user, operand, optional_constant, split_operands
from ..graph.tidy import tidy


def merge_frozen_norms(graph: ir.Graph) -> None:
    b = Builder(graph, "frozen_norm")
    for conv in [node for node in graph if node.op_type == "Conv"]:
        multiply = only_user(conv.outputs[0], "Mul")
        add = only_user(multiply.outputs[0], "Add") if multiply else None
        weights = constant_of(conv.inputs[1])
        if not (multiply and add and weights is not None and operand(conv, 1).is_initializer()):
            continue
        scale, shift = (_per_channel(node, weights) for node in (multiply, add))
        bias = optional_constant(conv, 2) if any(conv.inputs[2:]) else np.zeros((), np.float32)
        if scale is None or shift is None or bias is None:
            continue
        conv.resize_inputs(3)
        conv.replace_input_with(1, b.constant((weights.T * scale).T))
        conv.replace_input_with(2, b.constant(bias * scale + shift))
        replace(add.outputs[0], conv.outputs[0])
    tidy(graph)


def _per_channel(node: ir.Node, weights: np.ndarray) -> np.ndarray | None:
    varying, constant = split_operands(node)
    shape = (len(weights), *[1] * (weights.ndim - 2))
    if varying is None or constant is None or constant.shape not in (shape, (1, *shape)):
        return None
    return constant.ravel()
