"""The gradient of a site, as one node.

A target may take the activation after a site into its gradient. So where there is one, the node
has its `activation`, `p` and `q`, and the gradient of its result as a fourth input. If a residual
is added in between, that result is the fifth. Any other target reads the first three alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from edge_tta.kernels.network import Activation

from ...graph.builder import shaped
from ...graph.nodes import attributes_of, shape_of
from ...sites.activations import activation_of
from ...sites.site_nodes import SITE_GRADIENT, added_residual
from .context import Backward, Request


def site(b: Backward, r: Request) -> Sequence[ir.Value]:
    inputs: list[ir.Value | None] = [r.input(0), r.input(1), r.dy]
    settings, (residual, total) = attributes_of(r.node), added_residual(r.node.outputs[0])
    found, alone = activation_of(total) or (None, False)
    # Past a residual, the slope must show in the result, since the sum is not saved.
    if found and alone and (residual is None or found.kind == Activation.CLIP):
        settings |= {"activation": int(found.kind), "p": found.p, "q": found.q}
        inputs += [b.gradient(found.result), residual and b.forward(found.result)]
    results = b.node(SITE_GRADIENT, *inputs, outputs=3, **settings)
    return [shaped(new, shape_of(old)) for new, old in zip(results, r.node.inputs, strict=True)]
