"""Make a detector's or a raw model's outputs one flat vector, which is what the engine runs.

Its parts are the last float32 values that a gradient can start from. Whatever follows them in the
source becomes the tail: a graph from those parts to the source's own outputs.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Tensor

from ..graph import runtime
from ..graph.builder import Builder, empty_graph, shaped
from ..graph.nodes import descendants, shape_of
from ..graph.pieces import append, split_off
from ..graph.tidy import tidy
from .cut_selection import Selection
from .expose_head import Head

FLOAT = ir.DataType.FLOAT


def join_outputs(
    graph: ir.Graph,
    image: np.ndarray,
    selection: Selection,
    no_gradient: Container[ir.Value],
    keep_types: bool,
) -> Head:
    """Without `keep_types`, floats of another width need no tail."""
    varying, ends = descendants(graph, graph.inputs), list(graph.outputs)

    def is_part(value: ir.Value) -> bool:
        is_float = value in varying and value.dtype == FLOAT
        return is_float and value not in no_gradient and 0 not in shape_of(value)

    rest = split_off(graph, is_part)
    if not graph.outputs:
        raise EdgeTTAError("No output of the model depends on the image. Check how it was saved.")
    retyped = keep_types and any(value.dtype != FLOAT for value in selection.graph.inputs)
    names = [str(value.name) for value in selection.graph.outputs]
    has_tail = selection.selects or retyped or list(graph.outputs) != ends
    part_names = [f"edge_tta/part/{n}" for n in range(len(graph.outputs))] if has_tail else names
    parts = tuple(
        Tensor(name, "part", "float32", shape_of(value))
        for name, value in zip(part_names, graph.outputs, strict=True)
    )

    b = Builder(graph, "joined")
    floats = [shaped(_as(b, value, FLOAT), shape_of(value)) for value in graph.outputs]
    joined, size = floats[0], [sum(part.size for part in parts)]
    if floats[1:]:
        flat = (b.reshape(value, [part.size]) for value, part in zip(floats, parts, strict=True))
        joined = shaped(b.op("Concat", *flat, axis=0), size)
    graph.outputs.clear()
    b.output(joined, "edge_tta/logits", size)
    tidy(graph)
    if not has_tail:
        return Head(None, None, parts=parts)
    tail = _tail(parts, (rest, selection.graph), names)
    return Head(None, None, parts=parts, tail=tail, at_cut=runtime.run(graph, image)[0])


def _tail(parts: Sequence[Tensor], steps: Sequence[ir.Graph], names: Sequence[str]) -> ir.Graph:
    b = Builder(empty_graph("tail", steps[0]), "tail")
    values = [b.input(part.name, part.shape) for part in parts]
    for number, step in enumerate(steps):
        fed = [_as(b, value, taken.dtype) for value, taken in zip(values, step.inputs, strict=True)]
        values = append(b.graph, step, fed, f"tail/{number}")
    for value, name in zip(values, names, strict=True):
        value.name = name
    b.graph.outputs.extend(values)
    tidy(b.graph)
    return b.graph


def _as(b: Builder, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
    return value if value.dtype == dtype else b.op("Cast", value, to=dtype)
