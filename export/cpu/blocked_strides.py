"""The gradient of a convolution with a stride of 2, from plain blocked convolutions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edge_tta.runtime.cpu_graphs import round_up

from ..graph.nodes import attribute, operand, shape_of
from ..plain.space_out import spaced_pads
from .blocked import BlockedBuilder, is_planes


def transposed(b: BlockedBuilder, node: ir.Node) -> ir.Value | None:
    pads, strides = (tuple(attribute(node, name, ())) for name in ("pads", "strides"))
    plain = pads and strides == (2, 2) and set(attribute(node, "dilations", [1])) == {1}
    if (
        not (plain and is_planes(node.inputs[0]) and operand(node, 1).const_value)
        or node.inputs[2:]
    ):
        return None
    return _dense(b, node) if attribute(node, "group", 1) == 1 else _depthwise(b, node)


def _dense(b: BlockedBuilder, node: ir.Node) -> ir.Value | None:
    """A plain convolution for each of the four positions in a 2 x 2 cell, then interleaved."""
    x, weights, shape = operand(node, 0), operand(node, 1), shape_of(node.outputs[0])
    if shape[2] % 2 or shape[3] % 2:
        return None
    pads = attribute(node, "pads")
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


def _depthwise(b: BlockedBuilder, node: ir.Node) -> ir.Value | None:
    """A convolution for the even columns and one for the odd, so half of the zeros are never made.

    Splitting the rows too would halve the work again, but joining them costs more than that.
    """
    x, weights, shape = operand(node, 0), operand(node, 1), shape_of(node.outputs[0])
    (_, _, height, width), (_, channels, rows, columns) = shape_of(weights), shape_of(x)
    if attribute(node, "group") != channels or (spaced := spaced_pads(node)) is None:
        return None
    top, left, bottom, _ = spaced
    phases = [_Phase.of(phase, width, width - 1 - left, columns, shape[3]) for phase in (0, 1)]
    if shape[3] % 2 or not all(each.taps and min(each.before, each.after) >= 0 for each in phases):
        return None
    groups = round_up(channels, b.block)
    # A row that is padded to twice its length reads as that row and one of zeros.
    ones = np.ones((groups, 1, 1, 1), np.float32)
    wide = b.kernel("Conv", b.blocked(x), ones, group=groups, pads=[0, 0, 0, columns])
    tall = b.reshape(wide, [1, groups, 2 * rows, columns])

    def half(phase: _Phase) -> ir.Value:
        taps = tuple(reversed(range(height))), phase.taps
        as_transposed = 1, channels, height, width  # which is what `taps` are taken from
        kernel = b.weights.fed(weights, shape=as_transposed, blocks=(b.block, 1), taps=taps)
        pads = [top, phase.before, bottom, phase.after]
        return b.op(
            "Reshape", b.kernel("Conv", tall, kernel, group=groups, pads=pads), [-1, b.block]
        )

    whole = b.op("Concat", *map(half, phases), axis=1)
    return b.result(node, b.reshape(whole, [1, groups, *shape[2:]]))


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
