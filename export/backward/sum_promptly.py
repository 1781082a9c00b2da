"""Order a graph that ends in a Concat of sums, so that each is taken while its tensor is in cache.

ONNX Runtime works depth first, and of a node's inputs it starts with the one that is made last in
the file. So the nodes that feed the Concat go to the file's end, in theta's order. The last site
then comes first, as it does in a backward pass, and no gradient waits in memory to be summed.

A Reshape that changes nothing is dropped on the way, since even that takes microseconds.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.builder import made_by, operand


def sum_promptly(backward: ir.Graph) -> None:
    reshaped = made_by(backward.outputs[0], "Reshape")
    joined = made_by(reshaped.inputs[0], "Concat") if reshaped else None
    assert reshaped and joined
    for index in range(len(joined.inputs)):
        value = operand(joined, index)
        if (node := made_by(value, "Reshape")) and operand(node, 0).shape == value.shape:
            joined.replace_input_with(index, value := operand(node, 0))
            backward.remove(node, safe=True)
        if feeder := value.producer():
            backward.append(feeder)
    backward.extend([joined, reshaped])
