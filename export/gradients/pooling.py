"""Gradient rules for pooling that averages."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from ..graph.builder import shaped
from .context import Backward, Request
from .windows import Window, pooling_window, spread, stated_pads


def average_pool(b: Backward, r: Request) -> ir.Value:
    kernel, channels = r.attribute("kernel_shape"), r.input_shape[1]
    window = pooling_window(r.node)
    counts = [_window_counts(r, window, axis) for axis in range(len(kernel))]
    shares = (1 / functools.reduce(np.multiply.outer, counts)).astype(np.float32)
    ones = np.ones((channels, 1, *kernel), np.float32)
    return spread(b, b.op("Mul", r.dy, shares), ones, channels, window)


def global_average_pool(b: Backward, r: Request) -> ir.Value:
    share = 1 / math.prod(r.input_shape[2:])
    return b.op("Expand", shaped(b.op("Mul", r.dy, share), r.output_shape), r.input_shape)


def local_response_normalization(b: Backward, r: Request) -> ir.Value:
    """With y = x / d ** beta, where d = bias + alpha * the mean square of nearby channels."""
    size, alpha, beta = r.attribute("size"), r.attribute("alpha", 1e-4), r.attribute("beta", 0.75)
    x, (batch, channels, *area) = r.input(), r.input_shape

    def nearby_mean(values: ir.Value) -> ir.Value:
        planes = b.reshape(values, [batch, 1, channels, math.prod(area)])
        taps = np.full((1, 1, size, 1), 1 / size, np.float32)
        return b.reshape(b.op("Conv", planes, taps, pads=[size // 2, 0] * 2), r.input_shape)

    d = b.op("Add", b.op("Mul", nearby_mean(b.op("Mul", x, x)), alpha), r.attribute("bias", 1.0))
    direct = b.op("Mul", r.dy, b.op("Pow", d, -beta))
    through_d = nearby_mean(b.op("Div", b.op("Mul", direct, x), d))
    return b.op("Sub", direct, b.op("Mul", b.op("Mul", x, through_d), 2 * alpha * beta))


def _window_counts(r: Request, window: Window, axis: int) -> np.ndarray:
    """How many values each window along one axis divides by."""
    low, high = 0, r.input_shape[2 + axis]
    if r.attribute("count_include_pad", 0):
        # What ceil_mode adds past the stated padding never counts.
        after = stated_pads(r.node, len(window.span))[1, axis]
        if r.attribute("auto_pad", "").startswith("SAME"):
            after = max(window.after[axis], 0)
        low, high = -window.before[axis], high + after
    starts = np.arange(r.output_shape[2 + axis]) * window.strides[axis] - window.before[axis]
    taps = starts[:, None] + np.arange(0, window.span[axis], window.dilations[axis])
    # A dilated window can miss the input altogether.
    return np.maximum(((low <= taps) & (taps < high)).sum(axis=1), 1)
