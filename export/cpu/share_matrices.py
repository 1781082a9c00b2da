"""Let the forward and backward graphs read one copy of a matrix, in place of a packed one each.

1. A product with a single row reads each weight once, so packing gains it nothing. That covers a
   classifier, and convolutions over one position, as in squeeze-and-excitation.
2. Other products slow down, and the larger the matrix the more. So the smallest go first, until a
   given share of such weights is reached.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import attribute, attributes_of, has_shape, operand, operator_name, shape_of
from ..graph.runtime import LARGEST_INLINE
from ..graph.tidy import tidy
from .weight_inputs import WeightInputs

FEWEST_SHARED_BYTES = 16 << 20  # less is not worth a set of graphs, or a memory plan


@dataclass(frozen=True)
class Product:
    """A node that multiplies rows by a matrix that is large enough for a weights file."""

    node: ir.Node
    rows: int
    transposed: bool  # the matrix is stored with a row for each output

    @property
    def weights(self) -> ir.Value:
        return operand(self.node, 1)

    @property
    def size(self) -> int:
        return math.prod(shape_of(self.weights))

    def matrix(self) -> np.ndarray:
        """With a row for each input."""
        tensor = self.weights.const_value
        assert isinstance(tensor, ir.ExternalTensor)
        # A map of its own, which gives its pages back when it goes.
        stored = np.memmap(tensor.path, "<f4", "r", tensor.offset or 0, shape_of(self.weights)[:2])
        return stored.T if self.transposed else stored


def pays_to_share(forward: ir.Graph, share: float) -> bool:
    """`share` is that of `pair_products`."""
    sizes = (product.size for product in _products(forward) if product.rows > 1)
    return share * 4 * sum(sizes) >= FEWEST_SHARED_BYTES


def pair_products(
    forward: ir.Graph, backward: ir.Graph, share: float
) -> list[tuple[Product, Product]]:
    """Forward products, each with the backward one whose matrix is its transpose."""
    waiting = defaultdict(list)
    for product in _products(backward):
        waiting[product.matrix()[0].tobytes()].append(product)
    pairs = []
    for product in _products(forward):
        flipped = product.matrix().T
        candidates = waiting[flipped[0].tobytes()]
        if twin := next((c for c in candidates if np.array_equal(c.matrix(), flipped)), None):
            candidates.remove(twin)
            pairs.append((product, twin))
    allowance = share * sum(product.size for product, _ in pairs if product.rows > 1)
    chosen = []
    for pair in sorted(pairs, key=lambda pair: pair[0].size):
        if pair[0].rows == 1 or allowance >= pair[0].size - 0.5:
            allowance -= pair[0].size * (pair[0].rows > 1)
            chosen.append(pair)
    return chosen


def share_matrices(
    graphs: Sequence[ir.Graph],
    weights: Sequence[WeightInputs],
    pairs: Sequence[tuple[Product, Product]],
) -> None:
    builders = [Builder(graph, f"shared/{graph.name}") for graph in graphs[:2]]
    for pair in pairs:
        # A matrix that isn't packed is faster to read transposed, and forward passes are commoner.
        kept = pair[0] if pair[0].transposed or pair[1].transposed else pair[1]
        stored, shape = kept.weights, shape_of(kept.weights)[:2]
        for builder, inputs, product in zip(builders, weights, pair, strict=False):
            transposed = kept.transposed == (product is kept)
            _multiply(builder, product, inputs.fed(stored, shape=shape), transposed)
    for builder in builders:
        tidy(builder.graph)


def _multiply(b: Builder, product: Product, matrix: ir.Value, transposed: bool) -> None:
    node = product.node
    x, old = operand(node, 0), node.outputs[0]
    inputs, outputs = shape_of(matrix)
    is_plain = len(node.inputs) == 2 and attribute(node, "alpha", 1.0) == 1
    if product.rows == 1 and is_plain and not transposed and inputs % 2 == 0:
        # In halves, since threads would otherwise each read a piece of every row, which is slower.
        halves = b.reshape(x, [2, 1, inputs // 2]), b.reshape(matrix, [2, inputs // 2, outputs])
        new = b.reshape(b.op("ReduceSum", b.op("MatMul", *halves), [0]), shape_of(old))
    elif node.op_type == "MatMul":  # ONNX Runtime merges the Transpose into it
        new = b.op("MatMul", x, b.op("Transpose", matrix, perm=[1, 0]) if transposed else matrix)
    elif node.op_type == "Gemm":
        settings = attributes_of(node, "transB")
        new = b.op("Gemm", x, matrix, *node.inputs[2:], transB=int(transposed), **settings)
    else:
        row = b.reshape(x, shape_of(x)[:2])
        row = b.op("Gemm", row, matrix, *node.inputs[2:], transB=int(transposed))
        new = b.reshape(shaped(row, shape_of(old)[:2]), shape_of(old))
    succeed(old, shaped(new, shape_of(old)))


def _products(graph: ir.Graph) -> Iterator[Product]:
    for node in graph:
        name = operator_name(node)
        if name not in ("MatMul", "Gemm", "Conv"):
            continue
        x, weights, result = operand(node, 0), operand(node, 1), node.outputs[0]
        tensor = weights.const_value
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.nbytes <= LARGEST_INLINE:
            continue
        if not (has_shape(x) and has_shape(result)):
            continue
        shape = shape_of(weights)
        if name == "Conv":
            sides = {*shape[2:], *shape_of(x)[2:], *shape_of(result)[2:], shape_of(x)[0]}
            if sides == {1} and attribute(node, "group", 1) == 1:
                yield Product(node, 1, transposed=True)
        elif len(shape) == 2:
            yield Product(node, math.prod(shape_of(result)[:-1]), bool(attribute(node, "transB")))
