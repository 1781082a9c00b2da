"""The graph that measures each channel's mean and mean square from saved activations.

It is a graph of its own so that frames that nothing learns from don't pay for it. A blocked
backward graph also holds a copy: see `add_moments`.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, empty_graph, shaped
from ..graph.nodes import shape_of
from ..sites.find_sites import FoundSite
from ..sites.site_nodes import SITE_MOMENTS


def build_moments(
    forward: ir.Graph, sites: Sequence[FoundSite], unsaved: Container[ir.Value] = ()
) -> tuple[ir.Graph, list[ir.Value]]:
    """Returns the graph, and the forward values that it reads.

    The forward graph itself sums the values in `unsaved`, since they won't outlive it.
    """
    builder = Builder(empty_graph("moments", forward), "moments")
    inputs: dict[ir.Value, ir.Value] = {}

    def read(value: ir.Value) -> ir.Value:
        if value not in inputs:
            inputs[value] = builder.input(str(value.name), shape_of(value))
        return inputs[value]

    # ONNX Runtime starts from a file's last output. So the first site goes last, and each value is
    # summed, and freed, as soon as it is made.
    early = Builder(forward, "moments/early")
    ready = {id(s): _sums(early, s.input, s) for s in reversed(sites) if s.input in unsaved}
    pairs = [
        [read(each) for each in ready[id(site)]]
        if site.input in unsaved
        else _sums(builder, read(site.input), site)
        for site in sites
    ]
    channels = [site.scale.size for site in sites]
    shares = [site.scale.size / math.prod(shape_of(site.input)) for site in sites]
    sums = builder.op("Concat", *(pair[side] for side in (0, 1) for pair in pairs), axis=0)
    moments = builder.op("Mul", sums, np.tile(np.repeat(shares, channels), 2).astype(np.float32))
    builder.output(moments, "edge_tta/moments", [2, sum(channels)])
    return builder.graph, list(inputs)


def _sums(b: Builder, x: ir.Value, site: FoundSite) -> list[ir.Value]:
    """Of each channel's values, and of their squares."""
    sums = b.node(SITE_MOMENTS, x, outputs=2, shape=site.shape)
    return [shaped(each, [site.scale.size]) for each in sums]
