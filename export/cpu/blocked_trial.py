"""A small network that a device runs in both layouts, before it trusts the blocked graphs.

It uses every blocked operator in every way that they do, and comes out wrong for another block.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..gradients.windows import REPEATS
from ..graph.builder import Builder, empty_graph, shaped
from ..graph.tidy import tidy
from .block_channels import Blocker
from .fuse_blocked import fuse_blocked
from .weight_inputs import WeightInputs

CHANNELS, SIDE = 16, 6  # whole blocks of either size, so the wrong kernel stays within its buffers


def build_trial(like: ir.Graph, block: int, hard_swish: bool) -> ir.Graph:
    """Older releases of ONNX Runtime can't fuse HardSwish, and only some models need that."""
    b = Builder(empty_graph("trial", like), "trial")
    image, scale = b.input("image", [1, 3, SIDE, SIDE]), b.input("scale", [CHANNELS])
    b.output(_network(b, image, scale, hard_swish), "blocked", [CHANNELS])
    Blocker(b.graph, WeightInputs(b.graph), block).rewrite()
    tidy(b.graph)
    fuse_blocked(b.graph)

    blocked, plain = b.graph.outputs.pop(), _network(b, image, scale, hard_swish)
    error, size = (b.op("ReduceL2", each) for each in (b.op("Sub", blocked, plain), plain))
    b.output(b.op("Div", error, size), "difference", [1])
    return b.graph


def _network(b: Builder, image: ir.Value, scale: ir.Value, hard_swish: bool) -> ir.Value:
    random = np.random.default_rng(0)
    zeros, ones = np.zeros(CHANNELS, np.float32), np.ones(CHANNELS, np.float32)

    def op(
        op_type: str,
        *operands: ir.Value | np.ndarray | float | None,
        side: int = SIDE,
        **settings: object,
    ) -> ir.Value:
        return shaped(b.op(op_type, *operands, **settings), [1, CHANNELS, side, side])

    def conv(x: ir.Value, inputs: int, kernel: int, group: int = 1) -> ir.Value:
        weights = random.standard_normal((CHANNELS, inputs, kernel, kernel), np.float32)
        constant = shaped(b.constant(weights / kernel / inputs**0.5), weights.shape)
        return op("Conv", x, constant, pads=[kernel // 2] * 4, group=group)

    def site(x: ir.Value) -> ir.Value:
        return op("BatchNormalization", x, scale, scale, zeros, ones, epsilon=0.0)

    first = op("Relu", site(conv(image, 3, 3)))
    x = op("HardSwish" if hard_swish else "HardSigmoid", site(conv(first, 1, 3, CHANNELS)))
    x = op("Clip", op("Add", site(conv(x, CHANNELS, 1)), first), -1.0, 2.0)
    x = op("Mul", conv(op("Tanh", x), CHANNELS, 3), op("Cast", b.op("Greater", site(x), 0.0), to=1))
    x = op("MaxPool", x, side=SIDE // 2, kernel_shape=[2, 2], strides=[2, 2])
    x = op("AveragePool", x, side=SIDE // 2, kernel_shape=[3, 3], pads=[1] * 4)
    x = op("Resize", x, None, np.array([1, 1, 2, 2], np.float32), side=SIDE, **REPEATS)
    corners = np.tile(np.array([[1, 0], [0, 0]], np.float32), (SIDE // 2, SIDE // 2))
    x = op("Add", x, conv(op("Mul", x, corners), 1, 3, CHANNELS))
    means = op("GlobalAveragePool", x, side=1)
    x = op("Add", x, op("Expand", means, np.array([1, CHANNELS, SIDE, SIDE])))
    sums = (b.op("ReduceSum", each, [0, 2, 3], keepdims=0) for each in (x, op("Mul", x, first)))
    return b.op("Add", *(shaped(each, [CHANNELS]) for each in sums))
