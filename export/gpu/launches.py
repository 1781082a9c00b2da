"""Spell out each program as a `Launch` node, which kernels/native/launch.c defines."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.kernels.network import DOMAIN, Variant

from ..graph.builder import Builder, shaped, succeed
from ..graph.nodes import operands_of, shape_of
from .programs import call_of
from .rules import DONE

_POINTERS = {"FLOAT": "*fp32", "FLOAT16": "*fp16", "UINT8": "*u8", "INT32": "*i32"}


def spell_launches(graph: ir.Graph, sums: str) -> None:
    """`sums` names the graph's input that the sites write into."""
    b = Builder(graph, f"gpu/launches/{graph.name}")
    (shared,) = (value for value in graph.inputs if value.name == sums)
    for node in [node for node in graph if node.domain == DOMAIN]:
        _spell(b, node, shared)
    graph.sort()


def programs_of(graph: ir.Graph) -> tuple[str, ...]:
    keys = (node.attributes["program"].value for node in graph if node.domain == DOMAIN)
    return tuple(sorted(set(keys)))


def _spell(b: Builder, node: ir.Node, sums: ir.Value) -> None:
    call = call_of(node)
    inputs = dict(zip(call.inputs, operands_of(node), strict=True))
    results = zip(call.outputs, node.outputs, strict=True)
    outputs = {name: value for name, value in results if value.uses() or value.is_graph_output()}
    shared = {} if call.site is None else {"sums": sums}
    places = [*inputs, *shared, *outputs]
    tensors = {k: v for k, v in (inputs | outputs | shared).items() if not k.startswith(DONE)}

    numbers = {k: np.array(v, "f4" if type(v) is float else "i4") for k, v in call.numbers.items()}
    types = {name: _POINTERS[str(value.dtype)] for name, value in tensors.items()}
    types |= {name: "fp32" if each.dtype.kind == "f" else "i32" for name, each in numbers.items()}
    launched = b.node(
        f"{DOMAIN}.Launch",
        *(inputs | shared).values(),
        outputs=len(outputs),
        program=Variant(node.op_type, types, dict(call.constants)).key,
        grid=call.grid,
        tensors=[*map(places.index, tensors), *[-1] * len(numbers)],
        numbers=[*[0] * len(tensors), *(int(each.view("u4")) for each in numbers.values())],
        shapes=[n for value in outputs.values() for n in (len(shape_of(value)), *shape_of(value))],
    )
    for old, new in zip(outputs.values(), launched, strict=True):
        succeed(old, shaped(new, shape_of(old), old.dtype))
    b.graph.remove(node, safe=True)
