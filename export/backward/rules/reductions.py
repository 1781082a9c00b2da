"""Gradient rules for reductions, and for the operators that normalise by one."""

from __future__ import annotations

import math

import onnx_ir as ir

from ...graph.builder import shaped
from ...graph.nodes import is_all
from .context import Backward, NoRule, Request


def reduce_sum(b: Backward, r: Request) -> ir.Value:
    return _broadcast_back(b, r, r.dy)


def reduce_mean(b: Backward, r: Request) -> ir.Value:
    share = math.prod(r.output_shape) / math.prod(r.input_shape)
    return _broadcast_back(b, r, shaped(b.op("Mul", r.dy, share), r.output_shape))


def reduce_sum_square(b: Backward, r: Request) -> ir.Value:
    _require_axes(r)
    return b.op("Mul", _broadcast_back(b, r, b.op("Mul", r.dy, 2.0)), r.input())


def reduce_l2(b: Backward, r: Request) -> ir.Value:
    _require_axes(r)
    # The floor gives a vector of zeros a gradient of zeros, and not of NaNs.
    share = b.op("Div", r.dy, b.op("Max", r.output(), 1e-20))
    return b.op("Mul", _broadcast_back(b, r, share), r.input())


def reduce_extreme(b: Backward, r: Request) -> ir.Value:
    """Values that tie for the largest, or the smallest, share the gradient."""
    if r.input_shape == r.output_shape:  # to ReduceSum below, no axes would mean all of them
        return r.dy
    # Not the saved output, which in float16 may be rounded otherwise, and then equal no input.
    x, axes = r.input(), _reduced_axes(r)
    extreme = b.op("ReduceMin" if r.node.op_type == "ReduceMin" else "ReduceMax", x, axes)
    wins = b.op("Cast", b.op("Equal", x, extreme), to=ir.DataType.FLOAT)
    share = b.op("Div", wins, b.op("ReduceSum", wins, axes))
    return b.op("Mul", _broadcast_back(b, r, r.dy), share)


def softmax(b: Backward, r: Request) -> ir.Value:
    return through_softmax(b, r.dy, r.output(), r.attribute("axis", -1))


def through_softmax(b: Backward, dy: ir.Value, y: ir.Value, axis: int) -> ir.Value:
    return b.op("Mul", y, b.op("Sub", dy, b.op("ReduceSum", b.op("Mul", dy, y), [axis])))


def log_softmax(b: Backward, r: Request) -> ir.Value:
    total = b.op("ReduceSum", r.dy, [r.attribute("axis", -1)])
    return b.op("Sub", r.dy, b.op("Mul", b.op("Exp", r.output()), total))


def layer_normalization(b: Backward, r: Request) -> ir.Value:
    """For the form that `find_sites` leaves: no affine, and the inverse deviation as an output."""
    is_bare = (
        is_all(r.node.inputs[1], 1) and not any(r.node.inputs[2:]) and len(r.node.outputs) == 3
    )
    if not is_bare or any(r.output_gradients[1:]):
        raise NoRule("with an affine of its own, or whose statistics are used")
    y, inverse_std, rank = r.output(0), r.output(2), len(r.input_shape)
    axes = range(r.attribute("axis", -1) % rank, rank)
    along_y = b.op("Mul", y, b.op("ReduceMean", b.op("Mul", r.dy, y), axes))
    centred = b.op("Sub", r.dy, b.op("ReduceMean", r.dy, axes))
    return b.op("Mul", b.op("Sub", centred, along_y), inverse_std)


def _reduced_axes(r: Request) -> list[int]:
    rank = len(r.input_shape)
    if r.node.op_type == "GlobalMaxPool":
        return list(range(2, rank))
    stated = [axis % rank for axis in r.constant(1, []).ravel().tolist()]
    return stated if stated or r.attribute("noop_with_empty_axes") else list(range(rank))


def _require_axes(r: Request) -> None:
    """Some releases of ONNX Runtime then square each value, and others leave it as it is."""
    if r.attribute("noop_with_empty_axes") and not _reduced_axes(r):
        raise NoRule("over no axes")


def _broadcast_back(b: Backward, r: Request, gradient: ir.Value) -> ir.Value:
    shape = r.input_shape
    if len(r.output_shape) != len(shape):
        axes = _reduced_axes(r)
        gradient = b.reshape(gradient, [1 if i in axes else size for i, size in enumerate(shape)])
    return b.op("Expand", gradient, shape)
