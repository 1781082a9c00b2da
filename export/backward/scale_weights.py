"""In the backward graph, apply a site's scale to a pointwise convolution's weights.

1. Where the weights are fewer than the activations, that replaces a pass over the activations with
   a shorter one. ONNX Runtime then also leaves the convolution out of its blocked layout, which
   would take one more pass on each side.
2. Larger weights stay constant.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, attribute, constant_of, made_by, only_user, operand, shape_of


def scale_weights(backward: ir.Graph) -> None:
    builder = Builder(backward, "scaled")
    for conv in list(backward):
        scaling = made_by(conv.inputs[0], "BatchNormalization") if conv.op_type == "Conv" else None
        weights = constant_of(conv.inputs[1]) if scaling else None
        if scaling is None or weights is None or not only_user(scaling.outputs[0], "Conv"):
            continue
        outputs, inputs, *kernel = weights.shape
        if math.prod(kernel) > 1 or attribute(conv, "group", 1) > 1 or not _only_scales(scaling):
            continue
        if weights.size < (inputs + outputs) * math.prod(shape_of(scaling.outputs[0])[2:]):
            scale = builder.reshape(operand(scaling, 1), [1, inputs, *kernel])
            conv.replace_input_with(0, scaling.inputs[0])
            conv.replace_input_with(1, builder.op("Mul", conv.inputs[1], scale))


def _only_scales(node: ir.Node) -> bool:
    return all(np.all(constant_of(value) == 0) for value in node.inputs[2:4])
