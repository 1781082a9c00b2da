"""The NVIDIA driver's calls over host memory. A launch runs in Triton's interpreter.

Queued work waits until the stream is synchronised, so that a missing wait shows.
Captured work runs at each replay, with the values that its nodes were last given.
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

    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED=2)
    CUmemorytype = SimpleNamespace(
        CU_MEMORYTYPE_HOST=1, CU_MEMORYTYPE_DEVICE=2, CU_MEMORYTYPE_UNIFIED=4
    )
    CUgraphNodeType = SimpleNamespace(CU_GRAPH_NODE_TYPE_MEMCPY=1, CU_GRAPH_NODE_TYPE_HOST=3)
    CUpointer_attribute = None
    CUDA_KERNEL_NODE_PARAMS = CUDA_MEMCPY3D = SimpleNamespace
    CUgraphNode = int

    def __init__(self, entries=(), status=Status.CUDA_SUCCESS):
        self.entries, self.status = entries, status
        self.counts, self.memory, self.launched = Counter(), {}, []
        self.queue, self.interpret = [], True
        self.captured, self.graphs = None, {}

    def __getattr__(self, name):
        method = getattr(type(self), name.removeprefix("cu"))

        def call(*arguments):
            self.counts[name] += 1
            if name.endswith("Async"):
                assert arguments[-1] == STREAM
                self.on_stream(lambda: method(self, *arguments), name)
                return (self.status,)
            result = method(self, *arguments)
            return self.status, *(result if isinstance(result, tuple) else [result])

        return call

    def on_stream(self, run, call="a pass"):
        node = SimpleNamespace(run=run, call=call)
        if self.captured is not None:
            self.captured.append(node)
            return
        self.queue.append(run)
        self.counts["uploads"] += call == "cuMemcpyHtoDAsync"
        self.counts["launches"] += call == "cuLaunchKernel"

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
        assert self.captured is None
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

    def StreamBeginCapture(self, stream, mode):
        assert self.captured is None
        self.captured = []

    def StreamGetCaptureInfo(self, stream):
        return 1, 0, None, [len(self.captured) - 1], 1

    def StreamEndCapture(self, stream):
        return self.GraphInstantiate(None, 0)

    def GraphInstantiate(self, graph, flags):
        nodes, self.captured = self.graphs.get(graph, self.captured), None
        self.graphs[handle := object()] = self.last_graph = list(nodes)
        return handle

    def GraphGetNodes(self, graph, count):
        return list(range(count)), len(self.graphs[graph])

    def GraphNodeGetType(self, node):
        call = self.last_graph[node].call
        return 1 if "Memcpy" in call else 3 if call == "a host function" else 0

    def GraphMemcpyNodeGetParams(self, node):
        source, target = ({"H": 1, "D": 2}[end] for end in self.last_graph[node].call[8:12:3])
        return SimpleNamespace(srcMemoryType=source, dstMemoryType=target, srcDevice=0, dstDevice=0)

    def GraphLaunch(self, replay, stream):
        for node in self.graphs[replay]:
            self.on_stream(node.run, node.call)

    def GraphDestroy(self, graph):
        del self.graphs[graph]

    GraphExecDestroy = GraphDestroy

    def GraphExecKernelNodeSetParams(self, replay, node, p):
        sizes = p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY, p.blockDimZ, p.sharedMemBytes
        run = self.kernel(p.func, p.gridDimX, *sizes, STREAM, p.kernelParams, 0)
        self.revise(replay, node, "cuLaunchKernel", run)

    def GraphExecMemcpyNodeSetParams(self, replay, node, copy, context):
        arguments = copy.dstDevice, copy.srcDevice, copy.WidthInBytes
        self.revise(replay, node, "cuMemcpyDtoDAsync", lambda: ctypes.memmove(*arguments))

    def revise(self, replay, node, call, run):
        assert self.graphs[replay][node].call == call
        self.graphs[replay][node] = SimpleNamespace(run=run, call=call)

    def LaunchKernel(self, *arguments):
        self.on_stream(self.kernel(*arguments), "cuLaunchKernel")

    def kernel(self, name, grid, *shape):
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
        return lambda: (
            self.interpret and triton_interpreter.launch(name, entry["block"], grid, *values)
        )
