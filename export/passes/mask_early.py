"""In the backward graph, take a ReLU's mask from its input, where only the mask is wanted.

The ReLU is there because the memory plan recomputes its output. It stays if others read that.
"""

from __future__ import annotations

import onnx_ir as ir

from ..builder import attribute, only_user


def mask_early(backward: ir.Graph) -> None:
    for node in backward:
        mask = only_user(node.outputs[0], "HardSigmoid") if node.op_type == "Relu" else None
        if mask and attribute(mask, "beta") == 0 and attribute(mask, "alpha") > 0:
            mask.replace_input_with(0, node.inputs[0])
