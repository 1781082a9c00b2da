"""Find the activations that the kernels know, however a file spells them.

Exporters write hard-swish, SiLU and GELU in a dozen ways. So a stretch of elementwise nodes with
one input is recognised by the numbers that it gives.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edge_tta.kernels.network import Activation

from ..graph.nodes import attribute, clip_bounds, constant_of, is_number, operator_name

MOST_NODES = 12
_FAR = np.geomspace(10, 1e18, 35)
_PROBES = np.concatenate([-_FAR, np.linspace(-10, 10, 401), _FAR])


class Found(NamedTuple):
    kind: Activation
    result: ir.Value
    p: float = 0.0
    q: float = 0.0


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.array([math.erf(value) for value in x])


_CURVES: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {
    Activation.HARD_SWISH: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    Activation.SIGMOID: _sigmoid,
    Activation.SILU: lambda x: x * _sigmoid(x),
    Activation.GELU: lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    Activation.GELU_TANH: lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}
_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Erf": _erf,
    "Tanh": np.tanh,
    "Sigmoid": _sigmoid,
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, low=None, high=None: np.clip(x, -np.inf if low is None else low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": _CURVES[Activation.HARD_SWISH],
}


def activation_of(x: ir.Value) -> tuple[Found, bool] | None:
    """The longest that starts at x, and whether nothing else reads x."""
    if x.dtype != ir.DataType.FLOAT or x.shape is None:
        return None
    curves = _follow(x)
    for result in reversed([*curves][1:]):
        steps = _steps(x, result)
        inner = (node.outputs[0] for node in steps if node.outputs[0] is not result)
        closed = all(_stays_in(value, steps) for value in inner)
        if closed and (found := _identify(result, curves[result], steps)):
            return found, _stays_in(x, steps)
    return None


def _follow(x: ir.Value) -> dict[ir.Value, np.ndarray]:
    """What the probes give for each value that elementwise nodes make from x and from numbers."""
    curves, pending = {x: _PROBES}, list(x.consumers())
    while pending and len(curves) <= MOST_NODES:
        node = pending.pop(0)
        result = node.outputs[0]
        if operator_name(node) not in _OPERATORS or result in curves or result.shape != x.shape:
            continue
        if all(value is None or value in curves or is_number(value) for value in node.inputs):
            operands = [curves[v] if v in curves else _number(v) for v in node.inputs]
            settings = {name: attribute(node, name) for name in node.attributes}
            with np.errstate(all="ignore"):
                curve = _OPERATORS[node.op_type](*operands, **settings)
            curves[result] = np.broadcast_to(curve, _PROBES.shape)
            pending += result.consumers()
    return curves


@functools.cache
def _expected(kind: Activation) -> np.ndarray:
    return _CURVES[kind](_PROBES)


def _identify(result: ir.Value, curve: np.ndarray, steps: set[ir.Node]) -> Found | None:
    node = next(iter(steps)) if len(steps) == 1 else None
    if node and node.op_type in ("Relu", "Clip") and (bounds := clip_bounds(node)):
        return Found(Activation.CLIP, result, *bounds) if bounds[0] <= bounds[1] else None
    if node and node.op_type == "HardSigmoid":
        line = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
        return Found(Activation.HARD_SIGMOID, result, *line)
    if np.allclose(curve, np.clip(_PROBES / 6 + 0.5, 0, 1), 1e-6, 1e-6):  # as relu6(x + 3) / 6
        return Found(Activation.HARD_SIGMOID, result, 1 / 6, 0.5)
    kinds = (kind for kind in _CURVES if np.allclose(curve, _expected(kind), 1e-6, 1e-6))
    return next((Found(kind, result) for kind in kinds), None)


def _steps(x: ir.Value, result: ir.Value | None) -> set[ir.Node]:
    if result is None or result is x or is_number(result) or not (node := result.producer()):
        return set()
    return {node}.union(*(_steps(x, value) for value in node.inputs))


def _stays_in(value: ir.Value, steps: set[ir.Node]) -> bool:
    return steps.issuperset(value.consumers()) and not value.is_graph_output()


def _number(value: ir.Value | None) -> float | None:
    constant = constant_of(value)
    return None if constant is None else float(constant.item())
