"""Where a number meets one value to a channel, repeat the number for each.

ONNX Runtime broadcasts along the last axis. If that has a length of 1, each value gets a call of
its own, and a squeeze-and-excitation gate takes longer than the activations that it scales.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.nodes import constant_of, shape_of
from ..graph.tidy import tidy

BROADCASTING = "Add", "Sub", "Mul", "Div", "Greater", "Less"


def repeat_numbers(graph: ir.Graph) -> None:
    builder = Builder(graph, f"repeated/{graph.name}")
    for node in graph:
        result = node.outputs[0]
        if node.op_type in BROADCASTING and result.shape is not None and result.shape[2:] == (1, 1):
            for index, number in enumerate(map(constant_of, node.inputs)):
                if number is not None and number.size == 1:
                    repeated = np.broadcast_to(number, shape_of(result))
                    node.replace_input_with(index, builder.constant(repeated))
    tidy(graph)
