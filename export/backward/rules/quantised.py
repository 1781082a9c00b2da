"""Gradient rules for quantisation, which pass straight through the rounding.

Between QuantizeLinear and DequantizeLinear, a gradient is with respect to the real value that an
integer stands for. After DynamicQuantizeLinear the graph applies the scale by itself, so there it
is with respect to the integer.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...graph.nodes import made_by, operand
from ...sites.site_nodes import SITE
from .context import Backward, NoRule, Request
from .windows import Window, spread

# A quantiser drops the ReLU after one of these, and lets the range do the clipping.
_CLIPPED_BY_RANGE = ("Conv", SITE, "Gemm", "MatMul", "Add", "Sum", "Mul")


def quantize_linear(b: Backward, r: Request) -> ir.Value | None:
    if r.index > 0:
        return None
    dtype = r.node.outputs[0].dtype
    if dtype is None or not dtype.is_integer() or not made_by(r.node.inputs[0], *_CLIPPED_BY_RANGE):
        return r.dy
    return b.op("Mul", r.dy, b.is_between(r.output(), float(dtype.min), float(dtype.max)))


def dequantize_linear(b: Backward, r: Request) -> ir.Value | None:
    if r.index > 0:
        return None
    return b.op("Mul", r.dy, r.input(1)) if _is_dynamic(r.node.inputs[0]) else r.dy


def dynamic_quantize_linear(b: Backward, r: Request) -> ir.Value:
    """The scale counts as a constant, as the rounding error is all that depends on it."""
    return b.op("Div", r.dy, r.output(1))


def conv_integer(b: Backward, r: Request) -> ir.Value | None:
    if r.index > 1:
        return None
    weights = _centred_weights(r, r.constant(3, 0).reshape(-1, *[1] * (len(r.input_shape) - 1)))
    return spread(b, r.dy, weights, r.attribute("group", 1), Window.of(r.node, weights.shape[2:]))


def matmul_integer(b: Backward, r: Request) -> ir.Value | None:
    if r.index > 1:
        return None
    weights = _centred_weights(r, r.constant(3, 0))
    if min(weights.ndim, len(r.input_shape)) < 2:
        raise NoRule("of a vector")
    product = b.op("MatMul", r.dy, weights.swapaxes(-1, -2))
    return b.unbroadcast(product, r.output_shape[:-2] + r.input_shape[-2:], r.input_shape)


def _centred_weights(r: Request, zero_point: np.ndarray) -> np.ndarray:
    if not made_by(r.node.inputs[0], "DynamicQuantizeLinear"):
        raise NoRule("without DynamicQuantizeLinear before it")
    return r.constant(1).astype(np.float32) - zero_point.astype(np.float32)


def _is_dynamic(value: ir.Value | None) -> bool:
    while node := made_by(value, "Reshape", "Transpose"):
        value = operand(node, 0)
    return made_by(value, "DynamicQuantizeLinear") is not None
