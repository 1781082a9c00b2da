"""Spell out fused operators, so that the other passes meet one form of each thing.

1. A QOperator, such as QLinearConv, becomes its float operator between DequantizeLinear and
   QuantizeLinear. ONNX Runtime fuses those again when it loads the bundle.
2. What ONNX Runtime's optimiser writes, such as FusedConv, becomes the operators it came from.
3. Swish becomes Sigmoid and Mul.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..graph.builder import Builder, replace
from ..graph.nodes import attribute, attributes_of, constant_of, operand, operator_name
from ..graph.tidy import tidy

Inputs = Sequence[ir.Value | None]


def unfuse(graph: ir.Graph) -> None:
    builder = Builder(graph, "unfused")
    for node in list(graph):
        spell_out = _SPELLINGS.get(operator_name(node))
        if spell_out and (result := spell_out(builder, node)):
            replace(node.outputs[0], result)
    tidy(graph)


def _real(b: Builder, integers: Inputs, axis: int = 1) -> ir.Value:
    """`integers` is a tensor, its scale and its zero point."""
    values, scale, zero = (*integers, None)[:3]
    if zero is not None and axis != 1:  # per channel, where a QOperator lets them share one
        zero = b.op("Expand", zero, b.op("Shape", scale))
    return b.op("DequantizeLinear", values, scale, zero, axis=axis)


def _linear(op_type: str, bias_at: int, output_at: int) -> Callable[[Builder, ir.Node], ir.Value]:
    def spell_out(b: Builder, node: ir.Node) -> ir.Value:
        inputs = [*node.inputs, None, None, None]
        output_axis = 0 if op_type == "Conv" or attribute(node, "transB") else -1
        operands = [_real(b, inputs[:3]), _real(b, inputs[3:6], output_axis)]
        if inputs[bias_at] is not None:
            scale = b.op("Mul", b.op("Mul", inputs[1], inputs[4]), attribute(node, "alpha", 1.0))
            operands.append(_real(b, [inputs[bias_at], scale], -1))
        result = b.op(op_type, *operands, **attributes_of(node))
        if inputs[output_at] is None:  # QGemm may give floats
            return result
        return b.op("QuantizeLinear", result, *inputs[output_at : output_at + 2])

    return spell_out


def _elementwise(b: Builder, node: ir.Node) -> ir.Value | None:
    """Each operand with its scale and zero point, and then the output's two."""
    if attribute(node, "channels_last"):
        return None
    count = (len(node.inputs) - 1) // 3
    operands = [_real(b, node.inputs[3 * index : 3 * index + 3]) for index in range(count)]
    settings = attributes_of(node, "channels_last", "opset")
    result = b.op(node.op_type.removeprefix("QLinear"), *operands, **settings)
    return b.op("QuantizeLinear", result, *node.inputs[3 * count :])


def _concat(b: Builder, node: ir.Node) -> ir.Value:
    operands = [_real(b, node.inputs[at : at + 3]) for at in range(2, len(node.inputs), 3)]
    return b.op(
        "QuantizeLinear", b.op("Concat", *operands, **attributes_of(node)), *node.inputs[:2]
    )


def _standard(b: Builder, node: ir.Node) -> ir.Value | None:
    zero = constant_of(node.inputs[2]) if node.inputs[2:] else None
    if zero is not None and zero.itemsize == 2:  # what ONNX's own lacked before opset 21
        return None
    return b.op(node.op_type, *node.inputs, **attributes_of(node))


def _with_activation(b: Builder, node: ir.Node) -> ir.Value:
    own = [name for name in node.attributes if name.startswith("activation")]
    result = b.op(node.op_type.removeprefix("Fused"), *node.inputs[:3], **attributes_of(node, *own))
    if any(node.inputs[3:]):
        result = b.op("Add", result, node.inputs[3])
    activation = attribute(node, "activation")
    stated = [attribute(node, name) for name in ("activation_alpha", "activation_beta")]
    values = attribute(node, "activation_params", [v for v in stated if v is not None])
    if activation == "Clip":
        return b.op(activation, result, *values)
    settings = dict(zip(("alpha", "beta"), values, strict=False))
    return b.op(activation, result, **settings) if activation else result


def _swish(b: Builder, node: ir.Node) -> ir.Value:
    x, alpha = operand(node, 0), attribute(node, "alpha", 1.702 if node.domain else 1.0)
    return b.op("Mul", x, b.op("Sigmoid", x if alpha == 1 else b.op("Mul", x, alpha)))


def _gelu(b: Builder, node: ir.Node) -> ir.Value:
    x = b.op("Add", *node.inputs) if any(node.inputs[1:]) else operand(node, 0)
    gate = b.op("Add", b.op("Erf", b.op("Div", x, math.sqrt(2))), 1.0)
    return b.op("Mul", b.op("Mul", x, gate), 0.5)


_ELEMENTWISE = "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"
_SPELLINGS: dict[str, Callable[[Builder, ir.Node], ir.Value | None]] = {
    "QLinearConv": _linear("Conv", bias_at=8, output_at=6),
    "QLinearMatMul": _linear("MatMul", bias_at=8, output_at=6),
    "com.microsoft.QGemm": _linear("Gemm", bias_at=6, output_at=7),
    **{f"com.microsoft.QLinear{name}": _elementwise for name in _ELEMENTWISE},
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QuantizeLinear": _standard,
    "com.microsoft.DequantizeLinear": _standard,
    "com.microsoft.FusedConv": _with_activation,
    "com.microsoft.FusedGemm": _with_activation,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.QuickGelu": _swish,
    "Swish": _swish,
}
