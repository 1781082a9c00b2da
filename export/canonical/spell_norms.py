"""Rewrite three forms of normalisation into the spelled-out one that `find_sites` recognises.

1. RMSNormalization, and ONNX Runtime's SimplifiedLayerNormalization.
2. A BatchNormalization whose mean and variance are computed from the image, as tf2onnx writes
   Keras 2's LayerNorm.
3. TensorFlow's and Keras 3's x * k + (beta - mean * k), where k = gamma / sqrt(variance + epsilon).
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import (
    attribute,
    constant_of,
    is_all,
    made_by,
    only_user,
    operand,
    shape_of,
    split_operands,
)
from ..graph.quantisation import computed_by
from ..graph.tidy import tidy


def spell_norms(graph: ir.Graph) -> bool:
    """Returns whether anything changed, in which case shapes must be learned again."""
    builder, changed = Builder(graph, "spelled"), False
    for node in list(graph):
        if node.op_type in ("RMSNormalization", "SimplifiedLayerNormalization"):
            replace(node.outputs[0], _root_mean_square(builder, node))
        elif node.op_type == "BatchNormalization" and constant_of(node.inputs[3]) is None:
            replace(node.outputs[0], _own_statistics(builder, node))
        elif not (node.op_type == "Mul" and _move_scale_last(builder, node)):
            continue
        changed = True
    tidy(graph)
    return changed


def is_deviation(value: ir.Value | None) -> bool:
    """sqrt(variance + epsilon), or the same with epsilon outside the root."""
    if node := computed_by(value, "Sqrt", "Add", "Pow"):
        varying, constant = split_operands(node)
        if node.op_type == "Add":
            return constant is not None and computed_by(varying, "Sqrt") is not None
        is_root = node.op_type == "Sqrt" or is_all(node.inputs[1], 0.5)
        return is_root and computed_by(varying, "Add") is not None
    return False


def is_inverse_deviation(value: ir.Value | None) -> bool:
    if node := computed_by(value, "Reciprocal", "Div", "Pow"):
        if node.op_type == "Pow":
            return is_all(node.inputs[1], -0.5) and computed_by(node.inputs[0], "Add") is not None
        return is_deviation(node.inputs[-1]) and (
            node.op_type != "Div" or is_all(node.inputs[0], 1)
        )
    return False


def _root_mean_square(b: Builder, node: ir.Node) -> ir.Value:
    x = operand(node, 0)
    rank = len(shape_of(x))
    square = b.op("ReduceMean", b.op("Mul", x, x), range(attribute(node, "axis", -1) % rank, rank))
    deviation = b.op("Sqrt", b.op("Add", square, attribute(node, "epsilon", 1e-5)))
    return b.op("Mul", b.op("Div", x, deviation), node.inputs[1])


def _own_statistics(b: Builder, node: ir.Node) -> ir.Value:
    x = operand(node, 0)
    along_channels = [-1, *[1] * (len(shape_of(x)) - 2)]
    scale, shift, mean, variance = (b.op("Reshape", v, along_channels) for v in node.inputs[1:])
    deviation = b.op("Sqrt", b.op("Add", variance, attribute(node, "epsilon", 1e-5)))
    normalised = b.op("Div", b.op("Sub", x, mean), deviation)
    neutral = is_all(node.inputs[1], 1) and is_all(node.inputs[2], 0)
    if neutral and only_user(node.outputs[0], "Reshape", "Transpose"):
        return normalised  # the real affine follows
    return b.op("Add", b.op("Mul", normalised, scale), shift)


def _move_scale_last(b: Builder, node: ir.Node) -> bool:
    """`node` may be the Mul that makes k."""
    inverse, gamma = split_operands(node)
    products = node.outputs[0].consumers()
    if gamma is None or not is_inverse_deviation(inverse) or len(products) != 2:
        return False
    if any(product.op_type != "Mul" for product in products):
        return False
    for of_x, of_mean in (products, products[::-1]):
        total = only_user(of_x.outputs[0], "Add")
        offset = only_user(of_mean.outputs[0], "Add", "Sub")
        if not (total and offset and only_user(offset.outputs[0], "Add") is total):
            continue
        term, beta = split_operands(offset)
        if beta is None or (offset.op_type == "Sub" and term is offset.inputs[0]):
            continue
        x, mean = (p.inputs[p.inputs[0] is node.outputs[0]] for p in (of_x, of_mean))
        negated = made_by(mean, "Neg") if offset.op_type == "Add" else None
        centred = b.op("Sub", x, negated.inputs[0]) if negated else b.op(offset.op_type, x, mean)
        scaled = b.op("Mul", b.op("Mul", centred, inverse), gamma)
        replace(total.outputs[0], b.op("Add", scaled, beta))
        return True
    return False
