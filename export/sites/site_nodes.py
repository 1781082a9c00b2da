"""A site as one node, and the nodes for its gradient and its moments. Each target lowers them.

    Site(x, scale, shift) -> x * scale + shift
    SiteMoments(x) -> sums, squares
    SiteGradient(x, scale, dy, ...) -> dx, scale_gradient, shift_gradient

Scales, shifts and sums are flat. The attribute `shape` is the one in which they broadcast against
x, and has its rank. A model's own sites also have their `number`, and an `offset` in the affine.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ..graph.builder import Builder, replace, shaped
from ..graph.nodes import attribute, constant_of, only_user, operand, shape_of
from .find_sites import FoundSite

AFFINE = "edge_tta/affine"
SITE, SITE_MOMENTS, SITE_GRADIENT = (
    f"edge_tta.export.Site{kind}" for kind in ("", "Moments", "Gradient")
)


def mark_sites(graph: ir.Graph, sites: Sequence[FoundSite]) -> list[ir.Value]:
    """Make each a Site node, which reads from one flat graph input that is laid out like theta.

    Returns the pieces of that input: a scale, then a shift, for each site.
    """
    b, offset = Builder(graph, "affine"), 0
    sizes = [site.scale.size for site in sites for _ in ("scale", "shift")]
    pieces = b.node("Split", b.input(AFFINE, [sum(sizes)]), sizes, outputs=len(sizes))
    replaced: dict[ir.Value, ir.Value] = {}
    for number, site in enumerate(sites):
        site.input = replaced.get(site.input, site.input)  # one norm layer may feed the next
        affine = (shaped(piece, [site.scale.size]) for piece in pieces[2 * number :][:2])
        result = b.op(SITE, site.input, *affine, shape=site.shape, number=number, offset=offset)
        replaced[site.output] = shaped(result, shape_of(site.output))
        replace(site.output, result)
        offset += 2 * site.scale.size
    graph.sort()
    return list(pieces)


def is_along_channels(node: ir.Node) -> bool:
    """Whether the site has a value for each place along axis 1, as BatchNorm does."""
    shape, sizes = tuple(attribute(node, "shape")), shape_of(node.inputs[0])
    return len(sizes) > 1 and shape == (1, sizes[1], *[1] * (len(sizes) - 2))


def added_residual(result: ir.Value) -> tuple[ir.Value | None, ir.Value]:
    """The residual that is added to a site's result, and the sum. Else None, and that result."""
    if add := only_user(result, "Add"):
        other = operand(add, int(add.inputs[0] is result))
        if other is not result and constant_of(other) is None and other.shape == result.shape:
            return other, add.outputs[0]
    return None, result
