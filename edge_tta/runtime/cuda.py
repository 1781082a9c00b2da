"""ONNX Runtime's CUDA provider, on the stream that our kernels use."""

from __future__ import annotations

import io
import json
import logging
import tempfile
import weakref
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import onnxruntime

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.manifest import Graph
from edge_tta.kernels import HOST
from edge_tta.kernels.gpu.cuda import Gpu, GpuError, first_gpu
from edge_tta.kernels.gpu.replay import Pass, Recorder

from .cpu import UNSAFE_FUSIONS, Device, Tensors, location

log = logging.getLogger("edge_tta")

PROVIDER = "CUDAExecutionProvider"
NO_PROVIDER = "this build of ONNX Runtime has no CUDA provider"
MOST_NAMED = 8  # nodes in one message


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

    def __init__(
        self, record: bool = True, half: bool = False, channels_last: bool = False
    ) -> None:
        self.gpu = self.memory = open_gpu()
        self.lock = self.gpu.lock
        if not has_provider():
            raise EdgeTTAError(f"{NO_PROVIDER}. Run `edge-tta doctor` for the one to install")
        with redirect_stdout(io.StringIO()) as complaints:  # stdout is for answers
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        if complaints.getvalue():
            log.info("ONNX Runtime: %s", " ".join(complaints.getvalue().split()))
        self._recorder = Recorder(record, _report_unrecorded)
        # Not enable_cuda_graph: our recordings also hold the upload and the loop's kernels.
        self._settings = {
            "user_compute_stream": int(self.gpu.stream),
            # 0 makes float32 mean what it does on the CPU, but bars tensor cores for every type.
            "use_tf32": int(half),
            "prefer_nhwc": int(channels_last),
            # The defaults try every algorithm with all the memory there is, and then keep it.
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
        # Sessions whose first run is profiled, which is how every release tells where nodes run.
        self._profiles: weakref.WeakKeyDictionary[
            onnxruntime.InferenceSession, tempfile.TemporaryDirectory[str]
        ] = weakref.WeakKeyDictionary()
        self._partly_on_cpu: weakref.WeakSet[onnxruntime.InferenceSession] = weakref.WeakSet()

    def open(
        self, path: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        if replayed:
            folder = tempfile.TemporaryDirectory()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder.name}/profile"
        with self.gpu.lock:
            session = onnxruntime.InferenceSession(
                path,
                options,
                [(PROVIDER, self._settings)],
                enable_fallback=False,
                # It makes Splits of unequal parts, which upload a table in every pass.
                disabled_optimizers={"GatherSliceToSplitFusion", *UNSAFE_FUSIONS},
            )
        if PROVIDER not in session.get_providers():  # it falls back to the CPU without a word
            raise EdgeTTAError(
                "ONNX Runtime's CUDA provider did not start, most often because cuDNN or cuBLAS "
                "is missing or is for another CUDA release. Run `edge-tta doctor`"
            )
        if replayed:
            self._profiles[session] = folder
        return session

    def bind(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> Callable[[], None]:
        binding, options = self._binding(session, graph, tensors), onnxruntime.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def start() -> None:
            try:
                run_session()
            except RuntimeError as error:  # held-back work starts wherever something waits
                raise GpuFailure(
                    f"ONNX Runtime failed in {graph.file}: {first_line(error)}. {self.advice}"
                ) from error

        def run_session() -> None:
            if session in self._partly_on_cpu or session in self._profiles:  # or not yet known
                self._run_beside_cpu(session, graph, tensors)
            else:
                # Only a run that waits releases the tables that an unrecordable graph uploads.
                # Left until its session is freed, they can abort the process.
                session.run_with_iobinding(binding, options if self._recorder.enabled else None)

        work = Pass(start, self._recorder)

        def run() -> None:
            with self.gpu.lock:
                self.gpu.queue(work)
                if folder := self._profiles.pop(session, None):
                    with folder:
                        self._read_placement(session, graph)

        return run

    def wait(self) -> None:
        self.gpu.wait()

    def _run_beside_cpu(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> None:
        gpu = self.gpu
        # An input that only the CPU reads is copied as it is bound, and not as it is run.
        gpu.call("cuStreamSynchronize", gpu.stream)
        binding, names = self._binding(session, graph, tensors), _outputs_on_host(session)
        staged = {t: HOST.zeros(t.size, t.dtype) for t in graph.outputs if t.name in names}
        for tensor, buffer in staged.items():
            binding.bind_output(*location(tensor, buffer, "cpu"))
        session.run_with_iobinding(binding)
        for tensor, buffer in staged.items():
            target = tensors.buffer(tensor).address
            gpu.call("cuMemcpyHtoDAsync", target, buffer.address, tensor.nbytes, gpu.stream)
        gpu.call("cuStreamSynchronize", gpu.stream)  # before the staged ones are freed

    def _read_placement(self, session: onnxruntime.InferenceSession, graph: Graph) -> None:
        profile = Path(session.end_profiling())
        events = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
        names = [
            f"{event['args']['op_name']} {event['name'].removesuffix('_kernel_time')!r}"
            for event in events
            if event.get("args", {}).get("provider") == "CPUExecutionProvider"
        ]
        if names:
            self._partly_on_cpu.add(session)
            more = f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
            log.warning(
                "ONNX Runtime's CUDA provider leaves these nodes of %s to the CPU, which slows "
                "every pass: %s%s. A later ONNX Runtime, or a new export, may take them.",
                graph.file,
                ", ".join(names[:MOST_NAMED]),
                more,
            )
            self._recorder.give_up("some of its nodes run on the CPU")


def _outputs_on_host(session: onnxruntime.InferenceSession) -> set[str]:
    """Those that a node on the CPU reads. It would crash on one that was bound to the GPU.

    ONNX Runtime 1.23 can't tell, but copies them by itself.
    """
    places: list[onnxruntime.OrtMemoryInfo] = getattr(session, "get_output_memory_infos", list)()
    pairs = zip(session.get_outputs(), places, strict=False)
    return {output.name for output, place in pairs if place.name != "Cuda"}


def _report_unrecorded(reason: str) -> None:
    log.warning(
        "The model can't be recorded as a CUDA graph, so each kernel is launched by itself: %s.",
        first_line(GpuError(reason)).rstrip("."),
    )
