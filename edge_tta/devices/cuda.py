"""ONNX Runtime's CUDA provider, on the stream that our kernels use."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import onnxruntime

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels.cuda import first_gpu
from edge_tta.manifest import Graph

from .cpu import Device, Tensors

PROVIDER = "CUDAExecutionProvider"
NO_PROVIDER = "this build of ONNX Runtime has no CUDA provider"


def has_provider() -> bool:
    return PROVIDER in onnxruntime.get_available_providers()


class Cuda(Device):
    name = "cuda"

    def __init__(self, graphs: bool = False) -> None:
        self.gpu = self.memory = first_gpu()
        if not has_provider():
            raise EdgeTTAError(f"{NO_PROVIDER}. Run `edge-tta doctor` for the one to install")
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        self._graphs, self._graph_ids = graphs, itertools.count(1)

    def open(
        self, path: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        settings = {
            "user_compute_stream": int(self.gpu.stream),
            "enable_cuda_graph": int(self._graphs and replayed),
            "use_tf32": 0,  # so that float32 means what it does on the CPU
            # The defaults try every algorithm with all the memory there is, and then keep it.
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
        with self.gpu.lock:
            session = onnxruntime.InferenceSession(
                path, options, [(PROVIDER, settings)], enable_fallback=False
            )
        if PROVIDER not in session.get_providers():  # it falls back to the CPU without a word
            raise EdgeTTAError(
                "ONNX Runtime's CUDA provider did not start, most often because cuDNN or cuBLAS "
                "is missing or is for another CUDA release. Run `edge-tta doctor`"
            )
        return session

    def bind(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> Callable[[], None]:
        binding, options = self._binding(session, graph, tensors), onnxruntime.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        if self._graphs:  # a captured graph holds this workspace's addresses
            options.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids)))

        def run() -> None:
            with self.gpu.lock:
                session.run_with_iobinding(binding, options)

        return run

    def wait(self) -> None:
        self.gpu.wait()
