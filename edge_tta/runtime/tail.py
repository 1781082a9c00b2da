"""What follows a model's last gradient, such as NMS. It runs on the CPU, whatever the device."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnxruntime

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.bundle import Bundle

from . import forks
from .cpu import CPU


class Tail:
    """Streams share one. It has no threads of its own, so a forked child can use it too."""

    def __init__(self, bundle: Bundle) -> None:
        self._graph = graph = bundle.manifest.graphs["tail"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        with bundle.graph_copy(graph) as copy:
            try:
                self._session = CPU.open(str(copy), options)
            except Exception as error:  # ONNX Runtime's errors share no narrower base class
                raise EdgeTTAError(
                    f"ONNX Runtime {onnxruntime.__version__} cannot load "
                    f"{bundle.folder / graph.file}: {first_line(error)}. {CPU.advice}"
                ) from error
        forks.in_children(self._session, forks.never_free)

    def run(self, parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The source's outputs, from the parts of the forward graph's."""
        names = [tensor.name for tensor in self._graph.outputs]
        try:
            return dict(zip(names, self._session.run(names, dict(parts)), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise EdgeTTAError(
                f"The model's own last steps failed for this frame: {first_line(error)}. "
                "Export it without its post-processing."
            ) from error
