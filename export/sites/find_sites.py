"""Recognise norm layers, and split each into a fixed normalisation and a per-channel affine.

1. BatchNormalization is all affine: its statistics are folded in on the device.
2. LayerNormalization, GroupNormalization and InstanceNormalization become one primitive, a
   LayerNormalization with no affine, over a view that has one group in each row.
3. PyTorch's GroupNorm is an InstanceNormalization between Reshapes. Its affine is the Mul and Add
   that follow, and the InstanceNormalization's own ones and zeros are no site.
4. A spelled-out norm divides by sqrt(variance + epsilon), or multiplies by its inverse. That stays
   as it is, and the Mul and Add that follow are the site. It is RMSNorm if no mean was taken off.
5. A Mul and Add anywhere else, such as a layer scale, stay frozen. So does a single factor after a
   normalisation, which is a cosine head's temperature or a GroupNorm built without an affine.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..canonical.spell_norms import is_deviation, is_inverse_deviation
from ..graph.builder import Builder, shaped
from ..graph.nodes import (
    attribute,
    constant_of,
    made_by,
    only_user,
    operand,
    optional_constant,
    shape_of,
)
from ..graph.quantisation import computed_by

_CHANGES_OF_FORM = (
    "Reshape",
    "Transpose",
    "Cast",
    "CastLike",
    "QuantizeLinear",
    "DequantizeLinear",
)


@dataclass
class FoundSite:
    name: str
    kind: str
    input: ir.Value  # what the affine applies to
    output: ir.Value  # what the affine replaces
    scale: np.ndarray  # shaped to broadcast against the input
    shift: np.ndarray
    statistics: np.ndarray | None = None  # mean and variance
    epsilon: float | None = None

    @property
    def shape(self) -> list[int]:
        """The scale's, with as many axes as the input."""
        return [1] * (len(shape_of(self.input)) - self.scale.ndim) + [*self.scale.shape]


def find_sites(graph: ir.Graph) -> list[FoundSite]:
    builder = Builder(graph, "norm")
    sites = []
    for node in list(graph):
        recognise = _RECOGNISERS.get(node.op_type)
        if recognise and (site := recognise(builder, node)):
            sites.append(site)
    graph.sort()
    return sites


def _batch_norm(builder: Builder, node: ir.Node) -> FoundSite:
    x = operand(node, 0)
    scale, shift, mean, variance = (_parameter(node, index) for index in range(1, 5))
    return FoundSite(
        _name(node, node.inputs[1]),
        "batch",
        x,
        node.outputs[0],
        _along_channels(scale, x),
        _along_channels(shift, x),
        np.stack([mean, variance]),
        epsilon_of(node),
    )


def _layer_norm(builder: Builder, node: ir.Node) -> FoundSite:
    x, scale = operand(node, 0), _parameter(node, 1)
    shift = _parameter(node, 2) if node.inputs[2:] and node.inputs[2] else np.zeros_like(scale)
    normalised = bare_norm(builder, x, attribute(node, "axis", -1), epsilon_of(node))
    name = _name(node, node.inputs[1])
    return FoundSite(name, "layer", normalised, node.outputs[0], scale, shift)


