"""Reading nodes: their operands, constants, shapes and neighbours."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


def has_shape(value: ir.Value | None) -> bool:
    return value is not None and value.shape is not None and value.shape.is_static()


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None
    return value.shape.numpy()


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    if value is None or value.const_value is None:
        return None
    return value.const_value.numpy()


def is_number(value: ir.Value) -> bool:
    return value.const_value is not None and value.const_value.size == 1


def is_all(value: ir.Value | None, number: float) -> bool:
    constant = constant_of(value)
    return constant is not None and bool(np.all(constant == number))


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def operands_of(node: ir.Node) -> list[ir.Value]:
    return [operand(node, index) for index in range(len(node.inputs))]


def optional_constant(node: ir.Node, index: int) -> np.ndarray | None:
    return constant_of(node.inputs[index]) if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def attributes_of(node: ir.Node, *without: str) -> dict[str, Any]:
    return {name: attr.value for name, attr in node.attributes.items() if name not in without}


def split_operands(node: ir.Node) -> tuple[ir.Value | None, np.ndarray | None]:
    """The node's input that varies, if there is just one, and its first constant."""
    operands = [(value, constant_of(value)) for value in node.inputs if value is not None]
    varying = [value for value, constant in operands if constant is None]
    first = next((constant for _, constant in operands if constant is not None), None)
    return varying[0] if len(varying) == 1 else None, first


def clip_bounds(node: ir.Node) -> tuple[float, float] | None:
    """Those of a Relu or a Clip, unless they depend on the image."""
    bounds = [0.0 if node.op_type == "Relu" else -math.inf, math.inf]
    for index, value in enumerate(node.inputs[1:]):
        if (bound := constant_of(value)) is not None:
            bounds[index] = float(bound.item())
        elif value is not None:
            return None
    return bounds[0], bounds[1]


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def list_operators(names: Iterable[str]) -> str:
    return ", ".join(f"{name} (x{count})" for name, count in sorted(Counter(names).items()))


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The value's producer, if that is one of `op_types`."""
    node = value.producer() if value else None
    return node if node is not None and operator_name(node) in op_types else None


def only_user(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads the value, if there is just one and it is one of `op_types`."""
    users = value.consumers()
    alone = len(users) == 1 and not value.is_graph_output()
    return users[0] if alone and operator_name(users[0]) in op_types else None


def has_body(node: ir.Node) -> bool:
    """Whether it is an If, a Loop or the like."""
    return any(attr.type == ir.AttributeType.GRAPH for attr in node.attributes.values())


def data_inputs(node: ir.Node) -> Iterator[ir.Value]:
    """The values whose contents, and not just shape or type, reach the node's outputs."""
    if node.op_type in ("Shape", "Size"):
        return
    yield from filter(None, node.inputs[:1] if node.op_type == "CastLike" else node.inputs)
    for attr in node.attributes.values():
        if attr.type == ir.AttributeType.GRAPH:
            for inner in attr.value:
                yield from data_inputs(inner)


def descendants(graph: ir.Graph, sources: Sequence[ir.Value]) -> set[ir.Value]:
    """The sources, and every value that depends on their contents. The graph must be sorted."""
    found = set(sources)
    for node in graph:
        if not found.isdisjoint(data_inputs(node)):
            found.update(node.outputs)
    return found
