"""Sums over some axes, in the forms that ONNX Runtime computes fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from .builder import Builder

# Each product in a batched MatMul costs as much to start as this many values take to sum.
SHORTEST_DOT = 500


def sum_of_products(
    b: Builder, x: ir.Value, y: ir.Value, shape: Sequence[int], axes: Sequence[int]
) -> ir.Value:
    """Of two tensors of this shape. The result has a value for each position on the other axes.

    Long rows become dot products, which write no product tensor. Even Mul and ReduceSum take half
    the time of ReduceSumSquare, which is not vectorised.
    """
    length = math.prod(shape[axis] for axis in axes)
    last_kept = max((a for a, size in enumerate(shape) if size > 1 and a not in axes), default=-1)
    if length < SHORTEST_DOT or math.prod(shape[last_kept + 1 :]) != length:
        return b.op("ReduceSum", b.op("Mul", x, y), axes)
    rows = [math.prod(shape) // length, 1, length]
    # ONNX Runtime merges the Transpose into the MatMul. A Reshape to columns is 15 times slower.
    columns = b.op("Transpose", b.reshape(y, rows), perm=[0, 2, 1])
    return b.op("MatMul", b.reshape(x, rows), columns)
