"""Join blocked sums as they come, and then scale and trim them all at once.

Each sum otherwise passes through two or three small nodes, and a MobileNet has hundreds of sums.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import constant_of, made_by, operand, operands_of, shape_of
from ..graph.sums import last_concat
from ..graph.tidy import tidy
from .blocked import CONV, DOMAIN


def join_sums(graph: ir.Graph) -> None:
    """For a backward or moments graph, whose result comes from a Concat of sums."""
    joined = last_concat(graph)
    old, b = joined.outputs[0], Builder(graph, f"joined/{graph.name}")
    vectors = operands_of(joined)
    pieces, factors, kept = [], [], []
    for vector in vectors:
        piece, factor = _origin(vector)
        size = math.prod(shape_of(vector))
        pieces.append(piece or b.reshape(vector, [1, size, 1, 1]))
        factors += [factor] * size
        kept.append(np.arange(shape_of(pieces[-1])[1]) < size)

    position = {value: index for index, node in enumerate(graph) for value in node.outputs}
    order = sorted(range(len(vectors)), key=lambda index: position.get(vectors[index], 0))
    sums = b.op("Reshape", b.op("Concat", *pieces, axis=1), [-1])
    if not (wanted := np.concatenate(kept)).all():
        sums = b.op("Gather", sums, np.flatnonzero(wanted))
    succeed(old, shaped(b.op("Mul", sums, np.array(factors, np.float32)), [len(factors)]))
    tidy(graph)
    # The pieces take the vectors' order in the file, which `sum_promptly` explains.
    graph.extend(node for index in order if (node := pieces[index].producer()))
    graph.sort()


def _origin(vector: ir.Value) -> tuple[ir.Value | None, float]:
    """The blocked sums that the vector is made from, if any, and the number that they take."""
    while node := made_by(vector, "Reshape"):
        vector = operand(node, 0)
    if node := made_by(vector, "Slice"):  # of the padding
        vector = operand(node, 0)
    factor = np.array(1.0)
    if (node := made_by(vector, "Mul")) and (number := constant_of(node.inputs[1])) is not None:
        vector, factor = operand(node, 0), number
    if made_by(vector, CONV, f"{DOMAIN}.GlobalAveragePool") and factor.size == 1:
        return vector, factor.item()
    return None, 1.0
