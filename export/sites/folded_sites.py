"""Give a scale and shift back to each convolution whose BatchNorm was folded into it.

A file doesn't say which those are. A convolution gets a site unless:

1. Its output reaches a norm layer before it reaches another linear layer.
2. It gives one value a channel, as in squeeze-and-excitation: a frame has no statistics there.
3. It is the classifier, whose statistics would force every class to be as frequent as any other.
   The last convolutions of any other head count as that, even where a mean over bins follows.
4. It has no bias although the model has norm layers, as folding always leaves a bias.
5. The model's norm layers are no BatchNorm, and cover most of its convolutions, as in ConvNeXt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ..graph.nodes import made_by, only_user, optional_constant, shape_of, split_operands
from .find_sites import FoundSite

EPSILON = 1e-5
_CONVOLUTIONS = ("Conv", "ConvInteger")
LINEAR = (*_CONVOLUTIONS, "Gemm", "MatMul", "MatMulInteger", "Einsum")


def identity_at(statistics: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift that undo these statistics exactly, in the device's float32."""
    mean, variance = statistics.astype(np.float32)
    return np.sqrt(variance + np.float32(epsilon)), mean


def add_folded_sites(graph: ir.Graph, norms: Sequence[FoundSite]) -> list[FoundSite]:
    """The norm layers' sites and the new ones, in running order."""
    convs = [
        node
        for node in graph
        if node.op_type in _CONVOLUTIONS and math.prod(shape_of(node.outputs[0])[2:]) > 1
    ]
    in_norms = {site.output.producer() for site in norms}
    bare = [node for node in convs if not _reaches(node, in_norms.__contains__)]
    inner = [node for node in bare if _reaches(node, _is_layer)]
    if not norms:
        chosen = inner or bare
    elif any(site.kind == "batch" for site in norms) or 2 * len(inner) > len(convs):
        chosen = [node for node in inner if _has_bias(node)]
    else:
        chosen = []
    position = {value: index for index, node in enumerate(graph) for value in node.outputs}
    sites = [*norms, *filter(None, map(_site, chosen))]
    if len(sites) == len(norms):
        return sites
    return sorted(sites, key=lambda site: position[site.output])


def _is_layer(node: ir.Node) -> bool:
    """YOLOv8 turns each side's distribution into a distance with a convolution, which is none."""
    if node.op_type != "Conv" or shape_of(node.outputs[0])[1] > 1:
        return node.op_type in LINEAR
    value = node.inputs[0]
    while moved := made_by(value, "Transpose", "Reshape", "QuantizeLinear", "DequantizeLinear"):
        value = moved.inputs[0]
    return made_by(value, "Softmax") is None


def _has_bias(node: ir.Node) -> bool:
    """PyTorch's dynamo exporter writes zeros for a bias that isn't there."""
    bias = optional_constant(node, 2)
    return node.op_type == "ConvInteger" or (bias is not None and bool(bias.any()))


def _reaches(start: ir.Node, is_goal: Callable[[ir.Node], bool]) -> bool:
    pending, seen = [start], set()
    while pending:
        for user in pending.pop().successors():
            if is_goal(user):
                return True
            if user.op_type not in LINEAR and user not in seen:
                seen.add(user)
                pending.append(user)
    return False


def _site(node: ir.Node) -> FoundSite | None:
    result = node.outputs[0]
    for op_type in ("Cast", "Mul") if node.op_type == "ConvInteger" else ():  # back to real values
        if (user := only_user(result, op_type)) is None:
            return None
        result = user.outputs[0]
    if node.op_type == "ConvInteger" and (bias := only_user(result, "Add")):
        result = bias.outputs[0] if split_operands(bias)[1] is not None else result
    _, channels, *area = shape_of(result)
    statistics = np.repeat(np.array([[0], [1]], np.float32), channels, axis=1)
    scale, shift = (v.reshape(-1, *[1] * len(area)) for v in identity_at(statistics, EPSILON))
    name = str(node.name or node.outputs[0].name)
    return FoundSite(name, "folded", result, result, scale, shift, statistics, EPSILON)
