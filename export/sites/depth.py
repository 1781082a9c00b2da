"""Which sites belong to the model's top, which SAR leaves frozen.

SAR's authors name layers: ResNet-50's fourth stage (10 of 53 sites), and ViT-B's last three blocks
and final norm (7 of 25). These rules pick the same ones from the structure of any graph.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from ..graph.nodes import data_inputs, descendants, shape_of
from .find_sites import FoundSite


def count_lower_sites(graph: ir.Graph, sites: Sequence[FoundSite]) -> int:
    """How many sites, from the first, lie below the top. Always at least one."""
    areas = [math.prod(shape_of(site.output)) // site.scale.size for site in sites]
    last_area = next((area for area in reversed(areas) if area > 1), 1)
    first_at_last_area = areas.index(last_area)
    if first_at_last_area == 0:  # one resolution throughout, as in a transformer
        return max(1, (len(sites) - 1) * 3 // 4)
    position = {node: index for index, node in enumerate(graph)}
    site_positions = [position[node] for site in sites if (node := site.output.producer())]
    block_start = _last_bottleneck(graph, before=site_positions[first_at_last_area])
    return max(1, sum(at <= block_start for at in site_positions))


def _last_bottleneck(graph: ir.Graph, before: int) -> int:
    """The last node before this position whose output is all that later nodes need."""
    varying = descendants(graph, graph.inputs)
    last_use = {value: index for index, node in enumerate(graph) for value in data_inputs(node)}
    alive = set(graph.inputs)
    bottleneck = 0
    for index, node in enumerate(list(graph)[:before]):
        if not varying.isdisjoint(node.outputs):
            alive = {value for value in (*alive, *node.outputs) if last_use.get(value, 0) > index}
            if len(alive) == 1:
                bottleneck = index
    return bottleneck
