"""Merge sites whose scale and shift have become constants into the layer before them.

1. After a Conv with float weights, into those and the bias.
2. After a LayerNormalization, into its own scale and bias.
3. Any other stays as it is.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import (
    attribute,
    constant_of,
    only_user,
    operand,
    optional_constant,
    split_operands,
)
from ..graph.tidy import tidy


def merge_affines(graph: ir.Graph) -> None:
    builder = Builder(graph, "merged")
    for node in list(graph):
        if node.op_type == "Conv" and operand(node, 1).is_initializer():
            _merge_into_conv(builder, node)
        elif node.op_type == "LayerNormalization" and not any(node.inputs[2:]):
            _merge_into_layer_norm(builder, node)
    tidy(graph)


def _merge_into_conv(builder: Builder, conv: ir.Node) -> None:
    norm = only_user(conv.outputs[0], "BatchNormalization")
    values = [
        constant_of(value) for value in (*conv.inputs[1:], *(norm.inputs[1:] if norm else ()))
    ]
    known = [array for array in values if array is not None]
    if norm is None or len(known) < len(values):
        return
    weights, *bias, scale, shift, mean, variance = known
    scale = scale / np.sqrt(variance + np.float32(attribute(norm, "epsilon", 1e-5)))
    weights = weights * scale.reshape(-1, *[1] * (weights.ndim - 1))
    _set_parameters(builder, conv, weights, (sum(bias) - mean) * scale + shift)
    replace(norm.outputs[0], conv.outputs[0])


def _merge_into_layer_norm(builder: Builder, norm: ir.Node) -> None:
    multiply = only_user(norm.outputs[0], "Mul")
    add = only_user(multiply.outputs[0], "Add") if multiply else None
    if multiply is None or add is None:
        return
    own, scale, shift = (
        optional_constant(norm, 1),
        split_operands(multiply)[1],
        split_operands(add)[1],
    )
    if own is None or scale is None or shift is None or not own.shape == scale.shape == shift.shape:
        return
    _set_parameters(builder, norm, own * scale, shift)
    replace(add.outputs[0], norm.outputs[0])


def _set_parameters(builder: Builder, node: ir.Node, *parameters: np.ndarray) -> None:
    node.resize_inputs(3)
    for index, values in enumerate(parameters, 1):
        node.replace_input_with(index, builder.constant(values.astype(np.float32)))
