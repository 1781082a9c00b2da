"""Leave frozen the sites that come before an operator with no gradient rule."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.nodes import data_inputs, list_operators
from ..sites.find_sites import FoundSite
from .walker import find_obstacles

log = logging.getLogger("edge_tta")


def limit_sites(
    graph: ir.Graph, sites: Sequence[FoundSite]
) -> tuple[list[FoundSite], tuple[str, ...]]:
    """The sites that can adapt, and the operators that hold back the others."""
    if not sites:
        raise EdgeTTAError(
            "The model has neither a norm layer nor a convolution, so nothing can adapt. "
            "Export an image model that has one of them."
        )
    obstacles = obstacles_to(graph, sites)
    upstream: set[ir.Value] = set()
    for node in reversed(graph):
        if node in obstacles or not upstream.isdisjoint(node.outputs):
            upstream.update(data_inputs(node))
    kept = [site for site in sites if site.output not in upstream]
    cause = f"There is no gradient rule for {list_operators(obstacles.values())}"
    if not kept:
        raise EdgeTTAError(
            f"{cause}, and no layer after that can adapt. Replace it in the source model, or add "
            "a rule as docs/architecture.md describes."
        )
    if obstacles:
        log.warning(
            "%s, so only the %d of %d layers after that adapt.", cause, len(kept), len(sites)
        )
    return kept, tuple(sorted(set(obstacles.values())))


def obstacles_to(graph: ir.Graph, sites: Sequence[FoundSite]) -> dict[ir.Node, str]:
    to_be_replaced = {site.output.producer() for site in sites if site.input is not site.output}
    return find_obstacles(graph, [site.output for site in sites], to_be_replaced)
