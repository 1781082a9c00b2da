"""Checked calls to NVIDIA's driver, on one GPU and one stream."""

from __future__ import annotations

import os
import threading
from typing import Any


class GpuError(RuntimeError):
    """The GPU is missing or has failed. The message names the cause and the next step."""


class Driver:
    """All work goes on one stream, which ONNX Runtime shares, so order needs no events."""

    failure = GpuError  # what a call raises; a caller may put a subclass of its own here

    def __init__(self, driver: Any) -> None:
        self.driver, self._process = driver, os.getpid()
        # Held for each call, so that nothing enters the stream while a CUDA graph is captured.
        self.lock = threading.RLock()
        self._checked("cuInit", 0)
        (device,) = self._checked("cuDeviceGet", 0)
        (self.context,) = self._checked("cuDevicePrimaryCtxRetain", device)
        self.name = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.version: int = self.call("cuDriverGetVersion")  # 12060 for CUDA 12.6
        attributes = driver.CUdevice_attribute
        major, minor = (
            self.call("cuDeviceGetAttribute", getattr(attributes, name), device)
            for name in (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{n}" for n in ("MAJOR", "MINOR"))
        )
        self.target = f"sm_{major}{minor}"
        self.stream = self.call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    @property
    def is_inherited(self) -> bool:
        """By a forked child, in which CUDA does not work, and whose parent owns the memory."""
        return os.getpid() != self._process

    def call(self, name: str, *arguments: Any) -> Any:
        """Returns the call's last result, if it has any."""
        results = self.results(name, *arguments)
        return results[-1] if results else None

    def results(self, name: str, *arguments: Any) -> list[Any]:
        with self.lock:
            self.enter()
            return self._checked(name, *arguments)

    def enter(self) -> None:
        """Make the GPU this thread's, since any thread may bring a frame."""
        self.driver.cuCtxSetCurrent(self.context)

    def _checked(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self.driver, name)(*arguments)
        if status:
            advice = _ADVICE.get(status.name, "Check the GPU with `edge-tta doctor`")
            raise self.failure(f"the NVIDIA driver gave {status.name} in {name}. {advice}")
        return results


_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "It sees no GPU: check CUDA_VISIBLE_DEVICES, and access to /dev",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free some GPU memory, or export with --precision fp16",
    "CUDA_ERROR_INVALID_IMAGE": "The kernels need a newer driver: see docs/gpu.md",
}
