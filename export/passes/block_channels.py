"""Keep activations in the layout of ONNX Runtime's CPU convolutions: [C / block, H, W, block].

ONNX Runtime does this itself only where scales are constants. Around each of our sites it would
change to the usual layout and back. Here a site becomes a 1 x 1 depthwise convolution whose weights
are an input, and sums over a channel become pools and convolutions too.

A blocked tensor still calls its shape [1, C, H, W], with C rounded up to whole blocks. The channels
that this adds hold finite values, which only ever meet weights of zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from edge_tta.devices.cpu_graphs import round_up

from ..builder import (
    Builder,
    Operand,
    attribute,
    attributes_of,
    constant_of,
    made_by,
    operand,
    operator_name,
    optional_constant,
    shape_of,
    shaped,
    succeed,
)
from ..gradients.windows import REPEATS
from ..weight_inputs import WeightInputs
from .tidy import tidy

DOMAIN = "com.microsoft.nchwc"
CONV, UNBLOCK = f"{DOMAIN}.Conv", f"{DOMAIN}.ReorderOutput"
FEW_WEIGHTS = 8  # scaling weights takes five nodes, so they must be this many times the fewer
STEEP = 2.0**60  # a power of two, so that multiplying by it rounds nothing

# They treat every value alike, and keep finite ones finite.
_ELEMENTWISE = (
    *("Relu", "LeakyRelu", "ThresholdedRelu", "Clip", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp"),
    *("HardSigmoid", "HardSwish", "Softplus", "Elu", "Neg", "Identity", "Add", "Sub", "Mul", "Div"),
)


def block_channels(graphs: Sequence[ir.Graph], weights: Sequence[WeightInputs], block: int) -> None:
    """The first graph is the forward one. What it saves stays blocked for the others."""
    forward, *readers = (Blocker(*each, block) for each in zip(graphs, weights, strict=True))
    forward.rewrite()
    saved = forward.save_blocked({v.name for reader in readers for v in reader.graph.inputs})
    for reader in readers:
        reader.read_blocked(saved)
        reader.rewrite()
    for graph in graphs:
        tidy(graph)


class Blocker(Builder):
    """Each rewritten node is followed by a change back, which the next one looks through."""

    def __init__(self, graph: ir.Graph, weights: WeightInputs, block: int) -> None:
        super().__init__(graph, f"blocked/{graph.name}")
        graph.opset_imports[DOMAIN] = 1
        self._weights, self._block = weights, block
        self._twins: dict[ir.Value, ir.Value] = {}
        self._columns: dict[ir.Value, ir.Value] = {}
        self._rules: dict[str, Callable[[ir.Node], ir.Value | None]] = {
            **dict.fromkeys(_ELEMENTWISE, self._elementwise),
            **dict.fromkeys(("ReduceSum", "ReduceMean", "GlobalAveragePool"), self._reduction),
            **dict.fromkeys(("MaxPool", "AveragePool"), self._pool),
            "BatchNormalization": self._site,
            "Cast": self._step,
            "Concat": self._concat,
            "Conv": self._conv,
            "ConvTranspose": self._strided,
            "MatMul": self._dots,
            "Resize": self._resize,
        }

    def rewrite(self) -> None:
        for node in list(self.graph):
            self.graph.append(node)  # ONNX Runtime's order follows the file's, so that is kept
            old, rule = node.outputs[0], self._rules.get(operator_name(node))
            if rule and _is_known(old) and (new := rule(node)):
                succeed(old, new)

    def save_blocked(self, names: set[str | None]) -> dict[str, ir.Value]:
        """Returns the blocked outputs by the names of those that they replace."""
        saved = {}
        for index, value in enumerate(self.graph.outputs):
            if value.name in names and (twin := _native(value)) and not twin.is_graph_output():
                twin.name = f"{value.name}/blocked"
                self.graph.outputs[index] = saved[str(value.name)] = twin
        return saved

    def read_blocked(self, saved: dict[str, ir.Value]) -> None:
        for value in list(self.graph.inputs):
            if twin := saved.get(str(value.name)):
                blocked = self.input(str(twin.name), shape_of(twin))
                value.replace_all_uses_with(self._unblocked(blocked, shape_of(value)))
                self.graph.inputs.remove(value)

    def _conv(self, node: ir.Node) -> ir.Value | None:
        x, weights, scale = operand(node, 0), operand(node, 1), None
        if scaling := made_by(weights, "Mul"):  # as `scale_weights` leaves it
            weights, scale = operand(scaling, 0), operand(scaling, 1)
        bias = node.inputs[2] if node.inputs[2:] else None
        if not (_is_planes(x) and weights.const_value and (bias is None or bias.const_value)):
            return None
        (outputs, inputs, *kernel), block = shape_of(weights), self._block
        groups = attribute(node, "group", 1)
        if scale and (groups > 1 or shape_of(scale) != (1, inputs, 1, 1) or kernel != [1, 1]):
            return None
        if scale and FEW_WEIGHTS * outputs > math.prod(shape_of(x)[2:]):
            x, scale = self._unblocked(self._affine(x, scale, None), shape_of(x)), None
        if groups > 1 and (inputs, outputs) == (1, groups):
            x, groups, blocks = self._blocked(x), round_up(groups, block), (block, 1)
        elif groups == 1 and inputs < block and not (scale or _native(x)):
            blocks = block, 1  # this kernel reads the usual layout, as an image has it
        elif groups == 1 or not (inputs % block or outputs // groups % block):
            x, blocks = self._blocked(x), (block, block)
        else:
            return None
        weights = self._weights.fed(weights, blocks=blocks)
        if scale:
            weights = self._scaled(weights, scale)
        shifts = constant_of(bias)
        padded = None if shifts is None else np.pad(shifts, (0, -outputs % block))
        settings = attributes_of(node, "group")
        return self._result(
            node, self._kernel("Conv", x, weights, padded, group=groups, **settings)
        )

    def _scaled(self, weights: ir.Value, scale: ir.Value) -> ir.Value:
        outputs, inputs, *_ = shape = shape_of(weights)
        factors = self.op("Mul", self._column(scale), np.ones(self._block, np.float32))
        rows = self.reshape(weights, [outputs // self._block, inputs * self._block])
        return self.reshape(self.op("Mul", rows, self.op("Reshape", factors, [-1])), shape)

    def _strided(self, node: ir.Node) -> ir.Value | None:
        """A plain convolution for each of the four positions in a 2 x 2 cell, then interleaved."""
        x, weights, shape = operand(node, 0), operand(node, 1), shape_of(node.outputs[0])
        plain = attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1}
        if not (plain and _is_planes(x) and weights.const_value and len(node.inputs) == 2):
            return None
        pads, strides = (tuple(attribute(node, name, ())) for name in ("pads", "strides"))
        if strides != (2, 2) or not pads or shape[2] % 2 or shape[3] % 2:
            return None
        axes = zip(shape_of(weights)[2:], pads, shape_of(x)[2:], shape[2:], strict=False)
        rows, columns = ([_Phase.of(phase, *axis) for phase in (0, 1)] for axis in axes)
        if any(min(phase.before, phase.after) < 0 for phase in rows + columns):
            return None
        block, channels = self._block, round_up(shape[1], self._block)
        cells = channels * shape[2] * shape[3] // (4 * block)

        def quarter(row: _Phase, column: _Phase) -> ir.Value:
            if not (row.taps and column.taps):
                return self.op("Expand", 0.0, [cells, block])
            kernel = self._weights.fed(weights, blocks=(block, block), taps=(row.taps, column.taps))
            margins = [row.before, column.before, row.after, column.after]
            result = self._kernel("Conv", self._blocked(x), kernel, pads=margins)
            return self.reshape(result, [cells, block])

        halves = (self.op("Concat", *(quarter(r, c) for c in columns), axis=1) for r in rows)
        lines = (self.op("Reshape", half, [-1, shape[3] * block]) for half in halves)
        whole = self.reshape(self.op("Concat", *lines, axis=1), [1, channels, *shape[2:]])
        return self._result(node, whole)

    def _site(self, node: ir.Node) -> ir.Value | None:
        x, scale, shift = (operand(node, index) for index in range(3))
        neutral = np.all(optional_constant(node, 3) == 0) and np.all(
            optional_constant(node, 4) == 1
        )
        if not (_native(x) and neutral and attribute(node, "epsilon") == 0):
            return None
        is_zero = np.all(constant_of(shift) == 0)
        return self._result(node, self._affine(x, scale, None if is_zero else shift))

    def _affine(self, x: ir.Value, scale: ir.Value, shift: ir.Value | None) -> ir.Value:
        x, bias = self._blocked(x), shift and self._padded(shift)
        result = self._kernel("Conv", x, self._column(scale), bias, group=shape_of(x)[1])
        return shaped(result, shape_of(x))

    def _elementwise(self, node: ir.Node) -> ir.Value | None:
        shape = shape_of(node.outputs[0])
        varying = [value for value in node.inputs if value and not _is_number(value)]
        if not all(map(_is_known, varying)):
            return None
        whole = [value for value in varying if shape_of(value) == shape]
        if not any(map(_native, whole)) or (node.op_type == "Div" and node.inputs[1] in varying):
            return None
        if len(whole) == len(varying):
            operands = [self._blocked(v) if v in whole else v for v in node.inputs]
            return self._result(node, self.op(node.op_type, *operands, **attributes_of(node)))
        if node.op_type != "Mul":
            return None
        factor = next(value for value in varying if value not in whole)
        extent = (1, 1, 1, 1, *shape_of(factor))[-4:]
        if extent == (1, shape[1], 1, 1):
            return self._result(node, self._affine(whole[0], factor, None))
        if extent != (1, 1, *shape[2:]):
            return None
        x, area = self._blocked(whole[0]), math.prod(shape[2:])
        pattern = self.op("Expand", self.reshape(factor, [area, 1]), [area, self._block])
        rows = self.op("Reshape", x, [-1, area * self._block])
        product = self.op("Mul", rows, self.op("Reshape", pattern, [-1]))
        return self._result(node, self.reshape(product, shape_of(x)))

    def _step(self, node: ir.Node) -> ir.Value | None:
        """A mask as one steep ramp, which a convolution can take in as its activation."""
        test = made_by(node.inputs[0], "Greater", "Less")
        if not (test and (x := _native(test.inputs[0])) and _is_number(operand(test, 1))):
            return None
        slope, bound = STEEP if test.op_type == "Greater" else -STEEP, optional_constant(test, 1)
        if bound is None or abs(bound.item()) > STEEP:
            return None
        return self._result(
            node, self.op("HardSigmoid", x, alpha=slope, beta=-slope * bound.item())
        )

    def _reduction(self, node: ir.Node) -> ir.Value | None:
        x, axes = operand(node, 0), optional_constant(node, 1)
        over_area = axes is not None and {axis % 4 for axis in axes.tolist()} - {0} == {2, 3}
        if not ((blocked := _native(x)) and (over_area or node.op_type == "GlobalAveragePool")):
            return None
        if node.op_type != "ReduceSum":
            return self._sums(node, self._means(blocked), x)
        product = made_by(blocked, "Mul")
        if product and len(x.uses()) == 1 and all(map(_is_planes, product.inputs)):
            return self._sums(node, self._dot(operand(product, 0), operand(product, 1)), x)
        area = float(math.prod(shape_of(x)[2:]))
        return self._sums(node, self.op("Mul", self._means(blocked), area), x)

    def _means(self, x: ir.Value) -> ir.Value:
        return shaped(self._kernel("GlobalAveragePool", x), (*shape_of(x)[:2], 1, 1))

    def _dots(self, node: ir.Node) -> ir.Value | None:
        """The long sums of `sum_of_products`."""
        columns = made_by(node.inputs[1], "Transpose")
        rows = made_by(node.inputs[0], "Reshape"), columns and made_by(columns.inputs[0], "Reshape")
        if not (columns and rows[0] and rows[1]):
            return None
        x, y = operand(rows[0], 0), operand(rows[1], 0)
        if not (_native(x) or _native(y)) or x.shape != y.shape:
            return None
        _, channels, *area = shape_of(x)
        shapes = [each.shape for each in (operand(node, 0), operand(columns, 0), node.outputs[0])]
        if shapes != [(channels, 1, math.prod(area))] * 2 + [(channels, 1, 1)]:
            return None
        return self._sums(node, self._dot(self._blocked(x), self._blocked(y)), x)

    def _dot(self, x: ir.Value, y: ir.Value) -> ir.Value:
        """A blocked tensor is laid out just as the weights of a depthwise convolution are."""
        _, channels, *area = shape_of(x)
        sums = self._kernel("Conv", x, self.reshape(y, [channels, 1, *area]), group=channels)
        return shaped(sums, (1, channels, 1, 1))

    def _sums(self, node: ir.Node, sums: ir.Value, of: ir.Value) -> ir.Value:
        """With one value to a channel, the two layouts differ only in the padding."""
        channels, shape = shape_of(of)[1], shape_of(node.outputs[0])
        if channels % self._block:
            sums = self.op("Slice", sums, [0], [channels], [1])
        return shaped(sums, shape) if shape == (1, channels, 1, 1) else self.reshape(sums, shape)

    def _pool(self, node: ir.Node) -> ir.Value | None:
        x = _native(node.inputs[0])
        dilated = set(attribute(node, "dilations", [1])) != {1}
        # Where a last window overhangs, the two kinds of kernel may divide by different counts.
        overhangs = node.op_type == "AveragePool" and attribute(node, "ceil_mode")
        if x is None or len(node.outputs) > 1 or dilated or overhangs:
            return None
        settings = attributes_of(node, "storage_order", "dilations")
        return self._result(node, self._kernel(node.op_type, x, **settings))

    def _concat(self, node: ir.Node) -> ir.Value | None:
        parts = [operand(node, index) for index in range(len(node.inputs))]
        if attribute(node, "axis") not in (1, -3) or not all(map(_native, parts)):
            return None
        if any(shape_of(part)[1] % self._block for part in parts):
            return None
        return self._result(node, self.op("Concat", *map(self._blocked, parts), axis=1))

    def _resize(self, node: ir.Node) -> ir.Value | None:
        x, scales = _native(node.inputs[0]), optional_constant(node, 2)
        if x is None or scales is None or attributes_of(node) != REPEATS:
            return None
        if scales[:2].tolist() != [1, 1] or (scales % 1).any():
            return None
        return self._result(node, self._kernel("Upsample", x, scales=scales.astype(int).tolist()))

    def _kernel(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        result = self.op(op_type, *operands, **attributes)
        self.graph[-1].domain = DOMAIN
        return result

    def _blocked(self, value: ir.Value) -> ir.Value:
        if twin := _native(value) or self._twins.get(value):
            return twin
        shape, whole = shape_of(value), value
        if shape[1] % 4:  # which ReorderInput needs
            whole = self.op("Pad", value, [0, -shape[1] % 4], None, [1])
        twin = self._twins[value] = self._as_blocked(self._kernel("ReorderInput", whole), shape)
        return twin

    def _result(self, node: ir.Node, blocked: ir.Value) -> ir.Value:
        shape = shape_of(node.outputs[0])
        return self._unblocked(self._as_blocked(blocked, shape), shape)

    def _unblocked(self, blocked: ir.Value, shape: Sequence[int]) -> ir.Value:
        return shaped(self._kernel("ReorderOutput", blocked, channels=shape[1]), shape)

    def _as_blocked(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return shaped(value, (1, round_up(shape[1], self._block), *shape[2:]))

    def _padded(self, vector: ir.Value) -> ir.Value:
        lacking = -math.prod(shape_of(vector)) % self._block
        return self.op("Pad", self.op("Reshape", vector, [-1]), [0, lacking]) if lacking else vector

    def _column(self, vector: ir.Value) -> ir.Value:
        """One value to a channel, as the weights of a depthwise convolution."""
        if vector not in self._columns:
            channels = round_up(math.prod(shape_of(vector)), self._block)
            self._columns[vector] = self.reshape(self._padded(vector), [channels, 1, 1, 1])
        return self._columns[vector]


class _Phase(NamedTuple):
    """The convolution that gives a transposed one's even or odd positions along an axis."""

    taps: tuple[int, ...]
    before: int
    after: int

    @classmethod
    def of(cls, phase: int, kernel: int, pad: int, inputs: int, outputs: int) -> _Phase:
        taps = tuple(tap for tap in reversed(range(kernel)) if (phase + pad - tap) % 2 == 0)
        if not taps:
            return cls((), 0, 0)
        first, last = ((phase + pad - tap) // 2 for tap in (taps[0], taps[-1]))
        return cls(taps, -first, outputs // 2 + last - inputs)


def _native(value: ir.Value | None) -> ir.Value | None:
    """The value's blocked form, if that is the one that is computed."""
    node = made_by(value, UNBLOCK)
    return node.inputs[0] if node else None


def _is_known(value: ir.Value | None) -> bool:
    is_float = value is not None and value.dtype == ir.DataType.FLOAT
    return bool(is_float and value and value.shape is not None and value.shape.is_static())


def _is_planes(value: ir.Value | None) -> bool:
    return _is_known(value) and len(shape := shape_of(value)) == 4 and shape[0] == 1


def _is_number(value: ir.Value) -> bool:
    return value.const_value is not None and value.const_value.size == 1
