"""Compute in float32 where the source used float16 or float64. The input keeps its type.

Gradients and variances underflow in float16, and ONNX Runtime's CPU kernels widen it in any case.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, replace

_OTHER_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)


def widen_floats(graph: ir.Graph) -> bool:
    """Returns whether the source had weights of lower precision."""
    halved = False
    for value in graph.initializers.values():
        if value.const_value is not None and value.const_value.dtype in _OTHER_FLOATS:
            halved |= value.const_value.dtype != ir.DataType.DOUBLE
            value.const_value, value.dtype = _as_float32(value.const_value), ir.DataType.FLOAT
    for node in graph:
        for name, attr in list(node.attributes.items()):
            if name == "to" and attr.value in _OTHER_FLOATS:
                halved |= attr.value != ir.DataType.DOUBLE
                node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)
            elif attr.type == ir.AttributeType.TENSOR and attr.value.dtype in _OTHER_FLOATS:
                node.attributes[name] = ir.AttrTensor(name, _as_float32(attr.value))
        for value in node.outputs:
            if value.dtype in _OTHER_FLOATS:
                value.dtype = ir.DataType.FLOAT
    image = graph.inputs[0]
    if image.dtype in _OTHER_FLOATS:
        replace(image, Builder(graph, "widen").op("Cast", image, to=ir.DataType.FLOAT))
        graph.sort()
    return halved


def _as_float32(tensor: ir.TensorProtocol) -> ir.Tensor:
    limit = np.finfo(np.float32).max
    values = np.clip(tensor.numpy().astype(np.float64), -limit, limit)
    return ir.Tensor(np.asarray(values, np.float32), name=tensor.name)
