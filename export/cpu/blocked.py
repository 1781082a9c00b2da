"""Writing nodes in the layout of ONNX Runtime's CPU convolutions: [C / block, H, W, block].

A blocked tensor still calls its shape [1, C, H, W], with C rounded up to whole blocks. The channels
that this adds hold finite values, which only ever meet weights of zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from edge_tta.runtime.cpu_graphs import round_up

from ..graph.builder import Builder, Operand, shaped
from ..graph.nodes import has_shape, made_by, shape_of
from .weight_inputs import WeightInputs

DOMAIN = "com.microsoft.nchwc"
CONV, UNBLOCK = f"{DOMAIN}.Conv", f"{DOMAIN}.ReorderOutput"


class BlockedBuilder(Builder):
    def __init__(self, graph: ir.Graph, weights: WeightInputs, block: int) -> None:
        super().__init__(graph, f"blocked/{graph.name}")
        self.weights, self.block = weights, block
        self._twins: dict[ir.Value, ir.Value] = {}
        self._columns: dict[ir.Value, ir.Value] = {}

    def affine(self, x: ir.Value, scale: ir.Value, shift: ir.Value | None = None) -> ir.Value:
        x, bias = self.blocked(x), shift and self._padded(shift)
        result = self.kernel("Conv", x, self.column(scale), bias, group=shape_of(x)[1])
        return shaped(result, shape_of(x))

    def kernel(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.op(f"{DOMAIN}.{op_type}", *operands, **attributes)

    def blocked(self, value: ir.Value) -> ir.Value:
        if twin := native(value) or self._twins.get(value):
            return twin
        shape, whole = shape_of(value), value
        if shape[1] % 4:  # which ReorderInput needs
            whole = self.op("Pad", value, [0, -shape[1] % 4], None, [1])
        twin = self._twins[value] = self._as_blocked(self.kernel("ReorderInput", whole), shape)
        return twin

    def result(self, node: ir.Node, blocked: ir.Value) -> ir.Value:
        shape = shape_of(node.outputs[0])
        return self.unblocked(self._as_blocked(blocked, shape), shape)

    def unblocked(self, blocked: ir.Value, shape: Sequence[int]) -> ir.Value:
        return shaped(self.kernel("ReorderOutput", blocked, channels=shape[1]), shape)

    def _as_blocked(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return shaped(value, (1, round_up(shape[1], self.block), *shape[2:]))

    def _padded(self, vector: ir.Value) -> ir.Value:
        lacking = -math.prod(shape_of(vector)) % self.block
        return self.op("Pad", self.op("Reshape", vector, [-1]), [0, lacking]) if lacking else vector

    def column(self, vector: ir.Value) -> ir.Value:
        """One value to a channel, as the weights of a depthwise convolution."""
        if vector not in self._columns:
            channels = round_up(math.prod(shape_of(vector)), self.block)
            self._columns[vector] = self.reshape(self._padded(vector), [channels, 1, 1, 1])
        return self._columns[vector]


def native(value: ir.Value | None) -> ir.Value | None:
    """The value's blocked form, if that is the one that is computed."""
    node = made_by(value, UNBLOCK)
    return node.inputs[0] if node else None


def is_known(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT and has_shape(value)


def is_planes(value: ir.Value | None) -> bool:
    return is_known(value) and len(shape := shape_of(value)) == 4 and shape[0] == 1
