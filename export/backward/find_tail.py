"""Find what follows a model's last gradient, and so can be left out of the forward graph."""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import copy_of
from ..graph.nodes import descendants
from ..sites.find_sites import find_sites
from ..sites.folded_sites import add_folded_sites
from .limit_sites import obstacles_to


def past_last_gradient(graph: ir.Graph) -> set[ir.Value]:
    """The values from each operator on that has no rule, and no site after it."""
    trial = copy_of(graph)  # finding sites rewrites it
    sites = add_folded_sites(trial, find_sites(trial))
    adapting, names = {site.output for site in sites}, set[str | None]()
    for node in obstacles_to(trial, sites):
        if adapting.isdisjoint(after := descendants(trial, node.outputs)):
            names.update(value.name for value in after)
    return {value for node in graph for value in node.outputs if value.name in names}
