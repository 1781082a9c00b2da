"""Keep the one output that holds the class scores."""

from __future__ import annotations

import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.tidy import tidy

NOT_A_CLASSIFIER = "edge-tta adapts classifiers, not detectors or segmenters"


def choose_output(graph: ir.Graph, name: str | None) -> None:
    if any(node.op_type in ("NonMaxSuppression", "RoiAlign") for node in graph):
        raise EdgeTTAError(
            f"The model is a detector, and {NOT_A_CLASSIFIER}. Export a model that gives one "
            "score for each class."
        )
    chosen = [value for value in graph.outputs if name in (None, value.name)]
    if len(chosen) != 1:
        listed = ", ".join(f"{value.name} {value.shape or ''}".strip() for value in graph.outputs)
        problem = f"{len(chosen)} outputs" if name is None else f"no output {name}"
        raise EdgeTTAError(
            f"The model has {problem}. Name the one with the class scores in --output: {listed}. "
            f"If none has them: {NOT_A_CLASSIFIER}."
        )
    graph.outputs[:] = chosen
    tidy(graph)
    graph.inputs[:] = [value for value in graph.inputs if value.uses()] or list(graph.inputs)
