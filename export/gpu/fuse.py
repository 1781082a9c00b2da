"""Turn a forward graph's sites, and the layers around them, into Triton programs.

1. A site takes in its convolution's bias, the residual that is added to it, and its activation.
2. A LayerNormalization over the site's own channels joins it.
3. Other activations, and square MaxPools, become programs too, for their gradients' sake.
4. A mean over a map's positions becomes a pool, which needs no float32 copy of the map.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from edge_tta.kernels.network import TILE, Activation

from ..backward.rules.windows import Window
from ..graph.builder import Builder, replace, shaped
from ..graph.nodes import (
    attribute,
    is_all,
    made_by,
    operand,
    operator_name,
    optional_constant,
    shape_of,
)
from ..graph.sums import Sizes
from ..graph.tidy import tidy
from ..sites.activations import Found, activation_of
from ..sites.find_sites import bare_norm, epsilon_of
from ..sites.site_nodes import SITE, added_residual, is_along_channels
from .layout import Order, usual_order
from .programs import WIDEST_ROW, Call, add_program, alignment, count_tiles, tiling, whole_rows

LARGEST_POOL = 7  # its taps are unrolled


def fuse(graph: ir.Graph, channels_last: bool) -> None:
    b = Builder(graph, "gpu/fused")
    for node in list(graph):
        if operator_name(node) == SITE:
            if not _layer_norm(b, node):
                _site(b, node, channels_last)
        elif node.op_type == "MaxPool":
            _max_pool(b, node, channels_last)
        elif node.op_type == "ReduceMean":
            _global_pool(b, node)
    tidy(graph)
    for value in [value for node in graph for value in node.outputs]:
        while value.uses() and (found := activation_of(value)):
            _activation(b, value, found[0], channels_last)
    tidy(graph)
    for node in list(graph):  # tidying has dropped the deviations, which nothing reads yet
        if node.op_type == "LayerNormalization" and _is_bare(node) and len(node.outputs) < 3:
            axis = attribute(node, "axis", -1)
            _take_over(node.outputs[0], bare_norm(b, operand(node, 0), axis, epsilon_of(node)))
    graph.sort()


def _is_bare(norm: ir.Node) -> bool:
    return not any(norm.inputs[2:]) and is_all(norm.inputs[1], 1)


def _take_over(old: ir.Value, new: ir.Value) -> None:
    """Also drops the nodes that this leaves unread, so that they count as nobody's readers."""
    assert old.graph is not None
    graph, pending = old.graph, [old.producer()]
    replace(old, new)
    while pending:
        node = pending.pop()
        if node and node.graph and not any(v.uses() or v.is_graph_output() for v in node.outputs):
            pending += node.predecessors()
            graph.remove(node, safe=True)


def _layer_norm(b: Builder, node: ir.Node) -> bool:
    own, normalised = tuple(attribute(node, "shape")), operand(node, 0)
    norm, shape = made_by(normalised, "LayerNormalization"), shape_of(normalised)
    if norm is None or not _is_bare(norm) or len(normalised.uses()) > 1:
        return False
    channels, axis = math.prod(own), attribute(norm, "axis", -1) % len(shape)
    if own != (1,) * axis + shape[axis:] or channels > WIDEST_ROW:
        return False
    positions, tiles = math.prod(shape) // channels, whole_rows(channels)
    numbers = _site_numbers(node, positions) | {"epsilon": epsilon_of(norm)}
    call = Call(count_tiles(positions, channels, tiles), numbers, tiles, attribute(node, "number"))
    inputs = {"x": norm.inputs[0], "affine": b.graph.inputs[1]}
    results = add_program(b, "layer_norm", call, inputs, {"y": (shape, None)})
    _take_over(node.outputs[0], results["y"])
    return True


def _site(b: Builder, node: ir.Node, channels_last: bool) -> None:
    x, own = operand(node, 0), attribute(node, "shape")
    order, last = _order_of_site(b, x, own, channels_last)
    residual, result = added_residual(node.outputs[0])
    found, alone = activation_of(result) or (None, False)
    activation = found if found and alone else Found(Activation.NONE, result)

    bias = _take_bias(x) if is_along_channels(node) else None
    x, channels = order.enter(x), math.prod(own)
    shape = shape_of(x)
    positions = math.prod(shape) // channels
    tiles = tiling(positions, channels, last)
    call = Call(
        count_tiles(positions, channels, tiles),
        _site_numbers(node, positions) | {"p": activation.p, "q": activation.q},
        {"ACTIVATION": activation.kind, **tiles},
        attribute(node, "number"),
    )
    residual = residual and order.enter(residual)
    inputs = {"x": x, "affine": b.graph.inputs[1], "bias": bias, "residual": residual}
    of_slopes = ir.DataType.UINT8 if activation.kind == Activation.CLIP else None
    outputs = {"y": (shape, None), "slopes": (shape, of_slopes)}
    _take_over(activation.result, order.leave(add_program(b, "site", call, inputs, outputs)["y"]))


