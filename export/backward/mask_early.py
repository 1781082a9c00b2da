"""In the backward graph, take a ReLU's mask from its input, where only the mask is wanted.

The ReLU is there because the memory plan recomputes its output. It stays if others read that.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.nodes import is_all, only_user
from ..graph.tidy import tidy


def mask_early(backward: ir.Graph) -> None:
    for node in backward:
        mask = only_user(node.outputs[0], "Greater") if node.op_type == "Relu" else None
        if mask and is_all(mask.inputs[1], 0):
            mask.replace_input_with(0, node.inputs[0])
    tidy(backward)
