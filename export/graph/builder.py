"""Writing ONNX nodes, and putting new values in the place of old ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx_ir as ir

from .nodes import operator_name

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
        tensor = ir.Tensor(np.array(array, order="C"), name=(name := next(self._names)))
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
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
        if domain:
            self.graph.opset_imports.setdefault(domain, 1)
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

    def repeat(self, node: ir.Node, operands: Sequence[Operand]) -> Sequence[ir.Value]:
        """Another graph's node, on operands of this one."""
        name, count = operator_name(node), len(node.outputs)
        results = self.node(name, *operands, outputs=count, **node.attributes)
        for old, new in zip(node.outputs, results, strict=True):
            new.shape, new.type = old.shape, deepcopy(old.type)
        return results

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


def copy_of(graph: ir.Graph) -> ir.Graph:
    """One that passes can change by itself. The weights are shared."""
    copy = graph.clone()
    for value in (*copy.inputs, *copy.initializers.values(), *(v for n in copy for v in n.outputs)):
        value.type = deepcopy(value.type)  # a clone shares these, and setting a dtype changes one
    return copy


def shaped(value: ir.Value, shape: Sequence[int], dtype: ir.DataType | None = None) -> ir.Value:
    value.shape, value.dtype = ir.Shape(shape), dtype or ir.DataType.FLOAT
    return value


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
