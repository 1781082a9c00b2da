"""Copies of a bundle's forward graph over one image input, each with a constant affine."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer

from ..canonical.fix_input import fix_input
from ..canonical.tidy_quantisers import restore_symmetry
from ..canonical.unfuse import unfuse
from ..graph.builder import Builder, empty_graph, replace
from ..graph.fold_constants import fold_constants
from ..graph.pieces import append
from ..graph.tidy import tidy
from .merge_affines import merge_affines
from .pixels import Pixels

Mend = Callable[[Pixels], ir.Value]
"""Gives the grey levels that a branch sees in place of the picture's."""


class Branches:
    def __init__(self, bundle: Bundle, picture: np.ndarray) -> None:
        self._path, forward = bundle.graph_path("forward"), bundle.manifest.graphs["forward"]
        self._tensors = {tensor.role: tensor for tensor in forward.inputs + forward.outputs}
        image, source = self._tensors["image"], ir.load(self._path).graph
        self._preprocessing = bundle.manifest.preprocessing
        values = self._preprocessing.normalise(picture, image.layout, image.dtype)
        self.image = np.ascontiguousarray(values.reshape(image.shape))
        self.graph = empty_graph("baked", source)
        self.graph.opset_imports.update(source.opset_imports)
        Builder(self.graph, "input").input(image.name, image.shape, source.inputs[0].dtype)

    def add(self, name: str, affine: Buffer, mend: Mend | None = None) -> ir.Value:
        """Returns the branch's logits."""
        branch = self._with_constant(affine)
        image = self.graph.inputs[0]
        if mend:
            builder = Builder(self.graph, "levels")
            pixels = Pixels(builder, image, self._tensors["image"], self._preprocessing)
            image = pixels.as_input(mend(pixels))
        (logits,) = append(self.graph, branch, [image], name)
        return logits

    def _with_constant(self, affine: Buffer) -> ir.Graph:
        graph = ir.external_data.load_to_model(ir.load(self._path)).graph
        (fed,) = (value for value in graph.inputs if value.name == self._tensors["affine"].name)
        replace(fed, Builder(graph, "baked").constant(affine.read()))
        graph.inputs.remove(fed)
        graph.outputs[:] = [v for v in graph.outputs if v.name == self._tensors["logits"].name]
        tidy(graph)
        unfuse(graph)  # QDQ is the form of INT8 that every runtime takes
        fix_input(graph, self.image.shape)
        fold_constants(graph, self.image)
        merge_affines(graph)
        restore_symmetry(graph)
        return graph
