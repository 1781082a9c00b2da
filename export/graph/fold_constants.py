"""Learn every value's shape, and replace what doesn't depend on the image by its value.

One run in ONNX Runtime gives both, for any operator that it can run. This removes the shape
arithmetic that exporters leave behind, and it fuses nothing, so norm layers stay as they are.
Quantised weights stay quantised: their DequantizeLinear is kept, and its output is marked constant.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from . import runtime
from .builder import replace
from .nodes import descendants, made_by, operand
from .tidy import tidy


def fold_constants(graph: ir.Graph, image: np.ndarray) -> dict[ir.Value, np.ndarray]:
    """Returns what the run gave for each value."""
    for node in list(graph):
        if node.op_type == "Identity" and not node.outputs[0].is_graph_output():
            replace(node.outputs[0], operand(node, 0))
    tidy(graph)
    varying = descendants(graph, graph.inputs)
    outputs = list(graph.outputs)
    values = [value for node in graph for value in node.outputs if value.uses() or value in outputs]
    graph.outputs[:] = values
    results = zip(values, runtime.run(graph, image), strict=True)
    graph.outputs[:] = outputs

    arrays = {value: result for value, result in results if isinstance(result, np.ndarray)}
    for value, result in arrays.items():
        value.shape, value.dtype = ir.Shape(result.shape), ir.DataType.from_numpy(result.dtype)
        if value in varying or value in outputs:
            continue
        if made_by(value, "DequantizeLinear"):
            value.const_value = ir.Tensor(result)
        else:
            name, value.name = value.name, f"edge_tta/folded/{value.name}"
            constant = ir.val(name, const_value=ir.Tensor(result, name=name))
            graph.register_initializer(constant)
            value.replace_all_uses_with(constant)
    tidy(graph)
    return arrays
