"""In the backward graph, do in one pass over a tensor what took two or three.

A Site node multiplies and adds at once, for each channel.

1. A recomputed site that is then multiplied by a number and added to another, as in HardSwish's
   slope, takes both into its scale and shift.
2. Squeeze-and-excitation multiplies the gradient by a gate, and adds its pooled branch's share.
"""

from __future__ import annotations

import itertools

import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import made_by, only_user, operand, operands_of, shape_of
from ..graph.rewrite import rewrite_nodes
from ..sites.site_nodes import SITE


def merge_steps(backward: ir.Graph) -> None:
    rewrite_nodes(backward, "merged", {"Add": _merged})


def _merged(b: Builder, total: ir.Node) -> list[ir.Value]:
    for value, term in itertools.permutations(operands_of(total)):
        if (product := made_by(value, "Mul")) and only_user(value, "Add") and term is not value:
            x, factor = operands_of(product)
            if merged := _into_site(b, x, factor, term) or _gated(b, x, factor, term):
                return [merged]
    return []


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
    return b.op(SITE, x, scale, shift, shape=[1, channels, 1, 1])
