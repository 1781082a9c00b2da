"""Gradient rules for arithmetic."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...graph.nodes import optional_constant, shape_of
from ...graph.sums import sum_of_products
from .context import Backward, NoRule, Request, broadcast_axes


def add(b: Backward, r: Request) -> ir.Value:
    return r.unbroadcast(r.dy)


def subtract(b: Backward, r: Request) -> ir.Value:
    gradient = r.unbroadcast(r.dy)
    return b.op("Neg", gradient) if r.index == 1 else gradient


def multiply(b: Backward, r: Request) -> ir.Value:
    other, full = r.input(1 - r.index), r.output_shape
    axes = broadcast_axes(full, r.input_shape)
    if axes and shape_of(r.node.inputs[1 - r.index]) == full:
        return sum_of_products(b, r.dy, other, full, axes, r.input_shape)
    return r.unbroadcast(b.op("Mul", r.dy, other))


def divide(b: Backward, r: Request) -> ir.Value:
    quotient = b.op("Div", r.dy, r.input(1))
    if r.index == 0:
        return r.unbroadcast(quotient)
    return b.op("Neg", r.unbroadcast(b.op("Mul", quotient, r.output())))


def negate(b: Backward, r: Request) -> ir.Value:
    return b.op("Neg", r.dy)


def power(b: Backward, r: Request) -> ir.Value:
    exponent = r.constant(1).astype(np.float32)
    lowered = np.where(exponent == 0, exponent, exponent - 1)  # 0 times 0 ** -1 would be NaN
    slope = b.op("Mul", b.op("Pow", r.input(), lowered.astype(np.float32)), exponent)
    return r.unbroadcast(b.op("Mul", r.dy, slope))


def square_root(b: Backward, r: Request) -> ir.Value:
    return b.op("Div", r.dy, b.op("Mul", r.output(), 2.0))


def reciprocal(b: Backward, r: Request) -> ir.Value:
    y = r.output()
    return b.op("Neg", b.op("Mul", r.dy, b.op("Mul", y, y)))


def exponential(b: Backward, r: Request) -> ir.Value:
    return b.op("Mul", r.dy, r.output())


def logarithm(b: Backward, r: Request) -> ir.Value:
    return b.op("Div", r.dy, r.input())


def absolute(b: Backward, r: Request) -> ir.Value:
    x = r.input()
    return b.op("Mul", r.dy, b.op("Sub", b.step(x), b.step(x, below=0.0)))


def extreme(b: Backward, r: Request) -> ir.Value:
    """Min and Max. A tie goes to a constant, as it does in Clip, and otherwise to the first."""
    if len(r.node.inputs) != 2:
        raise NoRule("of other than two inputs")
    own, other = r.input(r.index), r.input(1 - r.index)
    high, low = (own, other) if r.node.op_type == "Max" else (other, own)
    if r.index == 0 and optional_constant(r.node, 1) is None:
        wins = b.op("Sub", 1.0, b.step(b.op("Sub", low, high)))
    else:
        wins = b.step(b.op("Sub", high, low))
    return r.unbroadcast(b.op("Mul", r.dy, wins))


def where(b: Backward, r: Request) -> ir.Value | None:
    if r.index == 0:
        return None
    chosen = r.input(0) if r.index == 1 else b.op("Sub", 1.0, r.input(0))
    return r.unbroadcast(b.op("Mul", r.dy, chosen))
