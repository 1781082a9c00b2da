"""Bring quantisers into the form in which convolutions run on integers. No value changes.

1. Signed activations become unsigned, which is what ONNX Runtime's x86 kernels are fast on.
2. A Relu or Clip before a QuantizeLinear goes, if the range already clips as much. After a Conv it
   otherwise moves behind the quantiser.
3. A Conv that plain ONNX Runtime would run in float gets unsigned weights. Signed ones overflow
   its kernels on x86 without VNNI, which must not change answers that the source gets right.
4. Dequantising and quantising again on the same grid goes, and so does a Cast to the same type.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import attributes_of, clip_bounds, made_by, only_user, operand, optional_constant
from ..graph.quantisation import Grid, IntegerConv
from ..graph.tidy import tidy

_MOVES = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MaxPool", "Slice", "Split")


def tidy_quantisers(graph: ir.Graph) -> bool:
    """Returns whether the graph has any, in which case its shapes must be learned again."""
    if not any(node.op_type == "QuantizeLinear" for node in graph):
        return False
    builder = Builder(graph, "quantiser")
    for node in list(graph):
        if node.op_type == "Cast" and operand(node, 0).dtype == node.outputs[0].dtype:
            replace(node.outputs[0], operand(node, 0))
    tidy(graph)
    fused = {node for node in graph if node.op_type == "Conv" and _is_fused_as_it_is(node)}
    for node in list(graph):
        if node.op_type == "DequantizeLinear" and not _comes_from_quantiser(node):
            _requantise(builder, node)
    tidy(graph)
    _change_grids(builder, Grid.unsigned)
    for node in list(graph):
        if node.op_type == "QuantizeLinear" and (grid := Grid.of(node)):
            _absorb_activation(builder, node, grid)
            before = made_by(node.inputs[0], "DequantizeLinear")
            if before and Grid.of(before) == grid:
                replace(node.outputs[0], operand(before, 0))
    tidy(graph)
    for node in list(graph):
        if node not in fused and IntegerConv.of(node):
            _change_weights(builder, node, np.uint8)
    tidy(graph)
    return True


def restore_symmetry(graph: ir.Graph) -> None:
    """Go back to signed integers if that makes every zero point 0, as TensorRT needs them."""
    grids = [Grid.of(node) for node in graph if node.op_type == "QuantizeLinear"]
    if not grids or not all(grid and grid.signed().zero == 0 for grid in grids):
        return
    builder = Builder(graph, "signed")
    for node in list(graph):
        if (conv := IntegerConv.of(node)) and conv.weight_zero == 128:
            _change_weights(builder, node, np.int8)
    _change_grids(builder, Grid.signed)
    tidy(graph)


def _change_weights(builder: Builder, conv: ir.Node, dtype: type[np.uint8 | np.int8]) -> None:
    stored = made_by(conv.inputs[1], "DequantizeLinear")
    assert stored is not None
    weights, scale, zero = (optional_constant(stored, index) for index in range(3))
    assert weights is not None and scale is not None
    offset = np.iinfo(dtype).min - np.iinfo(weights.dtype).min
    zero = np.zeros(scale.shape) if zero is None else zero
    weights, zero = (np.asarray(v.astype(np.int16) + offset, dtype) for v in (weights, zero))
    real = builder.op("DequantizeLinear", weights, scale, zero, **attributes_of(stored))
    conv.replace_input_with(1, real)


def _change_grids(builder: Builder, change: Callable[[Grid], Grid]) -> None:
    """Of every activation whose integers nothing but DequantizeLinear looks at."""
    for node in builder.graph:
        if node.op_type != "QuantizeLinear":
            continue
        values, readers = [node.outputs[0]], []
        for value in values:
            for user in value.consumers():
                if user.op_type in _MOVES:
                    values.extend(v for v in user.outputs if v.dtype == value.dtype)
                else:
                    readers.append(user)
        grids = {each: grid for each in (node, *readers) if (grid := Grid.of(each))}
        closed = all(reader.op_type == "DequantizeLinear" for reader in readers)
        if not closed or len(grids) <= len(readers) or any(v.is_graph_output() for v in values):
            continue
        for each, grid in grids.items():
            each.resize_inputs(3)
            each.attributes.pop("output_dtype", None)
            for index, array in enumerate(change(grid).operands, 1):
                each.replace_input_with(index, builder.constant(array))
        for value in values:
            value.dtype = ir.DataType.from_numpy(np.dtype(change(grids[node]).dtype))


def _is_fused_as_it_is(conv: ir.Node) -> bool:
    """On x86, ONNX Runtime makes a signed tensor unsigned only if it has one reader."""
    activation = only_user(conv.outputs[0], "Relu", "Clip")
    after = only_user((activation or conv).outputs[0], "QuantizeLinear")
    before = made_by(conv.inputs[0], "DequantizeLinear")
    grid = Grid.of(after)
    if not (before and after and grid) or (activation and not _is_redundant(activation, grid)):
        return False
    return grid.dtype == "uint8" or all(
        made_by(integers, "QuantizeLinear")
        and (reader := only_user(integers, "DequantizeLinear"))
        and len(reader.outputs[0].uses()) == 1
        for integers in (operand(before, 0), after.outputs[0])
    )


def _comes_from_quantiser(node: ir.Node) -> bool:
    value = node.inputs[0]
    while moved := made_by(value, *_MOVES):
        value = moved.inputs[0]
    return made_by(value, "QuantizeLinear") is not None


def _requantise(builder: Builder, node: ir.Node) -> None:
    """Give signed integers that must stay so, such as the input's, a quantiser that can change."""
    grid, real = Grid.of(node), node.outputs[0]
    if grid and grid.dtype == "int8" and real.const_value is None:
        replace(real, _round_trip(builder, real, grid.unsigned()))


def _round_trip(builder: Builder, value: ir.Value, grid: Grid) -> ir.Value:
    integers = builder.op("QuantizeLinear", value, *grid.operands)
    return builder.op("DequantizeLinear", integers, *grid.operands)


def _absorb_activation(builder: Builder, quantiser: ir.Node, grid: Grid) -> None:
    activation = made_by(quantiser.inputs[0], "Relu", "Clip")
    if activation is None or not only_user(activation.outputs[0], "QuantizeLinear"):
        return
    x = operand(activation, 0)
    if _is_redundant(activation, grid):
        quantiser.replace_input_with(0, x)
        builder.graph.remove(activation, safe=True)
    elif made_by(x, "Conv"):
        activation.replace_input_with(0, _round_trip(builder, x, grid))


def _is_redundant(activation: ir.Node, grid: Grid) -> bool:
    bounds, (lowest, highest), slack = clip_bounds(activation), grid.limits, grid.scale / 2
    return bounds is not None and bounds[0] < lowest + slack and bounds[1] > highest - slack
