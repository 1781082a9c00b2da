"""Do a Split of many parts in two steps.

ONNX Runtime 1.23.0 and 1.23.1 can't read a constant of 128 bytes or more while they infer shapes,
so they refuse a graph with a list of 16 sizes.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from .builder import Builder, attribute, optional_constant, succeed

MOST_PARTS = 15


def narrow_splits(graph: ir.Graph) -> None:
    b = Builder(graph, f"split/{graph.name}")
    for node in list(graph):
        sizes = optional_constant(node, 1) if node.op_type == "Split" else None
        if sizes is not None and sizes.size > MOST_PARTS:
            count = len(graph)
            pieces = _split(b, node.inputs[0], sizes.tolist(), attribute(node, "axis", 0))
            added = list(graph)[count:]
            for old, new in zip(node.outputs, pieces, strict=True):
                new.shape, new.type = old.shape, old.type
                succeed(old, new)
            graph.insert_after(node, added)  # ONNX Runtime's order follows the file's
            listed = node.inputs[1]
            graph.remove(node, safe=True)
            if listed and not listed.uses():
                del graph.initializers[str(listed.name)]


def pieces_of(value: ir.Value) -> Iterator[ir.Value]:
    """What a value that is only split ends up as, in order."""
    (split,) = value.consumers()
    for piece in split.outputs:
        users = piece.consumers()
        yield from pieces_of(piece) if users and users[0].op_type == "Split" else [piece]


def _split(b: Builder, x: ir.Value | None, sizes: list[int], axis: int) -> list[ir.Value]:
    if len(sizes) <= MOST_PARTS:
        return list(b.node("Split", x, sizes, outputs=len(sizes), axis=axis))
    groups = [sizes[start : start + MOST_PARTS] for start in range(0, len(sizes), MOST_PARTS)]
    parts = zip(_split(b, x, [sum(group) for group in groups], axis), groups, strict=True)
    return [piece for part, group in parts for piece in _split(b, part, group, axis)]
