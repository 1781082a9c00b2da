"""Keep a quantised convolution on integers, although a site follows it.

The site's scale goes into QLinearConv's weight scale and its shift into the bias, so adapting adds
no pass over the activations. `backward.recompute` stands in for the float result, which then
no longer exists.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import attributes_of, made_by, operand, shape_of
from ..graph.quantisation import IntegerConv, is_quantised
from .find_sites import FoundSite

SMALLEST_SCALE = 1e-6  # the bias is divided by it
_LARGEST_BIAS = 2.0**29  # leaves an int32 room for the products


class IntegerSite(NamedTuple):
    conv: IntegerConv
    affine: ir.Node  # its Site node


def find_integer_sites(sites: Sequence[FoundSite]) -> dict[ir.Value, IntegerSite]:
    """By the site's input."""
    found = {}
    for site in sites:
        if site.kind == "folded":
            (affine,) = site.input.consumers()
            if conv := IntegerConv.of(site.input.producer(), affine.outputs[0]):
                found[site.input] = IntegerSite(conv, affine)
    return found


def fuse_integer_sites(graph: ir.Graph, sites: Sequence[IntegerSite]) -> None:
    """This comes after differentiation, whose rules know the float form only."""
    if not sites:
        return
    b = Builder(graph, "integer")
    scales, biases = _scales_and_biases(b, sites)
    # ONNX Runtime 1.23 drops a bias that is no constant if signed weights have a constant zero
    # point of 0. So this 0 is computed.
    zero = b.op("Mul", b.op("Gather", biases[0], np.array(0, np.int64)), np.array(0, np.int32))
    zero = b.op("Cast", zero, to=ir.DataType.INT8)
    for (conv, _), scale, bias in zip(sites, scales, biases, strict=True):
        symmetric = conv.weights.dtype == np.int8 and conv.weight_zero == 0
        dequantiser = made_by(conv.node.inputs[0], "DequantizeLinear")
        assert dequantiser is not None
        old = conv.quantiser.outputs[0]
        new = b.op(
            "QLinearConv",
            operand(dequantiser, 0),
            *conv.input_grid.operands,
            conv.weights,
            scale,
            zero if symmetric else conv.weight_zero,
            *conv.output_grid.operands,
            bias,
            **attributes_of(conv.node),
        )
        succeed(old, shaped(new, shape_of(old), old.dtype))


def count_convolutions(graph: ir.Graph) -> tuple[int, tuple[str, ...]]:
    """How many run on integers, and, if the graph is quantised at all, which do not."""
    if not is_quantised(graph):
        return 0, ()
    convs = [node for node in graph if node.op_type in ("Conv", "QLinearConv", "ConvInteger")]
    in_float = [node for node in convs if node.op_type == "Conv" and not IntegerConv.of(node)]
    return len(convs) - len(in_float), tuple(str(n.name or n.outputs[0].name) for n in in_float)


def _scales_and_biases(b: Builder, sites: Sequence[IntegerSite]) -> list[Sequence[ir.Value]]:
    """For all layers at once, since a node costs microseconds whatever its size."""
    convs = [site.conv for site in sites]
    sizes = [len(conv.weights) for conv in convs]
    weight_scale = np.concatenate([conv.weight_scale for conv in convs])
    input_scale = np.array([conv.input_grid.scale for conv in convs], np.float32)
    step = np.repeat(input_scale, sizes) * weight_scale
    own_bias = np.rint(np.concatenate([conv.bias for conv in convs], dtype=np.float64) / step)
    own_bias = own_bias.clip(-2 * _LARGEST_BIAS, 2 * _LARGEST_BIAS).astype(np.int32)

    scale, shift = (b.op("Concat", *(s.affine.inputs[i] for s in sites), axis=0) for i in (1, 2))
    scale = b.op("Max", scale, SMALLEST_SCALE)
    added = b.op("Div", shift, b.op("Mul", scale, step))
    added = b.op("Round", b.op("Clip", added, -_LARGEST_BIAS, _LARGEST_BIAS))
    bias = b.op("Add", b.op("Cast", added, to=ir.DataType.INT32), own_bias)
    joined = b.op("Mul", scale, weight_scale), bias
    return [b.node("Split", values, sizes, outputs=len(sizes)) for values in joined]
