"""A small network that a device runs in both layouts, before it trusts the blocked graphs.

It uses every blocked operator in every way that they do, and comes out wrong for another block.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, Operand, empty_graph, shaped
from ..graph.nodes import shape_of
from ..graph.sums import sum_of_products, summed
from ..graph.tidy import tidy
from ..plain.space_out import REPEATS
from ..plain.spell_out import spell_out
from ..sites.site_nodes import SITE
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
    spell_out(b.graph)
    return b.graph


def _network(b: Builder, image: ir.Value, scale: ir.Value, hard_swish: bool) -> ir.Value:
    random = np.random.default_rng(0)

    def op(op_type: str, *operands: Operand, side: int = SIDE, **settings: object) -> ir.Value:
        return shaped(b.op(op_type, *operands, **settings), [1, CHANNELS, side, side])

    def weights(inputs: int, kernel: int) -> np.ndarray:
        values = random.standard_normal((CHANNELS, inputs, kernel, kernel), np.float32)
        return values / np.float32(kernel * inputs**0.5)

    def conv(x: ir.Value, inputs: int, kernel: int, group: int = 1) -> ir.Value:
        return op("Conv", x, weights(inputs, kernel), pads=[kernel // 2] * 4, group=group)

    def site(x: ir.Value) -> ir.Value:
        return op(SITE, x, scale, scale, shape=[1, CHANNELS, 1, 1])

    first = op("Relu", site(conv(image, 3, 3)))
    x = op("HardSwish" if hard_swish else "HardSigmoid", site(conv(first, 1, 3, CHANNELS)))
    x = op("Clip", op("Add", site(conv(x, CHANNELS, 1)), first), -1.0, 2.0)
    x = op("Mul", conv(op("Tanh", x), CHANNELS, 3), op("Cast", b.op("Greater", site(x), 0.0), to=1))
    x = op("MaxPool", x, side=SIDE // 2, kernel_shape=[2, 2], strides=[2, 2])
    x = op("AveragePool", x, side=SIDE // 2, kernel_shape=[3, 3], pads=[1] * 4)
    window = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1], "dilations": [1, 1]}
    spread = op("ConvTranspose", x, weights(1, 3), side=SIDE, group=CHANNELS, **window)
    x = op("Resize", x, None, np.array([1, 1, 2, 2], np.float32), side=SIDE, **REPEATS)
    x = op("Add", x, spread)
    means = op("GlobalAveragePool", x, side=1)
    x = op("Add", x, op("Expand", means, np.array([1, CHANNELS, SIDE, SIDE])))
    sizes = shape_of(x), [0, 2, 3], [CHANNELS]
    return b.op("Add", summed(b, x, *sizes), sum_of_products(b, x, first, *sizes))
