"""Let the backward graph give the moments too, while it has each site's input in cache.

Nearly every backward pass is followed by a call for them, which would read every input once more.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from ..builder import Builder, operand, shape_of, shaped, succeed
from .tidy import tidy


def add_moments(backward: ir.Graph, moments: ir.Graph) -> None:
    """Both end in a Concat of two sums for each site. `moments` is used up."""
    joins = [next(n for n in reversed(g) if n.op_type == "Concat") for g in (backward, moments)]
    _move(moments, backward)
    gradients, sums = ([operand(join, i) for i in range(len(join.inputs))] for join in joins)
    # One Concat, since only then does the order of `sum_promptly` hold between the two kinds.
    sites = len(sums) // 2
    for site in range(sites):
        own = *sums[site::sites], *gradients[2 * site : 2 * site + 2]
        backward.extend(node for value in own if (node := value.producer()))
    b = Builder(backward, "both")
    size = sum(math.prod(shape_of(each)) for each in gradients)
    joined = shaped(b.op("Concat", *gradients, *sums, axis=0), [2 * size])
    for join, half in zip(joins, b.node("Split", joined, [size] * 2, outputs=2), strict=True):
        succeed(join.outputs[0], shaped(half, [size]))
    backward.remove(joins, safe=True)
    tidy(backward)


def _move(source: ir.Graph, target: ir.Graph) -> None:
    """Inputs of one name become one input, and other values get names that can't clash."""
    nodes, inputs, outputs = list(source), list(source.inputs), list(source.outputs)
    constants, known = list(source.initializers.values()), {v.name: v for v in target.inputs}
    source.inputs.clear()
    source.outputs.clear()
    source.initializers.clear()
    source.remove(nodes)
    for node in nodes:
        node.name = f"moments/{node.name}"
    for value in {*constants, *(each for node in nodes for each in node.outputs)} - {*outputs}:
        value.name = f"moments/{value.name}"
    for value in constants:
        target.register_initializer(value)
    for value in inputs:
        if value.name in known:
            value.replace_all_uses_with(known[value.name])
        else:
            target.inputs.append(value)
    target.extend(nodes)
    target.outputs.extend(outputs)
