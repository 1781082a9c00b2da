"""The NVIDIA driver's calls over host memory. A launch runs in Triton's interpreter.

Queued work waits until the stream is synchronised, so that a missing wait shows.
It reads a launch's arguments as the driver would: by the entry point in the compiled PTX.
"""

import ctypes
import enum
from collections import Counter
from types import SimpleNamespace

from edge_tta.kernels import triton_interpreter

Status = enum.IntEnum(
    "Status", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_NO_DEVICE": 100}
)
C_TYPES = {"u64": ctypes.c_uint64, "u32": ctypes.c_int32, "f32": ctypes.c_float}
STREAM = 77


class FakeDriver:
    CU_MEMHOSTALLOC_DEVICEMAP = 2
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=8,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=7,
    )

    def __init__(self, entries=(), status=Status.CUDA_SUCCESS):
        self.entries, self.status = entries, status
        self.counts, self.memory, self.launched = Counter(), {}, []
        self.queue, self.interpret = [], True

    def __getattr__(self, name):
        method = getattr(type(self), name.removeprefix("cu"))

        def call(*arguments):
            self.counts[name] += 1
            if name.endswith("Async"):
                assert arguments[-1] == STREAM
                self.queue.append(lambda: method(self, *arguments))
                return (self.status,)
            return self.status, method(self, *arguments)

        return call

    def catch_up(self):
        while self.queue:
            self.queue.pop(0)()

    def Init(self, *_):
        return 1

    DeviceGet = DevicePrimaryCtxRetain = CtxSetCurrent = Init

    def DeviceGetName(self, size, device):
        return b"Orin".ljust(size, b"\0")

    def DriverGetVersion(self):
        return 12060

    def DeviceGetAttribute(self, attribute, device):
        return attribute

    def StreamCreate(self, flags):
        return STREAM

    def StreamSynchronize(self, stream):
        self.counts["waits"] += bool(self.queue)  # an empty stream returns at once
        self.catch_up()

    def MemAlloc(self, size, flags=0):
        block = ctypes.create_string_buffer(b"\xff" * size, size)  # NaN until it is written
        self.memory[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def MemFree(self, address):
        del self.memory[address]

    MemHostAlloc, MemFreeHost = MemAlloc, MemFree

    def MemHostGetDevicePointer(self, address, flags):
        return address

    def MemcpyDtoDAsync(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    MemcpyHtoDAsync = MemcpyDtoHAsync = MemcpyDtoDAsync

    def MemsetD8Async(self, target, value, size, stream):
        ctypes.memset(target, value, size)

    def ModuleLoadData(self, code):
        assert code.startswith(b"\x7fELF")
        return code

    def ModuleGetFunction(self, code, name):
        assert name in code
        return name.decode()

    def LaunchKernel(self, name, grid, *shape):
        *sizes, stream, pointers, extra = shape
        entry = self.entries[name]
        assert sizes == [1, 1, entry["threads"], 1, 1, entry["shared"]]
        assert (stream, extra) == (STREAM, 0)
        addresses = (ctypes.c_void_p * len(entry["types"])).from_address(pointers)
        *values, scratch, profile = (
            C_TYPES[kind].from_address(address).value
            for kind, address in zip(entry["types"], addresses, strict=True)
        )
        assert scratch == profile == 0
        self.launched.append((name, values))
        if self.interpret:
            self.queue.append(
                lambda: triton_interpreter.launch(name, entry["block"], grid, *values)
            )
