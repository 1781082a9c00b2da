"""Replacing nodes where they stand in the file, since ONNX Runtime's order follows the file's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from .builder import Builder, succeed
from .nodes import operator_name
from .tidy import tidy

Rewrite = Callable[[Builder, ir.Node], Sequence[ir.Value]]
"""Returns a new value for each of the node's outputs, or none to leave it as it is."""


def rewrite_nodes(graph: ir.Graph, prefix: str, rewrites: Mapping[str, Rewrite]) -> None:
    b = Builder(graph, f"{prefix}/{graph.name}")
    for node in list(graph):
        if rewrite := rewrites.get(operator_name(node)):
            rewrite_node(b, node, rewrite)
    tidy(graph)


def rewrite_node(b: Builder, node: ir.Node, rewrite: Rewrite) -> list[ir.Node]:
    """Returns the nodes that took its place."""
    last = b.graph[-1]
    if not (results := rewrite(b, node)):
        return []
    added = [*itertools.takewhile(lambda each: each is not last, reversed(b.graph))][::-1]
    b.graph.insert_after(node, added)
    for old, new in zip(node.outputs, results, strict=False):
        if old.shape is not None:
            new.shape, new.type = old.shape, old.type
        succeed(old, new)
    b.graph.remove(node, safe=True)
    return added
