"""A bundle's graphs as rewritten for CUDA. Both sets take a picture's bytes, and can be replayed.

In the fused set, sites are the Triton programs of `kernels.network`. The stock set has only
ONNX Runtime's own operators, and launches several times as many kernels.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import onnxruntime

from edge_tta.formats.manifest import GRAPHS, Graph
from edge_tta.kernels import native, network


class CudaSet(NamedTuple):
    fused: bool

    def name(self, graph: str) -> str:
        fused = self.fused and graph in GRAPHS  # the frozen graph has no sites
        return f"{graph}.triton.{network.ABI}" if fused else f"{graph}.cuda"

    def is_in(self, graphs: Mapping[str, Graph]) -> bool:
        return all(self.name(name) in graphs for name in GRAPHS)

    def programs(self, graphs: Mapping[str, Graph]) -> list[str]:
        return sorted({key for name in GRAPHS for key in graphs[self.name(name)].programs})

    def prepare(self, options: onnxruntime.SessionOptions) -> None:
        if self.fused:
            options.register_custom_ops_library(str(native.LAUNCHER))


FUSED, STOCK = CudaSet(fused=True), CudaSet(fused=False)
