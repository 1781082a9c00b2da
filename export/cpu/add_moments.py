"""Let the backward graph give the moments too, while it has each site's input in cache.

A learning step wants both, and the moments graph would read every input from memory once more.
Without `fuse_sites`, passes with no use for them, such as SAR's second, pay up to a tenth more.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import constant_of, operands_of, operator_name, shape_of
from ..graph.sums import last_concat
from ..graph.tidy import tidy
from .fuse_sites import GRADIENTS, MOMENTS


def add_moments(backward: ir.Graph, moments: ir.Graph) -> None:
    """Both end in a Concat: of each site's pair of gradients, and of all sums, then all squares."""
    b, joins = Builder(backward, "measured"), [last_concat(backward)]
    _copy(moments, b)
    joins.append(last_concat(backward))
    gradients, sums = map(operands_of, joins)
    # As in `sum_promptly`, each site's sums move to the file's end, and feed one Concat.
    sites = len(sums) // 2
    for site in range(sites):
        own = *sums[site::sites], *gradients[2 * site : 2 * site + 2]
        backward.extend(node for value in own if (node := value.producer()))
    size = sum(math.prod(shape_of(each)) for each in gradients)
    joined = shaped(b.op("Concat", *gradients, *sums, axis=0), [2 * size])
    for join, half in zip(joins, b.node("Split", joined, [size] * 2, outputs=2), strict=True):
        succeed(join.outputs[0], shaped(half, [size]))
    backward.remove(joins, safe=True)  # or the sort would keep each one's inputs together
    tidy(backward)


def _copy(source: ir.Graph, b: Builder) -> None:
    """Inputs of one name become one input."""
    known = {value.name: value for value in b.graph.inputs}
    copies = {v: known.get(v.name) or b.input(str(v.name), shape_of(v)) for v in source.inputs}
    for value in source.initializers.values():
        if (constant := constant_of(value)) is not None:
            copies[value] = b.constant(constant)
    for node in source:
        operands = [value and copies[value] for value in node.inputs]
        results = _measured(node, operands[0]) or b.repeat(node, operands)
        copies.update(zip(node.outputs, results, strict=True))
    for value in source.outputs:
        copies[value].name = value.name
        b.graph.outputs.append(copies[value])


def _measured(node: ir.Node, x: ir.Value | None) -> Sequence[ir.Value]:
    """A fused site's gradient comes with the moments of its input."""
    for user, index in x.uses() if x and operator_name(node) == MOMENTS else ():
        if index == 0 and operator_name(user) in GRADIENTS:
            return user.outputs[:2]
    return []