def _take_bias(x: ir.Value) -> ir.Value | None:
    """The provider would add it in a pass of its own."""
    conv = made_by(x, "Conv")
    if conv is None or optional_constant(conv, 2) is None or len(x.uses()) > 1:
        return None
    bias = conv.inputs[2]
    conv.resize_inputs(2)
    return bias


def _site_numbers(site: ir.Node, positions: int) -> dict[str, int | float]:
    """`sums.py` later gives each site its place among the sums."""
    channels, offset = math.prod(attribute(site, "shape")), attribute(site, "offset")
    return {"positions": positions, "channels": channels, "affine_at": offset, "sums_at": 0}


def _order_of_site(b: Builder, x: ir.Value, site: Sizes, channels_last: bool) -> tuple[Order, bool]:
    """One in which the channels come first or last, and whether last."""
    shape = shape_of(x)
    own = [axis for axis, size in enumerate(site) if size > 1]
    others = [axis for axis in range(len(shape)) if axis not in own]
    if own == [1] and (order := usual_order(b, x, channels_last)).axes:
        return order, True
    long = [axis for axis in others if shape[axis] > 1]
    if not (own and long) or long[-1] < own[0]:
        return Order(b, None), True
    return (Order(b, None), False) if long[0] > own[-1] else (Order(b, others + own), True)


def _activation(b: Builder, x: ir.Value, found: Found, channels_last: bool) -> None:
    order, size = usual_order(b, x, channels_last), math.prod(shape_of(x))
    constants = {"ACTIVATION": found.kind, "ALIGN": alignment(size), "BLOCK": TILE}
    call = Call(math.ceil(size / TILE), {"size": size, "p": found.p, "q": found.q}, constants)
    x = order.enter(x)
    results = add_program(b, "activation", call, {"x": x}, {"y": (shape_of(x), None)})
    _take_over(found.result, order.leave(results["y"]))


def _max_pool(b: Builder, node: ir.Node, channels_last: bool) -> None:
    x, kernel = operand(node, 0), attribute(node, "kernel_shape")
    window = Window.of(node, kernel)
    square = len(kernel) == 2 and len({*kernel}) == len({*window.strides}) == 1
    plain = (window.dilations == 1).all() and not any(value.uses() for value in node.outputs[1:])
    if not (square and plain and x.dtype == ir.DataType.FLOAT) or kernel[0] > LARGEST_POOL:
        return
    (batch, channels, height, width), (rows, columns) = shape_of(x), window.counts.tolist()
    order = usual_order(b, x, channels_last and batch == 1)
    channels, last = batch * channels, order.axes is not None
    tiles = tiling(1, channels, last)  # positions are gathered, so their number shows nothing
    names = "channels", "height", "width", "rows", "columns", "top", "left"
    sizes = channels, height, width, rows, columns, *window.before.tolist()
    call = Call(
        count_tiles(rows * columns, channels, tiles),
        dict(zip(names, sizes, strict=True)),
        {"KERNEL": kernel[0], "STRIDE": int(window.strides[0]), **tiles},
    )
    shape = (1, rows, columns, channels) if last else shape_of(node.outputs[0])
    outputs = {"y": (shape, None), "winners": (shape, ir.DataType.UINT8)}
    results = add_program(b, "max_pool", call, {"x": order.enter(x)}, outputs)
    _take_over(node.outputs[0], order.leave(results["y"]))


def _global_pool(b: Builder, node: ir.Node) -> None:
    x, axes, result = operand(node, 0), optional_constant(node, 1), node.outputs[0]
    shape = shape_of(x)
    if len(shape) == 4 and axes is not None and sorted(axes % 4) == [2, 3]:
        pooled = shaped(b.op("GlobalAveragePool", x), (*shape[:2], 1, 1), x.dtype)
        same = pooled.shape == result.shape
        _take_over(result, pooled if same else b.reshape(pooled, shape_of(result)))
