"""An NVIDIA GPU through its driver: one stream, and buffers in the GPU's memory."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .buffer import Buffer, Memory


class GpuError(RuntimeError):
    """The GPU is missing or has failed. The message names the cause and the next step."""


_opening = threading.Lock()


def first_gpu() -> Gpu:
    """The process's one GPU. CUDA_VISIBLE_DEVICES picks it."""
    with _opening:  # two would have two streams, with nothing to order them
        return _open()


@functools.cache
def _open() -> Gpu:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise GpuError(
            "no NVIDIA driver is installed (libcuda.so.1 did not load). Install the driver, or "
            "in a container pass the GPU in, as with `docker run --gpus all`"
        ) from error
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise GpuError(
            "cuda-bindings is not installed. Run `edge-tta doctor` for the release that fits "
            "this driver"
        ) from error
    return Gpu(driver)


class Gpu(Memory):
    """All work is queued on one stream, which ONNX Runtime shares, so order needs no events."""

    failure = GpuError  # what a call raises; a caller may put a subclass of its own here

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        # Held for each call, so that nothing enters the stream while a CUDA graph is captured.
        self.lock = threading.RLock()
        self._modules: dict[bytes, Any] = {}
        self.uploads: list[np.ndarray] = []  # which the driver may read until the next wait
        _checked("cuInit", driver.cuInit(0))
        device = _checked("cuDeviceGet", driver.cuDeviceGet(0))
        self._context = _checked("opening the GPU", driver.cuDevicePrimaryCtxRetain(device))
        self.name = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.version: int = self.call("cuDriverGetVersion")  # 12060 for CUDA 12.6
        attributes = driver.CUdevice_attribute
        major, minor = (
            self.call("cuDeviceGetAttribute", getattr(attributes, name), device)
            for name in (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{n}" for n in ("MAJOR", "MINOR"))
        )
        self.target = f"sm_{major}{minor}"
        self.stream = self.call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def call(self, name: str, *arguments: Any) -> Any:
        with self.lock:
            self.driver.cuCtxSetCurrent(self._context)  # any thread may bring a frame
            return _checked(name, getattr(self.driver, name)(*arguments), self.failure)

    def wait(self) -> None:
        with self.lock:
            self.call("cuStreamSynchronize", self.stream)
            self.uploads.clear()

    def load(self, code: bytes, name: str) -> Any:
        """The function of that name in a cubin. It stays loaded for the life of the process."""
        if code not in self._modules:
            self._modules[code] = self.call("cuModuleLoadData", code)
        return self.call("cuModuleGetFunction", self._modules[code], name.encode())

    def zeros(self, size: int, dtype: DTypeLike = np.float32) -> Buffer:
        address = int(self.call("cuMemAlloc", max(size, 1) * np.dtype(dtype).itemsize))
        buffer = GpuBuffer(self, _Allocation(self, "cuMemFree", address), address, size, dtype)
        buffer.clear()
        return buffer

    def report(self, size: int) -> Buffer:
        return Report(self, size)


class _Allocation:
    """Frees its memory once no buffer or view holds it."""

    def __init__(self, gpu: Gpu, free: str, address: int) -> None:
        weakref.finalize(self, _free, gpu, free, address).atexit = False


def _free(gpu: Gpu, free: str, address: int) -> None:
    gpu.wait()  # queued work may still use it
    gpu.call(free, address)


class GpuBuffer(Buffer):
    def __init__(
        self, gpu: Gpu, allocation: _Allocation, address: int, size: int, dtype: DTypeLike
    ) -> None:
        self._gpu, self._allocation = gpu, allocation
        self.address, self.size, self.dtype = address, size, np.dtype(dtype)
        self._bytes = size * self.dtype.itemsize

    def rows(self, count: int) -> list[Buffer]:
        addresses = (self.address + row * (self._bytes // count) for row in range(count))
        size = self.size // count
        return [GpuBuffer(self._gpu, self._allocation, at, size, self.dtype) for at in addresses]

    def read(self) -> np.ndarray:
        values = np.empty(self.size, self.dtype)
        self._queue("cuMemcpyDtoHAsync", values.ctypes.data, self.address)
        self._gpu.wait()
        return values

    def write(self, values: np.ndarray) -> None:
        flat = np.array(values, self.dtype, order="C").reshape(self.size)
        with self._gpu.lock:
            self._queue("cuMemcpyHtoDAsync", self.address, flat.ctypes.data)
            self._gpu.uploads.append(flat)

    def copy_from(self, other: Buffer) -> None:
        if isinstance(other, GpuBuffer) and (other.size, other.dtype) == (self.size, self.dtype):
            self._queue("cuMemcpyDtoDAsync", self.address, other.address)
        else:
            super().copy_from(other)

    def clear(self) -> None:
        self._queue("cuMemsetD8Async", self.address, 0)

    def _queue(self, name: str, target: int, source: int) -> None:
        self._gpu.call(name, target, source, self._bytes, self._gpu.stream)


class Report(Buffer):
    """Host memory that the GPU writes straight into, so reading it takes a wait and no copy."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        address = int(gpu.call("cuMemHostAlloc", 4 * size, gpu.driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self._gpu, self._allocation = gpu, _Allocation(gpu, "cuMemFreeHost", address)
        super().__init__(np.ctypeslib.as_array((ctypes.c_float * size).from_address(address)))
        self.address = int(gpu.call("cuMemHostGetDevicePointer", address, 0))
        self.clear()

    def read(self) -> np.ndarray:
        self._gpu.wait()
        return super().read()


def _checked(what: str, result: tuple[Any, ...], failure: type[GpuError] = GpuError) -> Any:
    if status := result[0]:
        advice = _ADVICE.get(status.name, "Check the GPU with `edge-tta doctor`")
        raise failure(f"the NVIDIA driver gave {status.name} in {what}. {advice}")
    return result[-1]


_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "It sees no GPU: check CUDA_VISIBLE_DEVICES, and access to /dev",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free some GPU memory, or export with --precision fp16",
    "CUDA_ERROR_INVALID_IMAGE": "The kernels need a newer driver: see docs/gpu.md",
}
