"""ONNX Runtime's WebGPU plug-in. Saved activations stay on the GPU; the rest is the host's."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable

import numpy as np
import onnxruntime

from edge_tta.errors import EdgeTTAError, first_line, missing_extra
from edge_tta.formats.manifest import Graph, Tensor

from .cpu import UNSAFE_FUSIONS, Device, Tensors, location

_lock = threading.Lock()  # sessions share one queue of commands


@functools.cache
def _register() -> str:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise missing_extra("webgpu", "it", error) from error
    try:
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise EdgeTTAError(
            f"its plug-in did not load ({first_line(error)}). It needs ONNX Runtime 1.24.4 or later"
        ) from error
    return str(plugin.get_ep_name())


def _adapter() -> onnxruntime.OrtEpDevice:
    with _lock:
        name = _register()
    for adapter in onnxruntime.get_ep_devices():
        if adapter.ep_name == name:
            return adapter
    raise EdgeTTAError(
        "the WebGPU plug-in found no GPU. Install the GPU's Vulkan driver, and check it with "
        "`vulkaninfo --summary`"
    )


class WebGpu(Device):
    name = "webgpu"
    lock = _lock
    advice = "Run `edge-tta doctor`, or use device cpu."

    def __init__(self) -> None:
        self._adapter = _adapter()

    def open(
        self, path: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        # In its default layout, plug-in 0.4 gets some convolutions wrong: one of 6 channels, say.
        options.add_provider_for_devices([self._adapter], {"preferredLayout": "NCHW"})
        with _lock:
            return onnxruntime.InferenceSession(
                path, options, enable_fallback=False, disabled_optimizers=set(UNSAFE_FUSIONS)
            )

    def bind(
        self, session: onnxruntime.InferenceSession, graph: Graph, tensors: Tensors
    ) -> Callable[[], None]:
        def on_device(tensor: Tensor) -> onnxruntime.OrtValue:
            if tensor.name not in tensors.opaque:
                tensors.opaque[tensor.name] = session.create_ortvalue_from_shape_and_type(
                    tensor.shape, np.dtype(tensor.dtype).type, "webgpu"
                )
            return tensors.opaque[tensor.name]

        binding, uploads = session.io_binding(), []
        with _lock:
            for tensor in graph.inputs:
                if tensor.role == "saved":
                    binding.bind_ortvalue_input(tensor.name, on_device(tensor))
                else:
                    uploads.append(location(tensor, tensors.buffer(tensor), "cpu"))
            for tensor in graph.outputs:
                if tensor.role == "saved":
                    binding.bind_ortvalue_output(tensor.name, on_device(tensor))
                else:
                    binding.bind_output(*location(tensor, tensors.buffer(tensor), "cpu"))

        def run() -> None:
            with _lock:
                # Binding is what uploads. An input that was bound once would keep its old values.
                for upload in uploads:
                    binding.bind_input(*upload)
                session.run_with_iobinding(binding)

        return run
