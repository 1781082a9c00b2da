"""Let each blocked convolution do what follows or precedes it, while its values are in cache."""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import attribute, clip_bounds, made_by, operand, operator_name, shape_of
from ..graph.tidy import tidy
from .blocked import CONV

ACTIVATIONS = "Relu", "Clip", "HardSigmoid", "HardSwish"


def fuse_blocked(graph: ir.Graph) -> None:
    builder = Builder(graph, f"fused/{graph.name}")
    for node in list(graph):
        if node.op_type == "Add":
            _take_sum(builder, node)
        elif node.op_type in ACTIVATIONS:
            _take_activation(node)
        elif operator_name(node) == CONV and _is_depthwise(node):
            _take_scale(builder, node)
    tidy(graph)


def _take_sum(b: Builder, add: ir.Node) -> None:
    left, right = operand(add, 0), operand(add, 1)
    for own, other in ((left, right), (right, left)):
        conv = _open_conv(own)
        if conv and not any(conv.inputs[3:]) and other.shape == own.shape:
            x, weights, bias = (*conv.inputs, None)[:3]
            shaped(b.op(CONV, x, weights, bias, other, **conv.attributes), shape_of(own))
            _take_place(b.graph[-1], add)
            b.graph.remove(conv, safe=True)
            return


def _take_activation(node: ir.Node) -> None:
    conv, parameters = _open_conv(node.inputs[0]), None
    if node.op_type == "HardSigmoid":
        parameters = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    elif node.op_type == "Clip":
        parameters = clip_bounds(node)
    if conv is None or (node.op_type == "Clip" and parameters is None):
        return
    conv.attributes.add(ir.AttrString("activation", node.op_type))
    if parameters:
        conv.attributes.add(ir.AttrFloat32s("activation_params", parameters))
    _take_place(conv, node)


def _take_scale(b: Builder, conv: ir.Node) -> None:
    """Scale a depthwise convolution's weights, which are laid out like its input, in its place."""
    scaling, weights = _open_conv(conv.inputs[0]), operand(conv, 1)
    if scaling is None or any(scaling.inputs[2:]) or not _is_depthwise(scaling):
        return
    channels, _, *kernel = shape_of(weights)
    x, alone = operand(scaling, 0), {"group"} == scaling.attributes.keys()
    if alone and shape_of(scaling.inputs[1])[2:] == (1, 1) and list(shape_of(x)[2:]) > kernel:
        planes = [1, channels, *kernel]
        scaling.replace_input_with(0, b.reshape(weights, planes))
        conv.replace_input_with(0, x)
        conv.replace_input_with(1, b.reshape(shaped(scaling.outputs[0], planes), shape_of(weights)))


def _is_depthwise(conv: ir.Node) -> bool:
    return shape_of(conv.inputs[1])[:2] == (attribute(conv, "group"), 1)


def _open_conv(value: ir.Value | None) -> ir.Node | None:
    """The value's convolution, if that has no activation yet and just one reader."""
    conv = made_by(value, CONV)
    alone = value is not None and len(value.uses()) == 1 and not value.is_graph_output()
    return conv if conv and alone and "activation" not in conv.attributes else None


def _take_place(conv: ir.Node, node: ir.Node) -> None:
    graph, old, new = node.graph, node.outputs[0], conv.outputs[0]
    assert graph is not None
    graph.insert_before(node, conv)
    succeed(old, new)
    graph.remove(node, safe=True)
