"""Rewrite nodes into the forms that the CUDA provider keeps on the GPU, and that can be replayed.

1. ConvTranspose has the same padding at both ends. The provider leaves any other to the CPU.
2. Concat and Split have few parts, all of one size. Others upload a table in every pass.
3. A float16 site is a Mul and an Add. BatchNormalization would cast its four vectors each time.
4. MatMul has as many matrices on each side. To broadcast, it would upload their addresses.
5. A tensor that is added to another is not expanded first.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ..graph import narrow_splits
from ..graph.builder import Builder
from ..graph.nodes import (
    attribute,
    attributes_of,
    has_shape,
    is_all,
    made_by,
    operand,
    operands_of,
    shape_of,
)
from ..graph.rewrite import rewrite_node
from ..graph.tidy import tidy

MOST_PARTS = 32


def use_provider_forms(graph: ir.Graph) -> None:
    """Shapes must be known."""
    b = Builder(graph, f"gpu/forms/{graph.name}")
    for node in list(graph):
        rewrite = None if node.domain else _REWRITES.get(node.op_type)
        known = all(map(has_shape, (*node.inputs[:1], *node.outputs)))
        if rewrite and known:
            rewrite_node(b, node, rewrite)
    tidy(graph)


def _even_pads(b: Builder, node: ir.Node) -> list[ir.Value]:
    sizes = np.array(shape_of(node.outputs[0])[2:])
    before, after = np.reshape(attribute(node, "pads", [0, 0] * sizes.size), (2, -1))
    if (before == after).all():
        return []
    extra = np.array(attribute(node, "output_padding", [0] * sizes.size))
    # Less padding at the end is the same as more output_padding, which must stay under the stride.
    wanted = extra + before - after
    fits = (wanted >= 0) & (wanted < attribute(node, "strides", 1))
    pads = np.where(fits, before, np.minimum(before, after))
    even = {"pads": [*pads.tolist()] * 2, "output_padding": np.where(fits, wanted, extra).tolist()}
    result = b.op("ConvTranspose", *node.inputs, **attributes_of(node) | even)
    if not fits.all():
        axes = range(2, 2 + sizes.size)
        result = b.op("Slice", result, before - pads, before - pads + sizes, axes)
    return [result]


def _runs(values: Sequence[ir.Value], axis: int) -> Iterator[tuple[int, int, list[ir.Value]]]:
    """Neighbours of one size, with where they start and end along the axis."""
    end = 0
    for size, equal in itertools.groupby(values, lambda value: shape_of(value)[axis]):
        while run := list(itertools.islice(equal, MOST_PARTS)):
            start, end = end, end + size * len(run)
            yield start, end, run


def _equal_concats(b: Builder, node: ir.Node) -> list[ir.Value]:
    shape, axis, parts = shape_of(node.outputs[0]), attribute(node, "axis"), operands_of(node)
    if not all(map(has_shape, parts)):
        return []
    runs = list(_runs([value for value in parts if shape_of(value)[axis]], axis))
    if len(runs) < 2 or node.outputs[0].dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return []
    total = None
    for start, end, run in runs:
        pads = np.zeros((2, len(shape)), np.int64)
        pads[:, axis] = start, shape[axis] - end
        joined = b.op("Concat", *run, axis=axis) if run[1:] else run[0]
        placed = b.op("Pad", joined, pads.ravel())
        total = b.op("Add", total, placed) if total else placed
    assert total
    return [total]


def _equal_splits(b: Builder, node: ir.Node) -> list[ir.Value]:
    axis, results = attribute(node, "axis", 0), list[ir.Value]()
    runs, count = list(_runs(node.outputs, axis)), len(node.outputs)
    if len(runs) == 1:
        if count <= narrow_splits.MOST_PARTS:
            return []
        # With no list of sizes, which `narrow_splits` would cut into unequal groups.
        return list(b.node("Split", node.inputs[0], outputs=count, axis=axis, num_outputs=count))
    for start, end, run in runs:
        piece, count = b.op("Slice", node.inputs[0], [start], [end], [axis]), len(run)
        split = {"outputs": count, "axis": axis, "num_outputs": count}
        results += b.node("Split", piece, **split) if count > 1 else [piece]
    return results


def _half_site(b: Builder, node: ir.Node) -> list[ir.Value]:
    x, scale, shift, mean, variance = operands_of(node)
    neutral = is_all(mean, 0) and is_all(variance, 1)
    if x.dtype != ir.DataType.FLOAT16 or not neutral or attribute(node, "epsilon", 1e-5):
        return []
    column = [-1, *[1] * (len(shape_of(node.outputs[0])) - 2)]
    result = b.op("Mul", x, b.op("Reshape", scale, column))
    if not is_all(shift, 0):
        result = b.op("Add", result, b.op("Reshape", shift, column))
    return [result]


def _equal_batches(b: Builder, node: ir.Node) -> list[ir.Value]:
    factors, batch = operands_of(node), shape_of(node.outputs[0])[:-2]
    if not all(has_shape(value) and len(shape_of(value)) > 2 for value in factors):
        return []
    whole = [
        b.op("Expand", value, [*batch, 1, 1]) if shape_of(value)[:-2] != batch else value
        for value in factors
    ]
    return [] if whole == factors else [b.op("MatMul", *whole)]


def _broadcast_add(b: Builder, node: ir.Node) -> list[ir.Value]:
    for one, other in itertools.permutations(operands_of(node)):
        if (expand := made_by(one, "Expand")) and other.shape == node.outputs[0].shape:
            return [b.op("Add", other, operand(expand, 0))]
    return []


_REWRITES = {
    "ConvTranspose": _even_pads,
    "Concat": _equal_concats,
    "Split": _equal_splits,
    "BatchNormalization": _half_site,
    "MatMul": _equal_batches,
    "Add": _broadcast_add,
}
