"""The gradient of MaxPool. Its indices are slow to compute on a CPU, and WebGPU has none."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from ...graph.builder import shaped
from ...graph.nodes import attributes_of, made_by, only_user, operand, operands_of, shape_of
from ...sites.site_nodes import SITE, SITE_GRADIENT, is_along_channels
from .context import Backward, Request
from .windows import Window, pooling_window


def max_pool(b: Backward, r: Request) -> ir.Value:
    """Pools again, one axis at a time. The last axis goes first, so that of values which tie, the
    first in reading order wins, as in autograd. Channels go last, so that Gather copies rows.
    """
    window, rank = pooling_window(r.node), len(r.input_shape)
    channels_last = [0, *range(2, rank), 1]
    x, steps = b.op("Transpose", r.input(), perm=channels_last), []
    for axis in range(rank - 2, 0, -1):
        size, count = r.input_shape[axis + 1], r.output_shape[axis + 1]
        taps, origins = _tables(window, axis - 1, size, count)
        candidates = b.op("Gather", x, taps, axis=axis)
        largest = b.op("ReduceMax", candidates, [axis])
        steps.append((axis, _first_winners(b, candidates, largest, axis, len(taps), rank), origins))
        x = b.op("Slice", b.op("Squeeze", largest, [axis]), [0], [count], [axis])

    gradient, shape = b.op("Transpose", r.dy, perm=channels_last), list(r.output_shape)
    for axis, winners, origins in reversed(steps):
        spare_window = np.zeros(2 * rank, np.int64)
        spare_window[rank + axis] = 1
        padded = b.op("Unsqueeze", b.op("Pad", gradient, spare_window), [axis])
        shape[axis + 1] = -1
        shares = b.op("Reshape", b.op("Mul", winners, padded), [shape[a] for a in channels_last])
        gradient, *others = (b.op("Gather", shares, each, axis=axis) for each in origins)
        for other in others:
            gradient = b.op("Add", gradient, other)
        shape[axis + 1] = r.input_shape[axis + 1]
    return b.op("Transpose", gradient, perm=np.argsort(channels_last).tolist())


def pooled_first_site(
    b: Backward, pool: ir.Node, dy: ir.Value, on_path: Container[ir.Value]
) -> dict[ir.Value, ir.Value] | None:
    """The gradients of a site's scale and shift, where it is followed by ReLU and this MaxPool,
    and nothing before it adapts. That is a ResNet's stem, which holds its largest tensor.

    Only the winners' values matter then, and not where they lie. They are the site's largest
    inputs, or its smallest where the scale is negative.
    """
    relu = made_by(pool.inputs[0], "Relu")
    site = made_by(relu.inputs[0], SITE) if relu else None
    if not (relu and site) or not is_along_channels(site) or operand(site, 0) in on_path:
        return None
    if not (only_user(site.outputs[0], "Relu") and only_user(relu.outputs[0], "MaxPool")):
        return None
    x, scale, shift = (b.forward(operand(site, index)) for index in range(3))
    shape = shape_of(pool.outputs[0])
    sign = b.op("Sub", 1.0, b.op("Mul", b.step(scale, below=0.0), 2.0))
    sign = b.reshape(sign, [shape[1], *[1] * (len(shape) - 2)])
    largest = b.op("MaxPool", b.op("Mul", x, sign), **attributes_of(pool, "storage_order"))
    winners = shaped(b.op("Mul", largest, sign), shape)
    output = shaped(b.op(SITE, winners, scale, shift, **site.attributes), shape)
    gradient = shaped(b.op("Mul", dy, b.step(output)), shape)
    _, *sums = b.node(SITE_GRADIENT, winners, scale, gradient, outputs=3, **site.attributes)
    return {v: shaped(s, shape[1:2]) for v, s in zip(operands_of(site)[1:], sums, strict=True)}


def _first_winners(
    b: Backward, candidates: ir.Value, largest: ir.Value, axis: int, taps: int, rank: int
) -> ir.Value:
    """1 for the first candidate along `axis` that is the largest, and 0 for the others."""

    def equal(one: ir.Value, other: ir.Value) -> ir.Value:
        return b.op("Cast", b.op("Equal", one, other), to=ir.DataType.FLOAT)

    precedence = np.arange(taps, 0, -1, dtype=np.float32).reshape(-1, *[1] * (rank - axis))
    claims = b.op("Mul", equal(candidates, largest), precedence)
    return equal(claims, b.op("ReduceMax", claims, [axis]))


def _tables(window: Window, axis: int, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's positions, [taps, windows], and each position's places in that table.

    A window that overlaps the padding repeats its last position, which can't win twice. One spare
    window gets a gradient of 0, and fills the places of positions that fewer windows cover.
    """
    offsets = np.arange(0, window.span[axis], window.dilations[axis]) - window.before[axis]
    taps = np.zeros((offsets.size, count + 1), np.int64)
    places: list[list[int]] = [[] for _ in range(size)]
    for index in range(count):
        inside = [p for p in index * window.strides[axis] + offsets if 0 <= p < size]
        taps[:, index] = inside[-1] if inside else 0
        for tap, position in enumerate(inside):
            taps[tap, index] = position
            places[position].append(tap * (count + 1) + index)
    most = max(1, *map(len, places))
    return taps, np.array([each + [count] * (most - len(each)) for each in places], np.int64).T
