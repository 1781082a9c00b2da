"""Gradient rules for pooling that averages."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from ...graph.builder import shaped
from .context import Backward, Request
from .probed import runner_of
from .windows import Window, pooling_window, spread


def average_pool(b: Backward, r: Request) -> ir.Value:
    kernel, channels = r.attribute("kernel_shape"), r.input_shape[1]
    window = pooling_window(r.node)
    counts = [_window_counts(r, window, axis) for axis in range(len(kernel))]
    # Releases of ONNX Runtime differ in how much of the padding they count, so ask this one.
    (means,) = runner_of(r)(np.ones(r.input_shape, np.float32))
    shares = (means[0, 0] / functools.reduce(np.multiply.outer, counts)).astype(np.float32)
    ones = np.ones((channels, 1, *kernel), np.float32)
    return spread(b, shaped(b.op("Mul", r.dy, shares), r.output_shape), ones, channels, window)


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
    """How many of the input's values each window along one axis covers."""
    starts = np.arange(r.output_shape[2 + axis]) * window.strides[axis] - window.before[axis]
    taps = starts[:, None] + np.arange(0, window.span[axis], window.dilations[axis])
    # A dilated window can miss the input altogether.
    return np.maximum(((taps >= 0) & (taps < r.input_shape[2 + axis])).sum(axis=1), 1)
