"""A baked file's outputs: probabilities, or for a detector or a raw model the source's own."""

from __future__ import annotations

import onnx_ir as ir

from edge_tta.formats.bundle import Bundle

from ..graph.builder import Builder
from ..graph.pieces import append
from ..graph.tidy import tidy

ACTIVATIONS = {"classify": "Softmax", "multilabel": "Sigmoid"}


def set_outputs(graph: ir.Graph, logits: ir.Value, bundle: Bundle) -> None:
    manifest, b = bundle.manifest, Builder(graph, "output")
    graph.outputs.clear()
    if activation := ACTIVATIONS.get(manifest.task):
        b.output(b.op(activation, logits), "probabilities", [1, manifest.classes])
        return tidy(graph)
    values, start = [], 0
    for part in manifest.outputs:
        piece = b.op("Slice", logits, [start], [start + part.size])
        values.append(b.reshape(piece if manifest.outputs[1:] else logits, part.shape))
        start += part.size
    if "tail" in manifest.graphs:
        tail = ir.external_data.load_to_model(ir.load(bundle.graph_path("tail"))).graph
        values = append(graph, tail, values, "tail")
    for value, tensor in zip(values, manifest.source_outputs, strict=True):
        value.name = tensor.name
        value.shape = ir.Shape([None if length < 0 else length for length in tensor.shape])
    graph.outputs.extend(values)
    tidy(graph)
