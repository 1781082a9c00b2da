"""Gradient rules for operators that only move values."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ...graph.nodes import made_by, operand, shape_of
from .context import Backward, NoRule, Request
from .probed import copies


def identity(b: Backward, r: Request) -> ir.Value:
    return r.dy


def dropout(b: Backward, r: Request) -> ir.Value:
    if r.constant(2, False):
        raise NoRule("in training mode")
    return r.dy


def cast(b: Backward, r: Request) -> ir.Value | None:
    source, target = operand(r.node, 0), r.node.outputs[0]
    if r.index > 0 or source.dtype == ir.DataType.BOOL:
        return None
    if source.dtype != target.dtype and not made_by(source, "ConvInteger", "MatMulInteger"):
        raise NoRule("to or from a type other than float32")
    return r.dy


def reshape(b: Backward, r: Request) -> ir.Value:
    return b.reshape(r.dy, r.input_shape)


def transpose(b: Backward, r: Request) -> ir.Value:
    order = r.attribute("perm", range(len(r.input_shape))[::-1])
    return b.op("Transpose", r.dy, perm=np.argsort(order).tolist())


def concat(b: Backward, r: Request) -> ir.Value:
    axis = r.attribute("axis")
    start = sum(shape_of(value)[axis] for value in r.node.inputs[: r.index])
    return b.op("Slice", r.dy, [start], [start + r.input_shape[axis]], [axis])


def split(b: Backward, r: Request) -> ir.Value:
    """An output that nothing reads has no known shape, so the sizes come from the settings."""
    shape, count = r.input_shape, len(r.node.outputs)
    axis = r.attribute("axis", 0) % len(shape)
    equal = math.ceil(shape[axis] / count)
    sizes = r.constant(1, []).tolist() or [
        *[equal] * (count - 1),
        shape[axis] - equal * (count - 1),
    ]
    pieces = [
        gradient or b.op("Expand", 0.0, [*shape[:axis], size, *shape[axis + 1 :]])
        for size, gradient in zip(sizes, r.output_gradients, strict=True)
        if size
    ]
    return b.op("Concat", *pieces, axis=axis)


def slice_(b: Backward, r: Request) -> ir.Value:
    starts, _ = r.constant(1).tolist(), r.constant(2)
    axes = r.constant(3, []).tolist() or range(len(starts))
    steps = r.constant(4, []).tolist() or [1] * len(starts)
    gradient, shape = r.dy, list(r.output_shape)
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size = r.input_shape[axis]
        # Not Python's slice, which is empty where ONNX steps backwards from a start clamped to 0.
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        gradient = _put_back(b, gradient, shape, axis, first + step * np.arange(shape[axis]), size)
        shape[axis] = size
    return gradient


def gather(b: Backward, r: Request) -> ir.Value:
    axis = r.attribute("axis", 0)
    size, shape = r.input_shape[axis], list(r.input_shape)
    positions = r.constant(1).ravel() % size
    shape[axis] = positions.size
    return _put_back(b, b.reshape(r.dy, shape), shape, axis, positions, size)


def pad(b: Backward, r: Request) -> ir.Value | None:
    if r.attribute("mode", "constant") != "constant":
        return copies(b, r)
    r.constant(2, 0.0)
    axes = r.constant(3, range(len(r.input_shape))).tolist()
    cropped = -np.minimum(r.constant(1), 0).reshape(2, -1).sum(axis=0)
    if (cropped >= np.take(r.input_shape, axes)).any():  # only padding is left
        return None
    return _pad(b, r.dy, len(r.input_shape), axes, (-r.constant(1)).tolist())


def _pad(b: Backward, x: ir.Value, rank: int, axes: list[int], pads: list[int]) -> ir.Value:
    # Not Pad's own axes input, which ONNX Runtime overlooks when it moves a Transpose past it.
    every_axis = np.zeros((2, rank), np.int64)
    every_axis[:, axes] = np.reshape(pads, (2, -1))
    return b.op("Pad", x, every_axis.ravel())


def _put_back(
    b: Backward, gradient: ir.Value, shape: list[int], axis: int, positions: np.ndarray, size: int
) -> ir.Value:
    """Add slice i of `gradient` at `positions[i]` of an axis of zeros that is `size` long."""
    axis %= len(shape)
    first = int(positions[0])
    if np.array_equal(positions, first + np.arange(positions.size)):
        return _pad(b, gradient, len(shape), [axis], [first, size - first - positions.size])
    along_axis = positions.astype(np.int64).reshape(-1, *[1] * (len(shape) - axis - 1))
    zeros = b.op("Expand", 0.0, [*shape[:axis], size, *shape[axis + 1 :]])
    indices = b.op("Expand", along_axis, shape)
    return b.op("ScatterElements", zeros, indices, gradient, axis=axis, reduction="add")
