"""Write a graph in opset 18. The CUDA provider leaves many operators of later ones to the CPU.

Later opsets mostly add types, so most nodes stay as they are. Gelu and Attention are spelled out.
A graph that uses anything else new keeps its opset, and loading names what falls to the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx.defs
import onnx.helper
import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, operand, shape_of
from ..graph.rewrite import rewrite_nodes
from ..read.onnx_file import OPSET

_NEW_MODES = {("Pad", "wrap"), ("Resize", "half_pixel_symmetric")}
_REDEFINED = ("GridSample", "DFT", "GroupNormalization")


def use_older_opset(graph: ir.Graph) -> None:
    """Shapes must be known."""
    if (opset := graph.opset_imports[""]) <= OPSET:
        return
    rewrite_nodes(graph, "gpu/opset", {"Gelu": _gelu, "Attention": _attention})
    standard = [node for node in graph if not node.domain]
    surplus = [_new_attributes(node, opset) for node in standard]
    if None not in surplus:
        for node, names in zip(standard, surplus, strict=True):
            for name in names or ():
                del node.attributes[name]
        for node in graph:
            node.version = None
        graph.opset_imports[""] = OPSET


def _new_attributes(node: ir.Node, opset: int) -> list[str] | None:
    """Those that opset 18 lacks, all at their defaults. None if it can't say what the node does."""
    modes = {(node.op_type, a.value) for a in node.attributes.values() if isinstance(a.value, str)}
    if not onnx.defs.has(node.op_type, OPSET) or node.op_type in _REDEFINED or modes & _NEW_MODES:
        return None
    old, new = (onnx.defs.get_schema(node.op_type, version) for version in (OPSET, opset))
    names = [name for name in node.attributes if name not in old.attributes]
    for name in names:
        default = new.attributes[name].default_value
        usual = onnx.helper.get_attribute_value(default) if default.type else None
        if np.any(np.asarray(attribute(node, name)) != (1 if name == "dilations" else usual)):
            return None
    return names


def _maths(b: Builder, like: ir.Value) -> Callable[..., ir.Value]:
    """Writes nodes whose results, and whose numbers, have the type of this value."""
    assert like.dtype is not None
    dtype = like.dtype.numpy()

    def op(op_type: str, *operands: ir.Value | float, **attributes: object) -> ir.Value:
        values = (np.array(each, dtype) if isinstance(each, float) else each for each in operands)
        return shaped(b.op(op_type, *values, **attributes), shape_of(like), like.dtype)

    return op


def _gelu(b: Builder, node: ir.Node) -> list[ir.Value]:
    if (x := operand(node, 0)).shape is None:
        return []
    op = _maths(b, x)
    if attribute(node, "approximate", "none") == "tanh":
        cubic = op("Mul", op("Pow", x, 3.0), 0.044715)
        curve = op("Tanh", op("Mul", op("Add", x, cubic), math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("Div", x, math.sqrt(2)))
    return [op("Mul", op("Mul", x, op("Add", curve, 1.0)), 0.5)]


def _attention(b: Builder, node: ir.Node) -> list[ir.Value]:
    """In the form that has a gradient rule."""
    queries, keys, values = (operand(node, index) for index in range(3))
    mask, shape = node.inputs[3] if node.inputs[3:] else None, queries.shape and shape_of(queries)
    extras = any(node.inputs[4:]) or any(value.uses() for value in node.outputs[1:])
    if not shape or len(shape) != 4 or shape[1] != shape_of(keys)[1] or extras:
        return []
    if attribute(node, "is_causal") or attribute(node, "softcap"):
        return []
    batch, heads, length, width = shape_of(keys)
    flipped = b.op("Transpose", keys, perm=[0, 1, 3, 2])
    shaped(flipped, (batch, heads, width, length), keys.dtype)
    scaled = _maths(b, queries)("Mul", queries, float(attribute(node, "scale", width**-0.5)))
    scores = shaped(b.op("MatMul", scaled, flipped), (*shape[:3], length), queries.dtype)
    op = _maths(b, scores)
    if mask is not None and mask.dtype == ir.DataType.BOOL:
        scores = op("Where", mask, scores, -math.inf)
    elif mask is not None:
        scores = op("Add", scores, mask)
    return [b.op("MatMul", op("Softmax", scores, axis=-1), values)]
