"""The model as it would be deployed without adaptation: what budgets and profiles compare with.

Its affine is a constant, which ONNX Runtime folds into the convolutions, and it saves nothing.
It reads the forward graph's weights file, so it adds little to a bundle.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.formats.manifest import Graph, Site
from edge_tta.kernels import HOST, Channels, Norms, NumpyKernels

from .graph.builder import Builder
from .graph.tidy import tidy

FILE = "frozen.onnx"


def source_affine(sites: Sequence[Site], arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    sizes = [site.channels for site in sites]
    is_scale = np.repeat(np.tile([True, False], len(sites)), np.repeat(sizes, 2))
    scale_at, shift_at = (HOST.of(np.flatnonzero(m), np.int32) for m in (is_scale, ~is_scale))
    epsilon = HOST.of(np.repeat([site.epsilon or 0.0 for site in sites], sizes))
    theta, statistics = HOST.of(arrays["theta0"]), HOST.of(arrays["statistics"])
    norms = Norms(Channels(scale_at, shift_at, epsilon), statistics, statistics)
    affine = HOST.zeros(theta.size)
    NumpyKernels().fold(theta, norms, affine)
    return affine.read()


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
