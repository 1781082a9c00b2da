"""A model as export receives it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from ..graph.builder import copy_of
from ..graph.nodes import constant_of
from .stated import Stated


@dataclass
class Source:
    name: str
    graph: ir.Graph
    run: Callable[[np.ndarray], list[np.ndarray]]  # ask before any pass has rewritten the graph
    stated: Stated = field(default_factory=Stated)

    def copy(self) -> Source:
        """One whose graph can be rewritten. The weights are shared."""
        return replace(self, graph=copy_of(self.graph))

    def weights_digest(self) -> str:
        """Blind to what differs between exporters: names, order, sharing, transposes, filler."""
        digests = set()
        for value in self.graph.initializers.values():
            array = constant_of(value)
            if array is not None and _is_weights(array):
                forms = (array, array.T) if array.ndim == 2 else (array,)
                digests.add(min(hashlib.sha256(form.tobytes()).digest() for form in forms))
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _is_weights(array: np.ndarray) -> bool:
    numeric = array.dtype.kind == "f" or array.dtype in (np.int8, np.uint8)
    return numeric and bool((array != array.flat[:1]).any())
