"""Stop saving what the backward and moments graphs no longer read, once they are lowered."""

from __future__ import annotations

import onnx_ir as ir


def drop_unread(forward: ir.Graph, *readers: ir.Graph) -> None:
    before = {value.name for graph in readers for value in graph.inputs}
    for graph in readers:
        graph.inputs[:] = [v for v in graph.inputs if v.uses() or str(v.name).endswith("_gradient")]
    unread = before - {value.name for graph in readers for value in graph.inputs}
    forward.outputs[:] = [value for value in forward.outputs if value.name not in unread]
