"""In the backward graph, do in one pass over a tensor what took two or three.

BatchNormalization with neutral statistics multiplies and adds at once, for each channel.

1. A recomputed site that is then multiplied by a number and added to another, as in HardSwish's
   slope, takes both into its scale and shift.
2. Squeeze-and-excitation multiplies the gradient by a gate, and adds its pooled branch's share.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, constant_of, made_by, only_user, operand


def merge_steps(backward: ir.Graph) -> None:
    builder = Builder(backward, "merged")
    for product in list(backward):
        total = only_user(product.outputs[0], "Add") if product.op_type == "Mul" else None
        if total is None or total.inputs[0] is total.inputs[1]:
            continue
        x, factor = operand(product, 0), operand(product, 1)
        term = operand(total, int(total.inputs[0] is product.outputs[0]))
        merged = _into_site(builder, x, factor, term) or _gated(builder, x, factor, term)
        if merged:
            merged.shape, merged.type = total.outputs[0].shape, total.outputs[0].type
            total.outputs[0].replace_all_uses_with(merged)


def _into_site(b: Builder, x: ir.Value, factor: ir.Value, term: ir.Value) -> ir.Value | None:
    site = made_by(x, "BatchNormalization")
    if site is None or not all(_is_number(each) for each in (factor, term)):
        return None
    source, scale, shift, *statistics = site.inputs
    scale, shift = b.op("Mul", scale, factor), b.op("Add", b.op("Mul", shift, factor), term)
    return b.op("BatchNormalization", source, scale, shift, *statistics, **site.attributes)


def _gated(b: Builder, x: ir.Value, gate: ir.Value, term: ir.Value) -> ir.Value | None:
    spread = made_by(term, "Expand")
    if spread is None or x.shape is None or x.shape != term.shape or len(x.shape) != 4:
        return None
    channels, share = x.shape.numpy()[1], operand(spread, 0)
    if not gate.shape == share.shape == (1, channels, 1, 1):
        return None
    scale, shift = (b.reshape(each, [channels]) for each in (gate, share))
    neutral = np.zeros(channels, np.float32), np.ones(channels, np.float32)
    return b.op("BatchNormalization", x, scale, shift, *neutral, epsilon=0.0)


def _is_number(value: ir.Value) -> bool:
    constant = constant_of(value)
    return constant is not None and constant.ndim == 0
