"""Sums over some axes, in the forms that ONNX Runtime computes fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from .builder import Builder, shaped
from .nodes import attribute, operands_of, shape_of

# Each product in a batched MatMul costs as much to start as this many values take to sum.
SHORTEST_DOT = 500
SUM_OF_PRODUCTS = "edge_tta.export.SumOfProducts"

Sizes = Sequence[int]


def summed(b: Builder, x: ir.Value, shape: Sizes, axes: Sizes, result: Sizes) -> ir.Value:
    """Over these axes of a tensor of this shape, in the shape `result`."""
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    same_rank = len(result) == len(shape)
    total = b.op("ReduceSum", x, axes, keepdims=int(same_rank))
    return shaped(total, result) if same_rank or kept == list(result) else b.reshape(total, result)


def sum_of_products(
    b: Builder, x: ir.Value, y: ir.Value, shape: Sizes, axes: Sizes, result: Sizes
) -> ir.Value:
    """The same for the product of two such tensors, as one node that each target lowers."""
    return shaped(b.op(SUM_OF_PRODUCTS, x, y, shape=list(shape), axes=list(axes)), result)


def spell_sum_of_products(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Long rows become dot products, which write no product tensor.

    Even Mul and ReduceSum take half the time of ReduceSumSquare, which is not vectorised.
    """
    (x, y), result = operands_of(node), shape_of(node.outputs[0])
    shape, axes = attribute(node, "shape"), attribute(node, "axes")
    length = math.prod(shape[axis] for axis in axes)
    last_kept = max((a for a, size in enumerate(shape) if size > 1 and a not in axes), default=-1)
    if length < SHORTEST_DOT or math.prod(shape[last_kept + 1 :]) != length:
        return [summed(b, b.op("Mul", x, y), shape, axes, result)]
    rows = b.reshape(x, [math.prod(shape) // length, 1, length])
    others = rows if y is x else b.reshape(y, shape_of(rows))
    # ONNX Runtime merges the Transpose into the MatMul. A Reshape to columns is 15 times slower.
    return [b.reshape(b.op("MatMul", rows, b.op("Transpose", others, perm=[0, 2, 1])), result)]


def last_concat(graph: ir.Graph) -> ir.Node:
    """The one that joins the sums of a backward or moments graph."""
    return next(node for node in reversed(graph) if node.op_type == "Concat")
