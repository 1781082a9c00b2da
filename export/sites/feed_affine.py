"""Apply every site's scale and shift from one flat graph input, laid out like theta."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace, shape_of, shaped
from .find_sites import FoundSite

AFFINE = "edge_tta/affine"


def feed_affine(graph: ir.Graph, sites: Sequence[FoundSite]) -> list[ir.Value]:
    """Returns the pieces of the input: a scale, then a shift, for each site."""
    builder = Builder(graph, "affine")
    sizes = [site.scale.size for site in sites for _ in ("scale", "shift")]
    affine = builder.input(AFFINE, [sum(sizes)])
    pieces = builder.node("Split", affine, sizes, outputs=len(sizes))
    for piece, size in zip(pieces, sizes, strict=True):
        shaped(piece, [size])

    replaced: dict[ir.Value, ir.Value] = {}
    for site, scale, shift in zip(sites, pieces[::2], pieces[1::2], strict=True):
        site.input = replaced.get(site.input, site.input)  # one norm layer may feed the next
        replaced[site.output] = shaped(_apply(builder, site, scale, shift), shape_of(site.output))
        replace(site.output, replaced[site.output])
    graph.sort()
    return list(pieces)


def _apply(builder: Builder, site: FoundSite, scale: ir.Value, shift: ir.Value) -> ir.Value:
    shape, channels = shape_of(site.input), site.scale.size
    along_channels = (1, channels) + (1,) * (len(shape) - 2)
    padded = (1,) * (len(shape) - site.scale.ndim) + site.scale.shape
    if padded == along_channels and shape[1] == channels:
        # With neutral statistics this is Mul and Add in one pass, at about a third of their time.
        mean, variance = np.zeros(channels, np.float32), np.ones(channels, np.float32)
        return builder.op(
            "BatchNormalization", site.input, scale, shift, mean, variance, epsilon=0.0
        )
    scale, shift = (builder.reshape(piece, site.scale.shape) for piece in (scale, shift))
    scaled = shaped(builder.op("Mul", site.input, scale), shape_of(site.output))
    return builder.op("Add", scaled, shift)
