"""Cutting a graph in two, and putting one graph after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from .builder import Builder, copy_of, succeed
from .tidy import tidy


def every_input(node: ir.Node) -> Iterator[ir.Value]:
    """With those that the body of an If or a Loop reads."""
    yield from filter(None, node.inputs)
    for attr in node.attributes.values():
        if attr.type == ir.AttributeType.GRAPH:
            for inner in attr.value:
                yield from every_input(inner)


def split_off(graph: ir.Graph, stays: Callable[[ir.Value], bool]) -> ir.Graph:
    """End `graph` at the last values that stay, and return a graph from those to its outputs."""
    ends, seen, pending = [], set(), list(graph.outputs)[::-1]
    while pending:
        if (value := pending.pop()) in seen or value.graph is not graph or value.is_initializer():
            continue
        seen.add(value)
        if (node := value.producer()) is None or stays(value):
            ends.append(value)
        else:
            pending += [*every_input(node)][::-1]

    rest = copy_of(graph)
    twins = {value.name: value for value in (*rest.inputs, *(v for n in rest for v in n.outputs))}
    b, inputs = Builder(rest, "split_off"), []
    for number, value in enumerate(ends):
        inputs.append(ir.val(f"edge_tta/end/{number}", value.dtype, value.shape))
        succeed(twins[value.name], b.op("Identity", inputs[-1]))
    rest.inputs[:], graph.outputs[:] = inputs, ends
    tidy(rest)
    tidy(graph)
    return rest


def append(graph: ir.Graph, other: ir.Graph, fed: Sequence[ir.Value], name: str) -> list[ir.Value]:
    """Move the nodes of `other` in, with `fed` as its inputs. Returns its outputs."""
    nodes, constants, outputs = list(other), list(other.initializers.values()), list(other.outputs)
    other.outputs.clear()
    other.initializers.clear()
    for old, new in zip(other.inputs, fed, strict=True):
        old.replace_all_uses_with(new)
    other.remove(nodes)
    for number, value in enumerate([*constants, *(v for node in nodes for v in node.outputs)]):
        value.name = value.name and f"{name}/{number}"
    for number, node in enumerate(nodes):
        node.name = f"{name}/{node.op_type}_{number}"
    for value in constants:
        graph.register_initializer(value)
    graph.extend(nodes)
    for domain, version in other.opset_imports.items():
        graph.opset_imports.setdefault(domain, version)
    return outputs
