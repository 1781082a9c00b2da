"""The model as it would be deployed without adaptation: what budgets and profiles compare with.

Its affine is a constant, which ONNX Runtime folds into the convolutions, and it saves nothing.
It reads the forward graph's weights file, so it adds little to a bundle.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.formats.manifest import Graph

from ..graph.builder import Builder
from ..graph.tidy import tidy

FILE = "frozen.onnx"


def write_frozen(folder: Path, forward: Graph, values: np.ndarray) -> Graph:
    """`values` are the affine's."""
    model = ir.load(folder / forward.file)
    graph, tensors = model.graph, {t.role: t for t in forward.inputs + forward.outputs}
    image, affine, logits = (tensors[role] for role in ("image", "affine", "logits"))
    fed = next(value for value in graph.inputs if value.name == affine.name)
    fed.replace_all_uses_with(Builder(graph, "frozen").constant(values))
    graph.inputs.remove(fed)
    graph.outputs[:] = [value for value in graph.outputs if value.name == logits.name]
    tidy(graph)
    ir.save(model, folder / FILE)
    return Graph(FILE, forward.weights, (image,), (logits,))
