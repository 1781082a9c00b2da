"""In the backward graph, apply a site's scale to a pointwise convolution's weights.

1. Where the weights are fewer than the activations, that replaces a pass over the activations with
   a shorter one. ONNX Runtime then also leaves the convolution out of its blocked layout, which
   would take one more pass on each side.
2. Larger weights stay constant.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.nodes import attribute, only_user, operand, operator_name, shape_of
from ..graph.tidy import tidy
from ..sites.site_nodes import SITE, is_along_channels


def scale_weights(backward: ir.Graph) -> None:
    builder = Builder(backward, "scaled")
    for conv, scaling in find_scaled_inputs(backward).items():
        outputs, inputs, *kernel = shape_of(conv.inputs[1])
        if outputs * inputs < (inputs + outputs) * math.prod(shape_of(scaling.outputs[0])[2:]):
            scale = builder.reshape(operand(scaling, 1), [1, inputs, *kernel])
            conv.replace_input_with(0, scaling.inputs[0])
            conv.replace_input_with(1, builder.op("Mul", conv.inputs[1], scale))
    tidy(backward)


def find_scaled_inputs(graph: ir.Graph) -> dict[ir.Node, ir.Node]:
    """Pointwise convolutions, each with the Site that only scales its input, and only for it."""
    found = {}
    for site in graph:
        scales = operator_name(site) == SITE and not site.inputs[2:] and is_along_channels(site)
        conv = only_user(site.outputs[0], "Conv") if scales else None
        weights = operand(conv, 1).const_value if conv else None
        if conv and weights and {attribute(conv, "group", 1), *weights.shape[2:]} == {1}:
            found[conv] = site
    return found
