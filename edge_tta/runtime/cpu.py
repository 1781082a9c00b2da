"""What the engine needs of a device, as the CPU provides it. Other devices override parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

import onnxruntime

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Graph, Tensor
from edge_tta.kernels import HOST, Buffer, Memory

from .cpu_graphs import aligned

_UPLOADED = "image", "pixels"
# The fused LayerNorm leaves the inverse deviation, which the backward pass reads, unwritten: on
# CUDA and WebGPU, and on the CPU in earlier releases of ONNX Runtime.
UNSAFE_FUSIONS = frozenset({"SkipLayerNormFusion"})


class Device:
    name = "cpu"
    memory: Memory = HOST  # for the tensors that are bound by address
    lock: AbstractContextManager[object] = nullcontext()  # for a run that `bind` did not make
    advice = "Upgrade it, or export the model again."  # when ONNX Runtime can't load a graph

    def open(
        self, path: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        """A `replayed` session only ever runs through `bind`, at fixed addresses."""
        return onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=set(UNSAFE_FUSIONS)
        )

    def bind(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> Callable[[], None]:
        """A function that runs the graph over these tensors."""
        binding = self._binding(session, graph, tensors)
        return lambda: session.run_with_iobinding(binding)

    def wait(self) -> None:
        """Return once all that was started has finished."""

    def _binding(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> onnxruntime.IOBinding:
        binding = session.io_binding()
        for tensor in graph.inputs:
            binding.bind_input(*location(tensor, tensors.buffer(tensor), self.name))
        for tensor in graph.outputs:
            binding.bind_output(*location(tensor, tensors.buffer(tensor), self.name))
        return binding


class Tensors:
    """One workspace's tensors. Graphs share them by name, and their addresses never change."""

    def __init__(
        self, memory: Memory, tensors: Iterable[Tensor], weights: Mapping[str, Buffer]
    ) -> None:
        """`weights` belong to the model, and grow as its graphs are loaded."""
        own = {t.name: t for t in tensors if t.role != "weight"}
        if memory is HOST:
            buffers = aligned((t.nbytes, t.dtype) for t in own.values())
        else:
            makers = (memory.inbox if t.role in _UPLOADED else memory.zeros for t in own.values())
            buffers = [make(t.size, t.dtype) for make, t in zip(makers, own.values(), strict=True)]
        self._buffers, self._weights = dict(zip(own, buffers, strict=True)), weights
        self.opaque: dict[str, onnxruntime.OrtValue] = {}  # on a device that gives no addresses

    def buffer(self, tensor: Tensor) -> Buffer:
        buffer = (self._weights if tensor.role == "weight" else self._buffers)[tensor.name]
        if (buffer.size, buffer.dtype) != (tensor.size, tensor.dtype):  # it is bound by address
            raise EdgeTTAError(f"The bundle gives {tensor.name} two sizes. Export it again.")
        return buffer


def location(
    tensor: Tensor, buffer: Buffer, device: str
) -> tuple[str, str, int, type, tuple[int, ...], int]:
    return tensor.name, device, 0, buffer.dtype.type, tensor.shape, buffer.address


CPU = Device()
