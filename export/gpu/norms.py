"""Join a normalisation that a file spells out, as those before opset 17 do, into one node.

It must take off a mean over the last axes, and divide by sqrt(variance + epsilon) over the same.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import (
    attribute,
    is_all,
    made_by,
    operand,
    optional_constant,
    shape_of,
    split_operands,
)
from ..graph.tidy import tidy
from ..sites.find_sites import bare_norm


def join_norms(graph: ir.Graph) -> None:
    b = Builder(graph, "gpu/norms")
    for node in list(graph):
        centred, deviation = _quotient(node)
        x, axis = _centred(centred)
        root = made_by(deviation, "Sqrt")
        total = made_by(root.inputs[0], "Add") if root else None
        variance, epsilon = split_operands(total) if total else (None, None)
        if x is None or epsilon is None or epsilon.size > 1:
            continue
        squares, its_axis = _averaged(variance)
        if its_axis == axis and _centred(_squared(squares)) == (x, axis):
            replace(node.outputs[0], bare_norm(b, x, axis, float(epsilon.item())))
    tidy(graph)


def _quotient(node: ir.Node) -> tuple[ir.Value | None, ir.Value | None]:
    if node.op_type == "Div":
        return node.inputs[0], node.inputs[1]
    for one, other in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
        inverse = made_by(other, "Reciprocal", "Div")
        if inverse and (len(inverse.inputs) == 1 or is_all(inverse.inputs[0], 1)):
            return one, inverse.inputs[-1]
    return None, None


def _centred(value: ir.Value | None) -> tuple[ir.Value | None, int]:
    """x and the first axis, if the value is x less its mean."""
    difference = made_by(value, "Sub")
    x, axis = _averaged(difference.inputs[1]) if difference else (None, 0)
    return (x, axis) if difference and x is difference.inputs[0] else (None, 0)


def _averaged(value: ir.Value | None) -> tuple[ir.Value | None, int]:
    """What the value is a mean of, and the axis from which on."""
    mean = made_by(value, "ReduceMean")
    axes = optional_constant(mean, 1) if mean else None
    if mean is None or axes is None or not axes.size or not attribute(mean, "keepdims", 1):
        return None, 0
    rank = len(shape_of(mean.inputs[0]))
    trailing = sorted(axes % rank) == list(range(rank - axes.size, rank))
    return (mean.inputs[0], rank - axes.size) if trailing else (None, 0)


def _squared(value: ir.Value | None) -> ir.Value | None:
    if (node := made_by(value, "Mul")) and node.inputs[0] is node.inputs[1]:
        return operand(node, 0)
    node = made_by(value, "Pow")
    return operand(node, 0) if node and is_all(node.inputs[1], 2) else None
