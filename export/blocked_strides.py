"""The gradient of a convolution with a stride of 2, from plain blocked convolutions."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from edge_tta.devices.cpu_graphs import round_up

from .blocked import BlockedBuilder, is_planes
from .builder import attribute, operand, shape_of


def transposed(b: BlockedBuilder, node: ir.Node) -> ir.Value | None:
    """A plain convolution for each of the four positions in a 2 x 2 cell, then interleaved."""
    x, weights, shape = operand(node, 0), operand(node, 1), shape_of(node.outputs[0])
    plain = attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1}
    if not (plain and is_planes(x) and weights.const_value and len(node.inputs) == 2):
        return None
    pads, strides = (tuple(attribute(node, name, ())) for name in ("pads", "strides"))
    if strides != (2, 2) or not pads or shape[2] % 2 or shape[3] % 2:
        return None
    axes = zip(shape_of(weights)[2:], pads, shape_of(x)[2:], shape[2:], strict=False)
    rows, columns = ([_Phase.of(phase, *axis) for phase in (0, 1)] for axis in axes)
    if any(min(phase.before, phase.after) < 0 for phase in rows + columns):
        return None
    block, channels = b.block, round_up(shape[1], b.block)
    cells = channels * shape[2] * shape[3] // (4 * block)

    def quarter(row: _Phase, column: _Phase) -> ir.Value:
        if not (row.taps and column.taps):
            return b.op("Expand", 0.0, [cells, block])
        kernel = b.weights.fed(weights, blocks=(block, block), taps=(row.taps, column.taps))
        margins = [row.before, column.before, row.after, column.after]
        result = b.kernel("Conv", b.blocked(x), kernel, pads=margins)
        return b.reshape(result, [cells, block])

    halves = (b.op("Concat", *(quarter(r, c) for c in columns), axis=1) for r in rows)
    lines = (b.op("Reshape", half, [-1, shape[3] * block]) for half in halves)
    whole = b.reshape(b.op("Concat", *lines, axis=1), [1, channels, *shape[2:]])
    return b.result(node, whole)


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
