"""An NVIDIA GPU through its driver: one stream, and buffers in the GPU's memory."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..buffer import Buffer, Memory
from .driver import Driver, GpuError
from .replay import Copy, Queue, Upload, Work

__all__ = ["Gpu", "GpuError", "first_gpu"]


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


class Gpu(Driver, Memory):
    """Work is held back until something waits for it, so that a frame's can go as one replay."""

    def __init__(self, driver: Any) -> None:
        super().__init__(driver)
        self._queue = Queue(self)
        self._modules: dict[bytes, Any] = {}
        self._uploads: list[np.ndarray] = []  # which the driver may read until the next wait
        self._garbage: list[tuple[str, int]] = []
        self.waits = 0

    def queue(self, work: Work) -> None:
        with self.lock:
            self._queue.add(work)

    def start(self, name: str, *arguments: Any, keep: np.ndarray | None = None) -> None:
        """A call of the driver's that takes the stream last, and is never part of a replay."""
        with self.lock:
            self._queue.submit()
            self.call(name, *arguments, self.stream)
            if keep is not None:
                self._uploads.append(keep)

    def wait(self) -> None:
        with self.lock:
            # Only what is garbage by now: the collector may add more at any point.
            garbage, self._garbage = self._garbage, []
            self._queue.submit()
            uploads, self._uploads = self._uploads, []
            self.call("cuStreamSynchronize", self.stream)
            uploads.clear()
            self.waits += 1
            for free, address in garbage:
                self.call(free, address)

    def release(self, free: str, address: int) -> None:
        """Free memory once queued work has finished with it."""
        if self.is_inherited:
            return
        with self.lock:
            self._garbage.append((free, address))
            if not self._queue.busy:  # else the collector has interrupted it, perhaps in a capture
                self.wait()

    def load(self, code: bytes, name: str) -> Any:
        """The function of that name in a cubin. It stays loaded for the life of the process."""
        if code not in self._modules:
            self._modules[code] = self.call("cuModuleLoadData", code)
        return self.call("cuModuleGetFunction", self._modules[code], name.encode())

    def zeros(self, size: int, dtype: DTypeLike = np.float32) -> Buffer:
        return self._allocate(GpuBuffer, size, dtype)

    def inbox(self, size: int, dtype: DTypeLike) -> Buffer:
        return self._allocate(Inbox, size, dtype)

    def report(self, size: int) -> Buffer:
        return Pinned(self, size, np.float32)

    def _allocate(self, kind: type[GpuBuffer], size: int, dtype: DTypeLike) -> Buffer:
        address = int(self.call("cuMemAlloc", max(size, 1) * np.dtype(dtype).itemsize))
        buffer = kind(self, _Allocation(self, "cuMemFree", address), address, size, dtype)
        buffer.clear()
        return buffer


class _Allocation:
    """Frees its memory once no buffer or view holds it."""

    def __init__(self, gpu: Gpu, free: str, address: int) -> None:
        weakref.finalize(self, gpu.release, free, address).atexit = False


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
        self._gpu.start("cuMemcpyDtoHAsync", values.ctypes.data, self.address, self._bytes)
        self._gpu.wait()
        return values

    def write(self, values: np.ndarray) -> None:
        flat = np.array(values, self.dtype, order="C").reshape(self.size)
        self._gpu.start("cuMemcpyHtoDAsync", self.address, flat.ctypes.data, self._bytes, keep=flat)

    def copy_from(self, other: Buffer) -> None:
        if isinstance(other, GpuBuffer) and (other.size, other.dtype) == (self.size, self.dtype):
            self._gpu.queue(Copy(self.address, other.address, self._bytes))
        else:
            super().copy_from(other)

    def clear(self) -> None:
        self._gpu.start("cuMemsetD8Async", self.address, 0, self._bytes)


class Inbox(GpuBuffer):
    """Written through pinned memory at a fixed address, so that a replay can do the upload."""

    def __init__(
        self, gpu: Gpu, allocation: _Allocation, address: int, size: int, dtype: DTypeLike
    ) -> None:
        super().__init__(gpu, allocation, address, size, dtype)
        self._staged, self._written_at = Pinned(gpu, size, dtype), -1

    def write(self, values: np.ndarray) -> None:
        with self._gpu.lock:
            if self._written_at == self._gpu.waits:  # the last upload may still be to come
                self._gpu.wait()
            self._staged.write(values)
            self._gpu.queue(Upload(self.address, self._staged.host.ctypes.data, self._bytes))
            self._written_at = self._gpu.waits


class Pinned(Buffer):
    """Host memory that the GPU can reach, so reading a kernel's report takes a wait and no copy."""

    def __init__(self, gpu: Gpu, size: int, dtype: DTypeLike) -> None:
        nbytes = size * np.dtype(dtype).itemsize
        address = int(gpu.call("cuMemHostAlloc", nbytes, gpu.driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self._gpu, self._allocation = gpu, _Allocation(gpu, "cuMemFreeHost", address)
        memory = (ctypes.c_uint8 * nbytes).from_address(address)
        super().__init__(np.ctypeslib.as_array(memory).view(dtype))
        self.address = int(gpu.call("cuMemHostGetDevicePointer", address, 0))
        self.clear()

    def read(self) -> np.ndarray:
        self._gpu.wait()
        return super().read()
