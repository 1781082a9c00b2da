"""Channels last, which tensor cores want.

The graphs keep ONNX's order. The provider puts a Transpose on each side of a convolution, we put
one on each side of a program, and its optimiser cancels the pairs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, constant_of, operator_name, shape_of

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool")
_REORDERING = ("Reshape", "Unsqueeze", "MatMul", "Einsum")


def is_feature_map(value: ir.Value) -> bool:
    """Whether it follows from a convolution or the image, with its axes still in their order."""
    while value.shape is not None and len(value.shape) == 4:
        node = value.producer()
        if node is None:
            return shape_of(value)[1] in (1, 3)
        if node.op_type == "Transpose":
            return tuple(attribute(node, "perm", ())) == TO_FIRST
        if operator_name(node) in _WINDOWED:
            return True
        varying = [each for each in node.inputs if each and constant_of(each) is None]
        if node.domain or node.op_type in _REORDERING or not varying:
            break
        value = varying[0]
    return False


class Order:
    """The order of axes in which a program takes its tensors. None is the graph's own."""

    def __init__(self, b: Builder, axes: Sequence[int] | None) -> None:
        self._b, self.axes = b, axes

    def enter(self, value: ir.Value) -> ir.Value:
        return transposed(self._b, value, self.axes) if self.axes else value

    def leave(self, value: ir.Value) -> ir.Value:
        return transposed(self._b, value, np.argsort(self.axes).tolist()) if self.axes else value


def usual_order(b: Builder, value: ir.Value, channels_last: bool) -> Order:
    return Order(b, TO_LAST if channels_last and is_feature_map(value) else None)


def transposed(b: Builder, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    shape = shape_of(value)
    result = b.op("Transpose", value, perm=list(axes))
    return shaped(result, [shape[axis] for axis in axes], value.dtype)


def save_channels_last(
    forward: ir.Graph, backward: ir.Graph, saved: Sequence[ir.Value]
) -> list[ir.Value]:
    """What to save in their place, so that a feature map crosses over with no Transpose."""
    writer, reader = Builder(forward, "gpu/saved"), Builder(backward, "gpu/loaded")
    inputs, stored = {value.name: value for value in backward.inputs}, []
    for value in saved:
        if value.producer() and is_feature_map(value):
            old, value = inputs[value.name], transposed(writer, value, TO_LAST)
            new = reader.input(str(value.name), shape_of(value), value.dtype)
            old.replace_all_uses_with(transposed(reader, new, TO_FIRST))
            backward.inputs.remove(old)
        stored.append(value)
    return stored
