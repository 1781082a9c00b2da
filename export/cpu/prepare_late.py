"""In the backward graph, make each mask or slope just before it is used, so it is still in cache.

Otherwise it is made first, and the convolution whose result it multiplies pushes it out again.
Of a node's inputs, ONNX Runtime starts with the last in the file, so the gradients move to the end.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.nodes import descendants


def prepare_late(backward: ir.Graph) -> None:
    given = [value for value in backward.inputs if str(value.name).endswith("_gradient")]
    gradients = descendants(backward, given)
    backward.extend([node for node in backward if node.outputs[0] in gradients])
