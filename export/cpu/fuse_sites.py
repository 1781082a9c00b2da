"""Give a site's mask, scale and four sums to one of the operators in `kernels/native`.

ONNX Runtime's own operators take six to ten passes over the site's activations for that.

1. A site whose input is a saved feature map is fused. Any other is left for `split_sites`.
2. It takes in the slope of a ReLU, a Clip or a hard-swish that follows it.
3. Past a residual, it takes in the mask too, and gives the residual's gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from edge_tta.kernels.native import DOMAIN
from edge_tta.kernels.network import Activation

from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, made_by, operand, shape_of
from ..graph.rewrite import rewrite_nodes
from ..sites.site_nodes import AFFINE, SITE_GRADIENT, SITE_MOMENTS, is_along_channels
from .blocked import is_planes

MOMENTS, GRADIENT, RESIDUAL_GRADIENT = (
    f"{DOMAIN}.{name}" for name in ("SiteMoments", "SiteGradient", "ResidualSiteGradient")
)
# A slope at y is 0 up to `low`, `beyond` from `high` on, and gain y + bias between.
LINEAR = {"low": -math.inf, "high": math.inf, "gain": 0.0, "bias": 1.0, "beyond": 0.0}
HARD_SWISH = {"low": -3.0, "high": 3.0, "gain": 1 / 3, "bias": 0.5, "beyond": 1.0}


def fuse_sites(graph: ir.Graph, affine_size: int) -> None:
    """For a backward or a moments graph. `block_channels` must follow."""
    affine = Builder(graph, "sites").input(AFFINE, [affine_size])
    gradient = functools.partial(_gradient, affine)
    rewrite_nodes(graph, "sites", {SITE_MOMENTS: _moments, SITE_GRADIENT: gradient})


def _moments(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    sizes = _sizes(node)
    return b.node(MOMENTS, node.inputs[0], outputs=2, **sizes) if sizes else []


def _gradient(affine: ir.Value, b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    if not (sizes := _sizes(node)):
        return []
    x, dy, slope = operand(node, 0), operand(node, 2), _slope(node)
    name, inputs = GRADIENT, [x, dy, affine]
    if slope is None or made_by(dy, RESIDUAL_GRADIENT):  # the other branch's site has masked it
        slope = LINEAR
    elif any(node.inputs[4:]):
        name, inputs = RESIDUAL_GRADIENT, [x, operand(node, 3), affine, operand(node, 4)]
    else:
        inputs[1] = operand(node, 3)
    settings = sizes | slope | {"offset": attribute(node, "offset")}
    results = b.node(name, *inputs, outputs=len(inputs) + 2, **settings)
    for index, result in enumerate(results):
        shaped(result, shape_of(x)[1:2] if index < 4 else shape_of(x))
    if name == RESIDUAL_GRADIENT:
        dy.replace_all_uses_with(results[5])
    return results[4], results[2], results[3]


def _sizes(node: ir.Node) -> dict[str, float]:
    """Empty for a site that the operators can't take."""
    x = operand(node, 0)
    fits = x.is_graph_input() and is_planes(x) and is_along_channels(node)
    return dict(zip(("channels", "height", "width"), shape_of(x)[1:], strict=True)) if fits else {}


def _slope(node: ir.Node) -> dict[str, float] | None:
    if (activation := attribute(node, "activation")) == Activation.CLIP:
        return LINEAR | {"low": attribute(node, "p"), "high": attribute(node, "q")}
    return HARD_SWISH if activation == Activation.HARD_SWISH else None
