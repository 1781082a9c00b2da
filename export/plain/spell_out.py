"""Write export's own nodes in ONNX's operators, in the forms that are fastest on a CPU."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, operand, operands_of, shape_of
from ..graph.rewrite import Rewrite, rewrite_nodes
from ..graph.sums import SUM_OF_PRODUCTS, Sizes, spell_sum_of_products, sum_of_products, summed
from ..sites.site_nodes import SITE, SITE_GRADIENT, SITE_MOMENTS, is_along_channels
from .space_out import space_out


def split_sites(graph: ir.Graph) -> None:
    """A site's gradient becomes a Site with no shift and two sums, and its moments two sums."""
    rewrite_nodes(graph, "sums", {SITE_GRADIENT: _gradient, SITE_MOMENTS: _moments})


def spell_out(graph: ir.Graph) -> None:
    """After `split_sites`."""
    rewrite_nodes(graph, "plain", SPELLINGS)


def _gradient(b: Builder, node: ir.Node) -> list[ir.Value]:
    x, scale, dy = (operand(node, index) for index in range(3))
    dx = b.op(SITE, dy, scale, shape=attribute(node, "shape"))
    dy, x, sizes = _to_sum(b, node, dy, x)
    return [dx, sum_of_products(b, dy, x, *sizes), summed(b, dy, *sizes)]


def _moments(b: Builder, node: ir.Node) -> list[ir.Value]:
    x, _, sizes = _to_sum(b, node, operand(node, 0), operand(node, 0))
    return [summed(b, x, *sizes), sum_of_products(b, x, x, *sizes)]


def _to_sum(
    b: Builder, node: ir.Node, x: ir.Value, y: ir.Value
) -> tuple[ir.Value, ir.Value, tuple[Sizes, Sizes, Sizes]]:
    """The two tensors, their shape, the axes to sum over, and the result's shape."""
    own = attribute(node, "shape")
    channels, axes = math.prod(own), [axis for axis, size in enumerate(own) if size == 1]
    if axes:
        return x, y, (shape_of(x), axes, [channels])
    row = [1, channels]
    return b.reshape(x, row), b.reshape(y, row), (row, [0], [channels])


def _site(b: Builder, node: ir.Node) -> list[ir.Value]:
    x, scale, *shift = operands_of(node)
    if is_along_channels(node):
        # With neutral statistics this is Mul and Add in one pass, at about a third of their time.
        zeros, ones = (b.constant(np.full(shape_of(x)[1], n, np.float32)) for n in (0, 1))
        return [b.op("BatchNormalization", x, scale, *shift or [zeros], zeros, ones, epsilon=0.0)]
    shape = attribute(node, "shape")
    for op_type, values in zip(("Mul", "Add"), (scale, *shift), strict=False):
        is_last = shape[-1] == math.prod(shape)
        x = shaped(b.op(op_type, x, values if is_last else b.reshape(values, shape)), shape_of(x))
    return [x]


SPELLINGS: dict[str, Rewrite] = {
    SITE: _site,
    SUM_OF_PRODUCTS: spell_sum_of_products,
    "ConvTranspose": space_out,
}
