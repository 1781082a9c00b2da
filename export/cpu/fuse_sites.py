"""Give a site's mask, scale and four sums to one of the operators in `kernels/native`.

ONNX Runtime's own operators take six to ten passes over the site's activations for that.

1. A site whose input is a saved feature map is fused. Any other is left for `split_sites`.
2. It takes in the slope of a ReLU, a Clip, a hard-swish or a SiLU that follows it.
3. Past a residual, it takes in the mask too, and gives the residual's gradient.
4. In the forward graph, a site and its SiLU become one pass.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from edge_tta.kernels.native import DOMAIN
from edge_tta.kernels.network import Activation

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import attribute, made_by, operand, operator_name, shape_of
from ..graph.rewrite import rewrite_nodes
from ..graph.tidy import tidy
from ..sites.activations import activation_of
from ..sites.site_nodes import AFFINE, SITE, SITE_GRADIENT, SITE_MOMENTS, is_along_channels
from .blocked import is_planes

MOMENTS, GRADIENT, RESIDUAL_GRADIENT = (
    f"{DOMAIN}.{name}" for name in ("SiteMoments", "SiteGradient", "ResidualSiteGradient")
)
SILU, SILU_GRADIENT = f"{DOMAIN}.SiluSite", f"{DOMAIN}.SiluSiteGradient"
GRADIENTS = GRADIENT, RESIDUAL_GRADIENT, SILU_GRADIENT
# A slope at y is 0 up to `low`, `beyond` from `high` on, and gain y + bias between.
LINEAR = {"low": -math.inf, "high": math.inf, "gain": 0.0, "bias": 1.0, "beyond": 0.0}
HARD_SWISH = {"low": -3.0, "high": 3.0, "gain": 1 / 3, "bias": 0.5, "beyond": 1.0}


def fuse_sites(graph: ir.Graph, affine_size: int) -> None:
    """For a backward or a moments graph. `block_channels` must follow."""
    affine = Builder(graph, "sites").input(AFFINE, [affine_size])
    gradient = functools.partial(_gradient, affine)
    rewrite_nodes(graph, "sites", {SITE_MOMENTS: _moments, SITE_GRADIENT: gradient})


def find_silus(forward: ir.Graph) -> dict[ir.Node, ir.Value]:
    """The sites that a SiLU alone reads, with its result."""
    sites = (node for node in forward if operator_name(node) == SITE and _sizes(node))
    found = {node: activation_of(node.outputs[0]) or (None, False) for node in sites}
    return {
        node: activation.result
        for node, (activation, alone) in found.items()
        if activation and alone and activation.kind == Activation.SILU
    }


def fuse_silus(forward: ir.Graph) -> None:
    """`block_channels` must follow."""
    b = Builder(forward, "silu")
    for site, result in find_silus(forward).items():
        settings = _sizes(site) | {"offset": attribute(site, "offset")}
        fused = b.op(SILU, site.inputs[0], forward.inputs[1], **settings)
        forward.insert_after(site, forward[-1])  # ONNX Runtime's order follows the file's
        succeed(result, shaped(fused, shape_of(result)))
    tidy(forward)


def _moments(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    sizes = operand(node, 0).is_graph_input() and _sizes(node)
    return b.node(MOMENTS, node.inputs[0], outputs=2, **sizes) if sizes else []


def _gradient(affine: ir.Value, b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    if not (operand(node, 0).is_graph_input() and (sizes := _sizes(node))):
        return []
    x, dy, slope = operand(node, 0), operand(node, 2), _slope(node)
    name, inputs = GRADIENT, [x, dy, affine]
    if attribute(node, "activation") == Activation.SILU:
        name, inputs[1], slope = SILU_GRADIENT, operand(node, 3), {}
    elif slope is None or made_by(dy, RESIDUAL_GRADIENT):  # the other branch's site has masked it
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
    fits = is_planes(x) and is_along_channels(node)
    return dict(zip(("channels", "height", "width"), shape_of(x)[1:], strict=True)) if fits else {}


def _slope(node: ir.Node) -> dict[str, float] | None:
    if (activation := attribute(node, "activation")) == Activation.CLIP:
        return LINEAR | {"low": attribute(node, "p"), "high": attribute(node, "q")}
    return HARD_SWISH if activation == Activation.HARD_SWISH else None
