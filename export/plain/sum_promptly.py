"""Order a graph that ends in a Concat of sums, so that each is taken while its tensor is in cache.

ONNX Runtime works depth first, and of a node's inputs it starts with the one that is made last in
the file. So the nodes that feed the Concat go to the file's end, in theta's order. The last site
then comes first, as it does in a backward pass, and no gradient waits in memory to be summed.
"""

from __future__ import annotations

import onnx_ir as ir

from ..graph.sums import last_concat


def sum_promptly(backward: ir.Graph) -> None:
    joined = last_concat(backward)
    backward.extend([*joined.predecessors(), joined, *joined.successors()])
