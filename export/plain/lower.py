"""The plain graphs, which any device runs, and which CUDA's stock set is made from."""

from __future__ import annotations

import onnx_ir as ir

from ..backward.drop_unread import drop_unread
from .scale_weights import scale_weights
from .spell_out import spell_out, split_sites
from .sum_promptly import sum_promptly


def lower_to_plain(forward: ir.Graph, backward: ir.Graph, moments: ir.Graph) -> None:
    for graph in (forward, backward, moments):
        split_sites(graph)
        if graph is backward:
            scale_weights(graph)
        spell_out(graph)
    sum_promptly(backward)
    drop_unread(forward, backward, moments)
