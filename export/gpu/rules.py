"""Gradient rules for the fused graph. Each program's gradient is one program."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import onnx_ir as ir

from edge_tta.kernels.network import DOMAIN, TILE, Activation

from ..backward.rules.context import Backward, Request, Rule, for_all_inputs
from ..backward.rules.table import RULES
from ..graph.builder import shaped
from ..graph.nodes import attribute, constant_of, made_by, operand, operands_of, shape_of
from .layout import transposed, usual_order
from .programs import WIDEST_ROW, Call, add_program, call_of, count_tiles, tiling, whole_rows

DONE = "done"  # an output that only orders nodes: `total` waits for every site's
GATE_CHANNELS = 16  # for one instance, which walks all of their positions

_Gradients = list[ir.Value | None]
"""One for each of a node's inputs."""


def fused_rules(channels_last: bool) -> Mapping[str, Rule]:
    gate = for_all_inputs(lambda b, r: _gate(b, r, channels_last))
    return {
        **RULES,
        f"{DOMAIN}.site": for_all_inputs(_site),
        f"{DOMAIN}.layer_norm": for_all_inputs(_layer_norm),
        f"{DOMAIN}.activation": _activation,
        f"{DOMAIN}.max_pool": _max_pool,
        "Softmax": _softmax,
        "Mul": lambda b, r: (gate if _is_gate(r.node) else RULES["Mul"])(b, r),
    }


def _site(b: Backward, r: Request) -> _Gradients:
    call, like_x = call_of(r.node), (r.output_shape, None)
    has_slopes = "residual" in call.inputs and call.constants["ACTIVATION"] != Activation.NONE
    slopes = b.stored(r.node.outputs[1]) if has_slopes else None
    bias = r.input(2) if "bias" in call.inputs else None
    inputs = {"x": r.input(0), "affine": r.input(1), "bias": bias, "slopes": slopes, **_terms(b, r)}
    outputs = {"dx": like_x, "dresidual": like_x, DONE: ([1], ir.DataType.UINT8)}
    results = add_program(b, "site_gradient", call, inputs, outputs)
    unchanged = not has_slopes and "more_dy" not in inputs
    gradients = {"x": results["dx"], "residual": r.dy if unchanged else results["dresidual"]}
    return [gradients.get(name) for name in call.inputs]


def _layer_norm(b: Backward, r: Request) -> _Gradients:
    inputs = {"x": r.input(0), "affine": r.input(1), **_terms(b, r)}
    outputs = {"dx": (r.output_shape, None), DONE: ([1], ir.DataType.UINT8)}
    return [add_program(b, "layer_norm_gradient", call_of(r.node), inputs, outputs)["dx"], None]


def _terms(b: Backward, r: Request) -> dict[str, ir.Value]:
    """The output's gradient, as two terms where that saves an Add."""
    moved = made_by(r.dy, "Transpose")
    total = operand(moved, 0) if moved else r.dy
    add = made_by(total, "Add")
    terms = operands_of(add) if add else []
    if not terms or terms[0].shape is None or terms[0].shape != terms[1].shape:
        return {"dy": r.dy}
    if moved:
        terms = [transposed(b, term, attribute(moved, "perm")) for term in terms]
    return {"dy": terms[0], "more_dy": terms[1]}


def _activation(b: Backward, r: Request) -> ir.Value:
    inputs, outputs = {"x": r.input(), "dy": r.dy}, {"dx": (r.input_shape, None)}
    return add_program(b, "activation_gradient", call_of(r.node), inputs, outputs)["dx"]


def _max_pool(b: Backward, r: Request) -> ir.Value:
    call = call_of(r.node)
    height, width, channels = (int(call.numbers[name]) for name in ("height", "width", "channels"))
    call = dataclasses.replace(call, grid=count_tiles(height * width, channels, call.constants))
    inputs = {"winners": b.stored(r.node.outputs[1]), "dy": r.dy}
    return add_program(b, "max_pool_gradient", call, inputs, {"dx": (r.input_shape, None)})["dx"]


def _softmax(b: Backward, r: Request) -> ir.Value | None:
    *others, channels = shape = r.input_shape
    if r.attribute("axis", -1) % len(shape) != len(others) or channels > WIDEST_ROW:
        return RULES["Softmax"](b, r)
    positions, tiles = math.prod(others), whole_rows(channels)
    numbers = {"positions": positions, "channels": channels}
    call = Call(count_tiles(positions, channels, tiles), numbers, tiles)
    inputs = {"y": r.output(), "dy": r.dy}
    return add_program(b, "softmax_gradient", call, inputs, {"dx": (shape, None)})["dx"]


def _is_gate(node: ir.Node) -> bool:
    """A map times one number for each channel, where both depend on the image."""
    if any(constant_of(value) is not None for value in node.inputs):
        return False
    gate, x = sorted(map(shape_of, node.inputs), key=math.prod)
    return len(x) == 4 and x != gate == (1, x[1], 1, 1) and x[0] == 1


def _gate(b: Backward, r: Request, channels_last: bool) -> _Gradients:
    at = int(shape_of(r.node.inputs[0]) != r.output_shape)  # of the map
    order, (_, channels, *area) = usual_order(b, operand(r.node, at), channels_last), r.output_shape
    x, gate, dy = map(order.enter, (r.input(at), r.input(1 - at), shaped(r.dy, r.output_shape)))
    positions = math.prod(area)
    tiles = tiling(positions, channels, order.axes is not None)
    tiles |= {"POSITIONS": TILE // GATE_CHANNELS, "CHANNELS": GATE_CHANNELS}
    numbers = {"positions": positions, "channels": channels}
    call = Call(math.ceil(channels / GATE_CHANNELS), numbers, tiles)
    outputs = {"dx": (shape_of(x), None), "dgate": (shape_of(gate), None)}
    results = add_program(b, "gate_gradient", call, {"x": x, "gate": gate, "dy": dy}, outputs)
    dx, dgate = map(order.leave, results.values())
    return [dgate, dx] if at else [dx, dgate]
