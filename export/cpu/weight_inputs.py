"""Turns a saved graph's weights into inputs, which the runtime arranges and graphs can share."""

from __future__ import annotations

import json
from typing import Any

import onnx_ir as ir

from edge_tta.runtime.cpu_graphs import Stored

from ..graph.builder import Builder
from ..graph.nodes import shape_of


class WeightInputs:
    def __init__(self, graph: ir.Graph) -> None:
        self._builder = Builder(graph, f"weights/{graph.name}")
        self._inputs: dict[Stored, ir.Value] = {}

    def fed(self, weights: ir.Value, **arrangement: Any) -> ir.Value:
        """The weights may be another graph's. Those too small for a weights file stay constants."""
        tensor = weights.const_value
        stored = Stored("", 0, shape_of(weights))._replace(**arrangement)
        assert tensor is not None
        if not isinstance(tensor, ir.ExternalTensor):
            return self._builder.constant(stored.arrange(tensor.numpy()).reshape(stored.padded))
        stored = stored._replace(file=str(tensor.location), offset=tensor.offset or 0)
        if stored not in self._inputs:
            name = "/".join(str(field).replace(" ", "") for field in stored)
            self._inputs[stored] = self._builder.input(name, stored.padded)
        return self._inputs[stored]

    def names(self) -> set[str]:
        return {str(value.name) for value in self._inputs.values()}

    def listing(self) -> str:
        return json.dumps({value.name: stored for stored, value in self._inputs.items()})
