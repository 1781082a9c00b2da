"""Do a Split of many parts in several steps.

A WebGPU adapter may give a shader only 8 buffers, one of which is the input. Also, ONNX Runtime
1.23.0 and 1.23.1 refuse a list of 16 sizes, which is too long for their inference of shapes.
"""

from __future__ import annotations

import onnx_ir as ir

from .builder import Builder
from .nodes import attribute, optional_constant
from .rewrite import rewrite_nodes

MOST_PARTS = 7


def narrow_splits(graph: ir.Graph) -> None:
    rewrite_nodes(graph, "split", {"Split": _narrowed})


def _narrowed(b: Builder, node: ir.Node) -> list[ir.Value]:
    sizes = optional_constant(node, 1)
    if sizes is None or sizes.size <= MOST_PARTS:
        return []
    return _split(b, node.inputs[0], sizes.tolist(), attribute(node, "axis", 0))


def _split(b: Builder, x: ir.Value | None, sizes: list[int], axis: int) -> list[ir.Value]:
    if len(sizes) <= MOST_PARTS:
        return list(b.node("Split", x, sizes, outputs=len(sizes), axis=axis))
    groups = [sizes[start : start + MOST_PARTS] for start in range(0, len(sizes), MOST_PARTS)]
    parts = zip(_split(b, x, [sum(group) for group in groups], axis), groups, strict=True)
    return [piece for part, group in parts for piece in _split(b, part, group, axis)]
