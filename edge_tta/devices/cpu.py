"""What the engine needs of a device, as the CPU provides it. Other devices override parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import onnxruntime

from edge_tta.kernels import HOST, Buffer, Memory
from edge_tta.manifest import Graph, Tensor


class Device:
    name = "cpu"
    memory: Memory = HOST  # for the tensors that are bound by address
    lock: AbstractContextManager[object] = nullcontext()  # for a run that `bind` did not make
    advice = "Upgrade it, or export the model again."  # when ONNX Runtime can't load a graph

    def open(
        self, path: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        """A `replayed` session only ever runs through `bind`, at fixed addresses."""
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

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

    def __init__(self, memory: Memory, tensors: Iterable[Tensor]) -> None:
        unique = {tensor.name: tensor for tensor in tensors}
        self._buffers = {name: memory.zeros(t.size, t.dtype) for name, t in unique.items()}
        self.opaque: dict[str, onnxruntime.OrtValue] = {}  # on a device that gives no addresses

    def buffer(self, tensor: Tensor) -> Buffer:
        return self._buffers[tensor.name]


def location(
    tensor: Tensor, buffer: Buffer, device: str
) -> tuple[str, str, int, type, tuple[int, ...], int]:
    return tensor.name, device, 0, buffer.dtype.type, tensor.shape, buffer.address


CPU = Device()
