"""Store weights and saved activations in float16, and compute in it where that is safe.

What the loop reads and writes stays float32, and so does every sum.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import network

from ..graph.builder import Builder, shaped
from ..graph.describe import ROLES
from ..graph.nodes import constant_of, has_body, operator_name, shape_of
from ..graph.runtime import infer_shapes
from ..graph.tidy import tidy
from ..sites.site_nodes import AFFINE

HALF, FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT
LIMITS = np.finfo(np.float16)

# The backward pass is linear, so its input is scaled until the largest value is this, and its
# result is scaled back. That leaves a factor of 2,000 above it and of 500,000 below.
LARGEST_SEED = 32.0

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_SUMS = {"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL2"}
# Their results are of the size of their inputs. Any other operator runs in float32.
_SAFE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Where", "Clip", "Greater", "Less", "Equal"),
    *("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu", "Softmax"),
    *("BatchNormalization", "LayerNormalization", "MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Identity"),
    *("Concat", "Split", "Slice", "Gather", "Pad", "DepthToSpace"),
}


def halve(graphs: Mapping[str, ir.Graph]) -> None:
    """The forward graph comes first."""
    saved: dict[str | None, ir.DataType | None] = {}
    for name, graph in graphs.items():
        if any(map(has_body, graph)):
            raise EdgeTTAError("fp16 does not cover models with If or Loop. Leave out --precision.")
        tidy(graph)
        infer_shapes(graph)
        halver = _Halver(graph, name)
        for value in graph.inputs:
            if saved.get(value.name) == FULL and name != "forward":
                halver.exact.add(value)
            if dtype := saved.get(value.name):
                value.dtype = dtype
        for node in list(graph):
            halver.convert(node)
        for index, value in enumerate(graph.outputs):
            if value.dtype in (HALF, FULL):
                full = value.name in ROLES or value in halver.exact
                _set_output(graph, index, halver.cast(value, FULL if full else HALF))
        saved.update({value.name: value.dtype for value in graph.outputs})
    _scale_gradient(graphs["backward"])


class _Halver:
    def __init__(self, graph: ir.Graph, name: str) -> None:
        self.exact: set[ir.Value] = set()  # sums, and what is computed from sums alone
        self._builder = Builder(graph, f"{name}/half")
        self._casts: dict[ir.Value, ir.Value] = {}

    def convert(self, node: ir.Node) -> None:
        floats = {i: v for i, v in enumerate(node.inputs) if v and v.dtype in (HALF, FULL)}
        if node.domain == network.DOMAIN:  # these compute in float32, whatever they load
            if node.op_type == "total":
                return
            floats = {index: value for index, value in floats.items() if value.name != AFFINE}
        varying = [value for value in floats.values() if constant_of(value) is None]
        of_sums = bool(varying) and self.exact.issuperset(varying)
        exact = _is_sum(node) or (of_sums and node.op_type not in _PRODUCTS)
        half = bool(floats) and not exact and _is_safe(node)
        for index, value in floats.items():
            node.replace_input_with(index, self.cast(value, HALF if half else FULL))
        if exact:
            self.exact.update(node.outputs)
        elif half:
            activations = 1 if node.op_type == "LayerNormalization" else len(node.outputs)
            self.exact.update(node.outputs[activations:])  # its mean and deviation
            for value in node.outputs[:activations]:
                if value.dtype == FULL:
                    value.dtype = HALF

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        if value not in self._casts:
            if (constant := constant_of(value)) is not None:
                other = self._builder.constant(constant.astype(dtype.numpy()))
            else:
                other = self._builder.op("Cast", value, to=int(dtype))
            other.shape, other.dtype = value.shape, dtype
            self._casts[value] = other
        return self._casts[value]


def _is_sum(node: ir.Node) -> bool:
    if node.op_type == "MatMul":  # rows times columns, one by one
        shape = node.outputs[0].shape
        return shape is not None and tuple(shape)[-2:] == (1, 1)
    return node.op_type in _SUMS


def _is_safe(node: ir.Node) -> bool:
    if operator_name(node) not in _PRODUCTS | _SAFE and node.domain != network.DOMAIN:
        return False
    if node.op_type == "Div" and constant_of(node.inputs[1]) is None:
        return False
    if node.op_type == "Mul" and any(map(_is_sum, node.outputs[0].consumers())):
        return False  # a square overflows from 256 on
    constants = (constant_of(value) for value in node.inputs)
    return all(_fits(each) for each in constants if each is not None and each.dtype == np.float32)


def _fits(constant: np.ndarray) -> bool:
    largest = np.abs(constant).max(initial=0)
    return largest in (0, np.inf) or LIMITS.smallest_normal <= largest <= LIMITS.max


def _set_output(graph: ir.Graph, index: int, new: ir.Value) -> None:
    old = graph.outputs[index]
    old.name, new.name = new.name, old.name
    graph.outputs[index] = new


def _scale_gradient(graph: ir.Graph) -> None:
    b = Builder(graph, "gradient_scale")
    seeds = [v for v in graph.inputs if v.name in ROLES and str(v.name).endswith("_gradient")]
    uses = [tuple(seed.uses()) for seed in seeds]
    sizes = (b.op("ReduceMax", b.op("Abs", seed), keepdims=0) for seed in seeds)
    unit = b.op("Mul", b.op("Max", *sizes, 1e-30), 1 / LARGEST_SEED)
    for seed, users in zip(seeds, uses, strict=True):
        scaled = b.op("Div", seed, unit)
        for user, index in users:
            user.replace_input_with(index, scaled)
    result = graph.outputs[0]
    _set_output(graph, 0, shaped(b.op("Mul", result, unit), shape_of(result)))
