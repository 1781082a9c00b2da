"""Put nodes in running order, and drop the nodes, weights and opsets that reach no output."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common

from .runtime import model_of


def tidy(graph: ir.Graph) -> None:
    graph.sort()
    ir.passes.Sequential(common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass())(
        model_of(graph)
    )
