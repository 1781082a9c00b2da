"""ONNX Runtime's CUDA provider, on the stream that our kernels use."""

from __future__ import annotations

import io
import itertools
import logging
from collections.abc import Callable
from contextlib import redirect_stdout

import onnxruntime

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels.cuda import Gpu, GpuError, first_gpu
from edge_tta.manifest import Graph

from .cpu import Device, Tensors

log = logging.getLogger("edge_tta")

PROVIDER = "CUDAExecutionProvider"
NO_PROVIDER = "this build of ONNX Runtime has no CUDA provider"


class GpuFailure(GpuError, EdgeTTAError):
    """So that a program which catches EdgeTTAError also catches a GPU that fails."""


def open_gpu() -> Gpu:
    gpu = first_gpu()
    gpu.failure = GpuFailure
    return gpu


def has_provider() -> bool:
    return PROVIDER in onnxruntime.get_available_providers()


class Cuda(Device):
    name = "cuda"
    advice = "Run `edge-tta doctor`, or use device cpu."

    def __init__(self, graphs: bool = False) -> None:
        self.gpu = self.memory = open_gpu()
        self.lock = self.gpu.lock
        if not has_provider():
            raise EdgeTTAError(f"{NO_PROVIDER}. Run `edge-tta doctor` for the one to install")
        with redirect_stdout(io.StringIO()) as complaints:  # stdout is for answers
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        if complaints.getvalue():
            log.info("ONNX Runtime: %s", " ".join(complaints.getvalue().split()))
        if graphs:
            self.advice = "Leave out --cuda-graphs, or run `edge-tta doctor`."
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
