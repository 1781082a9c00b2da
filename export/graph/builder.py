"""Writing ONNX nodes, and reading the constants and shapes of existing ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

Operand = ir.Value | np.ndarray | float | Sequence[int] | None
"""A float stands for a float32 scalar, and a sequence for an int64 vector."""


class Builder:
    """Appends nodes to a graph. Passes sort the graph once they are done."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        self.graph = graph
        taken = {*graph.initializers, *(value.name for node in graph for value in node.outputs)}
        names = (f"edge_tta/{prefix}/{number}" for number in itertools.count())
        self._names = (name for name in names if name not in taken)

    def constant(self, array: np.ndarray) -> ir.Value:
        name = next(self._names)
        value = ir.val(name, const_value=ir.Tensor(np.array(array, order="C"), name=name))
        self.graph.register_initializer(value)
        return value

    def input(self, name: str, shape: Sequence[int], dtype: ir.DataType | None = None) -> ir.Value:
        value = ir.val(name, dtype or ir.DataType.FLOAT, ir.Shape(shape))
        self.graph.inputs.append(value)
        return value

    def output(self, value: ir.Value, name: str, shape: Sequence[int]) -> None:
        output = self.reshape(value, shape)
        output.name = name
        self.graph.outputs.append(output)

    def node(
        self, op_type: str, *operands: Operand, outputs: int, **attributes: Any
    ) -> Sequence[ir.Value]:
        """An `op_type` outside ONNX's own domain is written as `operator_name` gives it."""
        domain, _, op_type = op_type.rpartition(".")
        inputs = [self._value(operand) for operand in operands]
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        self.graph.append(
            ir.node(
                op_type, inputs, attributes, domain=domain, outputs=results, name=results[0].name
            )
        )
        return results

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, *operands, outputs=1, **attributes)[0]

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return shaped(self.op("Reshape", value, list(shape)), shape)

    def _value(self, operand: Operand) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        return self.constant(
            np.array(operand, np.float32 if isinstance(operand, float) else np.int64)
        )


def empty_graph(name: str, like: ir.Graph) -> ir.Graph:
    return ir.Graph([], [], nodes=[], name=name, opset_imports={"": like.opset_imports[""]})


def shaped(value: ir.Value, shape: Sequence[int], dtype: ir.DataType | None = None) -> ir.Value:
    value.shape, value.dtype = ir.Shape(shape), dtype or ir.DataType.FLOAT
    return value


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None
    return value.shape.numpy()


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    if value is None or value.const_value is None:
        return None
    return value.const_value.numpy()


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


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The value's producer, if that is one of `op_types`."""
    node = value.producer() if value else None
    return node if node is not None and operator_name(node) in op_types else None


def only_user(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads the value, if there is just one and it is one of `op_types`."""
    users = value.consumers()
    alone = len(users) == 1 and not value.is_graph_output()
    return users[0] if alone and operator_name(users[0]) in op_types else None


def replace(old: ir.Value, new: ir.Value) -> None:
    """Give `new` the place of `old`, except in the nodes that `new` is computed by."""
    needed, pending = set(), [new]
    while pending:
        value = pending.pop()
        if value is not old and (node := value.producer()) and node not in needed:
            needed.add(node)
            pending.extend(filter(None, node.inputs))
    for user, index in tuple(old.uses()):
        if user not in needed:
            user.replace_input_with(index, new)
    if old.is_graph_output():
        assert old.graph is not None
        old.graph.outputs[:] = [new if value is old else value for value in old.graph.outputs]


def succeed(old: ir.Value, new: ir.Value) -> None:
    """Give `new`, which must not depend on `old`, all of its uses, and its name as an output."""
    if old.is_graph_output():
        assert old.graph is not None
        old.graph.outputs[:] = [new if value is old else value for value in old.graph.outputs]
        old.name, new.name = new.name, old.name
    old.replace_all_uses_with(new)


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