def _group_norm(builder: Builder, node: ir.Node) -> FoundSite:
    x, groups = operand(node, 0), attribute(node, "num_groups")
    shape = shape_of(x)
    grouped = builder.reshape(x, [shape[0], groups, int(np.prod(shape[1:])) // groups])
    normalised = builder.reshape(bare_norm(builder, grouped, 2, epsilon_of(node)), shape)
    # Opset 18 has one value a group, and opset 21 one a channel.
    scale, shift = (
        _along_channels(np.repeat(values, shape[1] // values.size), x)
        for values in (_parameter(node, 1), _parameter(node, 2))
    )
    name = _name(node, node.inputs[1])
    return FoundSite(name, "group", normalised, node.outputs[0], scale, shift)


def _instance_norm(builder: Builder, node: ir.Node) -> FoundSite | None:
    x, scale, shift = operand(node, 0), _parameter(node, 1), _parameter(node, 2)
    normalised = bare_norm(builder, x, 2, epsilon_of(node))
    if (
        only_user(node.outputs[0], "Reshape")
        and made_by(x, "Reshape")
        and (scale == 1).all()
        and not shift.any()
    ):
        node.outputs[0].replace_all_uses_with(normalised)
        return _trailing_affine(normalised, "group")
    scale, shift = _along_channels(scale, x), _along_channels(shift, x)
    name = _name(node, node.inputs[1])
    return FoundSite(name, "instance", normalised, node.outputs[0], scale, shift)


def _spelled_out(builder: Builder, node: ir.Node) -> FoundSite | None:
    x, spread = node.inputs
    if node.op_type == "Mul" and is_inverse_deviation(x):
        x, spread = spread, x
    divides = is_deviation(spread) if node.op_type == "Div" else is_inverse_deviation(spread)
    if (
        not divides
        or constant_of(x) is not None
        or not (site := _trailing_affine(node.outputs[0], "rms"))
    ):
        return None
    if computed_by(x, "Sub"):
        groups, channels = math.prod(shape_of(spread)), site.scale.size
        over_channels = groups * channels == math.prod(shape_of(x))
        site.kind = "layer" if over_channels else "instance" if groups == channels else "group"
    return site


_RECOGNISERS: dict[str, Callable[[Builder, ir.Node], FoundSite | None]] = {
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "Div": _spelled_out,
    "Mul": _spelled_out,
}


def _trailing_affine(normalised: ir.Value, kind: str) -> FoundSite | None:
    while changed := only_user(normalised, *_CHANGES_OF_FORM):
        normalised = changed.outputs[0]
    multiply = only_user(normalised, "Mul")
    if multiply is None or (scale := _constant_operand(multiply)) is None:
        return None
    values = _floats(scale)
    if values.size == 1 or shape_of(multiply.outputs[0]) != shape_of(normalised):
        return None
    add = only_user(multiply.outputs[0], "Add")
    shift = _constant_operand(add) if add else None
    name = _name(multiply, scale)
    if add and shift and _floats(shift).shape == values.shape:
        return FoundSite(name, kind, normalised, add.outputs[0], values, _floats(shift))
    return FoundSite(name, kind, normalised, multiply.outputs[0], values, np.zeros_like(values))


def bare_norm(builder: Builder, x: ir.Value, axis: int, epsilon: float) -> ir.Value:
    """With no affine, and with the inverse deviation that its gradient needs."""
    shape = shape_of(x)
    axis %= len(shape)
    normalised, _, inverse_std = builder.node(
        "LayerNormalization",
        x,
        np.ones(shape[axis:], np.float32),
        outputs=3,
        axis=axis,
        epsilon=epsilon,
    )
    shaped(inverse_std, shape[:axis] + (1,) * (len(shape) - axis))
    return shaped(normalised, shape)


def epsilon_of(norm: ir.Node) -> float:
    return float(attribute(norm, "epsilon", 1e-5))


def _parameter(node: ir.Node, index: int) -> np.ndarray:
    if optional_constant(node, index) is None:
        raise EdgeTTAError(
            f"The parameters of {node.op_type} {node.name} depend on the image. "
            "edge-tta adapts norm layers with stored parameters: export a model that has those."
        )
    return _floats(operand(node, index))


def _floats(constant: ir.Value) -> np.ndarray:
    return np.array(constant_of(constant), np.float32)


def _along_channels(values: np.ndarray, x: ir.Value) -> np.ndarray:
    return values.reshape(-1, *[1] * (len(shape_of(x)) - 2))


def _constant_operand(node: ir.Node) -> ir.Value | None:
    return next((value for value in node.inputs if constant_of(value) is not None), None)


def _name(node: ir.Node, scale: ir.Value | None) -> str:
    """The source's name for the layer, where the exporter kept one."""
    name = (scale.name if scale else None) or ""
    return name.removesuffix(".weight") if name.endswith(".weight") else node.name or name
