"""Give each site's mask, scale and four sums to one of the operators in `kernels/native`.

ONNX Runtime's own operators take six to ten passes over the site's activations for that.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from edge_tta.kernels.native import DOMAIN

from ..graph.builder import (
    Builder,
    made_by,
    operand,
    operands_of,
    operator_name,
    optional_constant,
    shape_of,
    shaped,
    succeed,
)
from ..graph.narrow_splits import pieces_of
from ..graph.tidy import tidy
from ..sites.feed_affine import AFFINE
from .blocked import is_planes
from .join_sums import last_concat

MOMENTS, GRADIENT = f"{DOMAIN}.SiteMoments", f"{DOMAIN}.SiteGradient"


class Slope(NamedTuple):
    """At y it is 0 up to `low`, `beyond` from `high` on, and gain y + bias between."""

    low: float = -math.inf
    high: float = math.inf
    gain: float = 0.0
    bias: float = 1.0
    beyond: float = 0.0


class _Site(NamedTuple):
    number: int
    offset: int  # in the affine
    node: ir.Node  # in the forward graph


def fuse_sites(forward: ir.Graph, backward: ir.Graph, moments: ir.Graph) -> None:
    """For a backward graph that `add_moments` has been through."""
    (affine,) = (value for value in forward.inputs if value.name == AFFINE)
    pieces = list(pieces_of(affine))
    sites, count = list(_sites(pieces)), len(pieces) // 2
    for graph in (backward, moments):
        graph.opset_imports[DOMAIN] = 1
        b = Builder(graph, f"sites/{graph.name}")
        inputs = {value.name: value for value in graph.inputs}
        fed = inputs.get(AFFINE) or b.input(AFFINE, shape_of(affine))
        # The result is each site's pair of gradients, if any, then all sums, then all squares.
        results = operands_of(last_concat(graph))
        gradients, measures = results[: -2 * count], results[-2 * count :]
        for site in sites:
            if x := inputs.get(operand(site.node, 0).name):
                own, pair = measures[site.number :: count], gradients[2 * site.number :][:2]
                if pair and _reads(pair[0], x):
                    _fuse_gradient(b, site, x, fed, own + pair)
                else:
                    _take_over(b, MOMENTS, [x], own)
        tidy(graph)
    _drop_unread(forward, [backward, moments])


def _sites(pieces: Sequence[ir.Value]) -> Iterator[_Site]:
    offsets = itertools.accumulate((2 * shape_of(scale)[0] for scale in pieces[::2]), initial=0)
    for index, (scale, offset) in enumerate(zip(pieces[::2], offsets, strict=False)):
        node = next(iter(scale.consumers()), None)
        if node and node.op_type == "BatchNormalization" and is_planes(node.inputs[0]):
            yield _Site(index, offset, node)


def _reads(value: ir.Value, x: ir.Value) -> bool:
    """Whether this is a `sum_of_products` with x, which at a ResNet's stem it is not."""
    while node := made_by(value, "Reshape", "Transpose", "ReduceSum", "MatMul"):
        value = operand(node, int(node.op_type == "MatMul"))
    product = made_by(value, "Mul")
    return value is x or bool(product and product.inputs[1] is x)


def _fuse_gradient(
    b: Builder, site: _Site, x: ir.Value, affine: ir.Value, sums: list[ir.Value]
) -> None:
    summing = made_by(sums[3], "ReduceSum")
    assert summing
    dy = gradient = operand(summing, 0)
    slope, product = _slope_after(site.node), made_by(gradient, "Mul")
    if slope and product:  # an activation's rule multiplies the gradient by its slope
        dy = operand(product, 0)
    else:
        slope = Slope()
    shaped(dy, shape_of(x))
    settings = slope._asdict() | {"offset": site.offset}
    node = _take_over(b, GRADIENT, [x, dy, affine], sums, **settings)
    dx = shaped(node.outputs[-1], shape_of(x))

    scale = operand(site.node, 1).name
    for user in gradient.consumers():
        if user.op_type == "BatchNormalization" and operand(user, 1).name == scale:
            succeed(user.outputs[0], dx)
        elif user.op_type == "Conv" and (scaling := made_by(user.inputs[1], "Mul")):
            column = made_by(scaling.inputs[1], "Reshape")  # as `scale_weights` leaves it
            if column and operand(column, 0).name == scale:
                user.replace_input_with(0, dx)
                user.replace_input_with(1, scaling.inputs[0])


def _take_over(
    b: Builder, name: str, operands: list[ir.Value], sums: list[ir.Value], **settings: float
) -> ir.Node:
    """A node whose first outputs take the place of these sums."""
    _, channels, height, width = shape_of(operands[0])
    settings |= {"channels": channels, "height": height, "width": width}
    results = b.node(name, *operands, outputs=len(sums) + (name == GRADIENT), **settings)
    node, last = b.graph[-1], sums[-1].producer()
    assert last
    b.graph.insert_after(last, node)  # ONNX Runtime's order follows the file's
    for old, new in zip(sums, results, strict=False):
        succeed(old, shaped(new, [channels]))
    return node


def _slope_after(site: ir.Node) -> Slope | None:
    """That of the site's one reader, if it has this form."""
    activation, *others = site.outputs[0].consumers()
    if others or operator_name(activation) not in ("Relu", "HardSwish", "Clip"):
        return None
    if activation.op_type == "Relu":
        return Slope(low=0.0)
    if activation.op_type == "HardSwish":
        return Slope(-3.0, 3.0, 1 / 3, 0.5, 1.0)
    low, high = (optional_constant(activation, index) for index in (1, 2))
    return Slope(
        -math.inf if low is None else float(low.item()),
        math.inf if high is None else float(high.item()),
    )


def _drop_unread(forward: ir.Graph, readers: Sequence[ir.Graph]) -> None:
    """Such as what was saved for the masks alone. The logits and the feature always stay."""
    before = {value.name for graph in readers for value in graph.inputs}
    for graph in readers:
        graph.inputs[:] = [v for v in graph.inputs if v.uses() or str(v.name).endswith("_gradient")]
    unread = before - {value.name for graph in readers for value in graph.inputs}
    forward.outputs[2:] = [value for value in forward.outputs[2:] if value.name not in unread]
