"""Keep the one output that holds the class scores, or those that another task needs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.tidy import tidy

OTHER_TASKS = "Pass --task detect for a detector, or --task raw for any other model"


def choose_output(graph: ir.Graph, name: str | None) -> None:
    if any(node.op_type in ("NonMaxSuppression", "RoiAlign") for node in graph):
        raise EdgeTTAError("The model is a detector. Export it with --task detect or --task raw.")
    chosen = [value for value in graph.outputs if name in (None, value.name)]
    if len(chosen) != 1:
        problem = f"{len(chosen)} outputs" if name is None else f"no output {name}"
        raise EdgeTTAError(
            f"The model has {problem}. Name the one with the class scores in --output: "
            f"{_listed(graph)}. {OTHER_TASKS}."
        )
    _keep(graph, chosen)


def choose_outputs(graph: ir.Graph, name: str | None, usual: Sequence[str]) -> None:
    """The one that is named, or else the `usual` ones if it has those, or else all."""
    outputs = {value.name: value for value in graph.outputs}
    if name is not None and name not in outputs:
        raise EdgeTTAError(
            f"The model has no output {name}. Leave out --output, or name one of {_listed(graph)}."
        )
    names = [name] if name else usual if usual and outputs.keys() >= {*usual} else outputs
    _keep(graph, [outputs[each] for each in names])


def _listed(graph: ir.Graph) -> str:
    return ", ".join(f"{value.name} {value.shape or ''}".strip() for value in graph.outputs)


def _keep(graph: ir.Graph, chosen: Sequence[ir.Value]) -> None:
    graph.outputs[:] = chosen
    tidy(graph)
    graph.inputs[:] = [value for value in graph.inputs if value.uses()] or list(graph.inputs)
