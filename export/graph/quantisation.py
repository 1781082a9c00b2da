"""Reading quantised tensors in QDQ form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from .nodes import attribute, constant_of, made_by, only_user, optional_constant, shape_of


@dataclass(frozen=True)
class Grid:
    """The real values of an 8-bit tensor with one scale: scale * (integer - zero)."""

    scale: float
    zero: int
    dtype: str

    @classmethod
    def of(cls, node: ir.Node | None) -> Grid | None:
        """From a QuantizeLinear or DequantizeLinear; None for another kind of quantisation."""
        if node is None:
            return None
        scale, zero = optional_constant(node, 1), optional_constant(node, 2)
        if not any(node.inputs[2:3]):
            integers = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
            zero = np.zeros((), integers.dtype.numpy()) if integers and integers.dtype else None
        if scale is None or zero is None or scale.size > 1 or zero.dtype not in (np.int8, np.uint8):
            return None
        return cls(scale.item(), zero.item(), zero.dtype.name)

    @property
    def operands(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.scale, np.float32), np.array(self.zero, self.dtype)

    @property
    def limits(self) -> tuple[float, float]:
        ends = np.iinfo(self.dtype)
        return self.scale * (ends.min - self.zero), self.scale * (ends.max - self.zero)

    def unsigned(self) -> Grid:
        return Grid(self.scale, self.zero + 128 * (self.dtype == "int8"), "uint8")

    def signed(self) -> Grid:
        return Grid(self.scale, self.zero - 128 * (self.dtype == "uint8"), "int8")


@dataclass(frozen=True)
class IntegerConv:
    """A Conv between quantisers, which can run as one QLinearConv."""

    node: ir.Node
    input: ir.Value  # the integers
    input_grid: Grid
    weights: np.ndarray
    weight_scale: np.ndarray  # one for each output channel
    weight_zero: np.ndarray
    quantiser: ir.Node
    output_grid: Grid

    @property
    def bias(self) -> np.ndarray:
        bias = optional_constant(self.node, 2)
        return np.zeros(len(self.weights), np.float32) if bias is None else bias

    @classmethod
    def of(cls, node: ir.Node | None, result: ir.Value | None = None) -> IntegerConv | None:
        """`result` is what gets quantised, if that is not the Conv's own output."""
        if node is None or node.op_type != "Conv" or len(shape_of(node.outputs[0])) != 4:
            return None
        before, stored = (made_by(value, "DequantizeLinear") for value in node.inputs[:2])
        quantiser = only_user(result or node.outputs[0], "QuantizeLinear")
        input_grid, output_grid = Grid.of(before), Grid.of(quantiser)
        if not (before and stored and quantiser and input_grid and output_grid):
            return None
        weights, scale = constant_of(stored.inputs[0]), constant_of(stored.inputs[1])
        if weights is None or scale is None or input_grid.dtype != output_grid.dtype:
            return None
        zero = optional_constant(stored, 2)
        zero = np.zeros((), weights.dtype) if zero is None else zero
        along_outputs = scale.size == 1 or (scale.ndim == 1 and attribute(stored, "axis", 1) == 0)
        types = input_grid.dtype, weights.dtype.name
        runs = types in (("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))
        if not (along_outputs and runs and (zero == zero.flat[0]).all() and before.inputs[0]):
            return None
        scale = np.broadcast_to(scale.ravel(), len(weights))
        zero = np.asarray(zero.flat[0])
        return cls(node, before.inputs[0], input_grid, weights, scale, zero, quantiser, output_grid)


def computed_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """As `made_by`, but looking past quantisers."""
    while node := made_by(value, "QuantizeLinear", "DequantizeLinear"):
        value = node.inputs[0]
    return made_by(value, *op_types)


def is_quantised(graph: ir.Graph) -> bool:
    return any(node.op_type in ("DequantizeLinear", "DynamicQuantizeLinear") for node in graph)
