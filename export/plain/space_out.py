"""A depthwise ConvTranspose is so slow on a CPU that it pays to convolve mostly zeros instead."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..backward.rules.windows import flipped
from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, attributes_of, constant_of, operand, shape_of

# The attributes with which Resize repeats each value.
REPEATS = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}
_STATED = {"strides", "pads", "output_padding", "group", "dilations"}  # by a gradient rule


def space_out(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Each value goes to the top left of a cell of zeros that is as large as the strides."""
    pads, weights = spaced_pads(node), constant_of(node.inputs[1])
    if pads is None or weights is None:
        return []
    x, strides = operand(node, 0), attribute(node, "strides")
    corners = np.zeros(np.multiply(shape_of(x)[2:], strides), np.float32)
    corners[:: strides[0], :: strides[1]] = 1
    shape, scales = (*shape_of(x)[:2], *corners.shape), np.array([1, 1, *strides], np.float32)
    enlarged = shaped(b.op("Resize", x, None, scales, **REPEATS), shape)
    spaced = shaped(b.op("Mul", enlarged, corners), shape)
    settings = attributes_of(node, "strides", "output_padding") | {"pads": pads}
    return [b.op("Conv", spaced, flipped(weights, attribute(node, "group")), **settings)]


def spaced_pads(node: ir.Node) -> list[int] | None:
    """Those of the convolution over spaced values, if this ConvTranspose can be one."""
    if node.attributes.keys() != _STATED or node.inputs[2:] or attribute(node, "group") == 1:
        return None
    _, outputs, *kernel = shape_of(node.inputs[1])
    reach = np.subtract(kernel, 1) * attribute(node, "dilations")
    before, after = reach - np.reshape(attribute(node, "pads"), (2, -1))
    after += np.subtract(attribute(node, "output_padding"), attribute(node, "strides")) + 1
    pads = [*before.tolist(), *after.tolist()]
    return pads if outputs == 1 and len(kernel) == 2 and min(pads) >= 0 else None
