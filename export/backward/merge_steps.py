"""In the backward graph, do in one pass over a tensor what took two or three.

A Site node multiplies and adds at once, for each channel.

1. A recomputed site that is then multiplied by a number and added to another, as in HardSwish's
   slope, takes both into its scale and shift.
2. Squeeze-and-excitation multiplies the gradient by a gate, and adds its pooled branch's share.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import made_by, only_user, operand, operands_of, shape_of
from ..graph.tidy import tidy
from ..sites.site_nodes import SITE


def merge_steps(backward: ir.Graph) -> None:
    b = Builder(backward, "merged")
    for product in list(backward):
        total = only_user(product.outputs[0], "Add") if product.op_type == "Mul" else None
        if total and total.inputs[0] is not total.inputs[1]:
            x, factor = operands_of(product)
            term = operand(total, int(total.inputs[0] is product.outputs[0]))
            if merged := _into_site(b, x, factor, term) or _gated(b, x, factor, term):
                total.outputs[0].replace_all_uses_with(merged)
    tidy(backward)  # which puts each just before its reader, so a slope is still made late


def _into_site(b: Builder, x: ir.Value, factor: ir.Value, term: ir.Value) -> ir.Value | None:
    site = made_by(x, SITE)
    if site is None or not all(each.const_value and each.shape == () for each in (factor, term)):
        return None
    source, scale, shift = site.inputs
    scale, shift = b.op("Mul", scale, factor), b.op("Add", b.op("Mul", shift, factor), term)
    return shaped(b.op(SITE, source, scale, shift, **site.attributes), shape_of(source))


def _gated(b: Builder, x: ir.Value, gate: ir.Value, term: ir.Value) -> ir.Value | None:
    spread = made_by(term, "Expand")
    if spread is None or x.shape is None or x.shape != term.shape or len(x.shape) != 4:
        return None
    channels, share = x.shape.numpy()[1], operand(spread, 0)
    if not gate.shape == share.shape == (1, channels, 1, 1):
        return None
    scale, shift = (b.reshape(each, [channels]) for each in (gate, share))
    return shaped(b.op(SITE, x, scale, shift, shape=[1, channels, 1, 1]), shape_of(x))
