"""Checks that the stand-in refuses and counts what it should. A clean table relies on that.

.venv/bin/python tests/cuda/stacks.py newest tests/cuda/driver_rules.py
"""

import ctypes
import struct

import stand_in
from cuda.bindings import driver

Status, NodeType = driver.CUresult, driver.CUgraphNodeType
STRICT = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
runtime = ctypes.CDLL("libcudart.so.12")


def call(name: str, *arguments):
    status, *results = getattr(driver, name)(*arguments)
    assert not status, f"{name} gave {status.name}"
    return results[0] if len(results) == 1 else results


def last_node(stream):
    _, _, _, nodes, *_ = call("cuStreamGetCaptureInfo", stream)
    return nodes[0]


def word(address) -> ctypes.c_uint32:
    return ctypes.c_uint32.from_address(int(address))


def downloaded(address) -> int:
    value = ctypes.c_uint32()
    call("cuMemcpyDtoH", ctypes.addressof(value), address, 4)
    return value.value


def tiny_cubin() -> bytes:
    """Just the sections that describe `mark(int32)`, for sm_87."""
    names = b"\0.nv.info.mark\0"
    record = struct.pack("<BBHIHHI", 4, 0x17, 12, 0, 0, 0, 4 << 18)
    sections = [(0, 192, len(names)), (1, 192 + len(names), len(record))]
    header = struct.pack("<4s36xQI8xHH", b"\x7fELF", 64, 87, len(sections), 0)
    return header + b"".join(struct.pack("<I20xQQ24x", *s) for s in sections) + names + record


def copies_run_only_in_replays(stream, spare) -> None:
    pinned, other, device = call("cuMemAllocHost", 4), call("cuMemAllocHost", 4), device_word()
    call("cuStreamBeginCapture", stream, STRICT)
    call("cuMemcpyAsync", device, pinned, 4, stream)
    node = last_node(stream)
    scratch, size = ctypes.c_void_p(int(spare)), ctypes.c_size_t(4)
    assert not runtime.cudaMemsetAsync(scratch, 1, size, ctypes.c_void_p(int(stream)))
    graph = call("cuStreamEndCapture", stream)
    types = [call("cuGraphNodeGetType", each) for each in call("cuGraphGetNodes", graph, 2)[0]]
    assert types == [NodeType.CU_GRAPH_NODE_TYPE_MEMCPY, NodeType.CU_GRAPH_NODE_TYPE_MEMSET]
    executable = call("cuGraphInstantiate", graph, 0)
    word(pinned).value, word(other).value = 7, 8
    assert downloaded(device) == 0
    call("cuGraphLaunch", executable, stream)
    assert downloaded(device) == 7

    copy, context = call("cuGraphMemcpyNodeGetParams", node), call("cuCtxGetCurrent")
    copy.srcHost = other
    call("cuGraphExecMemcpyNodeSetParams", executable, node, copy, context)
    copy.srcMemoryType, copy.srcDevice = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE, spare
    assert driver.cuGraphExecMemcpyNodeSetParams(executable, node, copy, context)[0]
    call("cuGraphLaunch", executable, stream)
    assert downloaded(device) == 8
    assert not stand_in.counts().of("stale")
    call("cuMemFreeHost", other)
    call("cuGraphLaunch", executable, stream)
    counts = stand_in.counts()
    assert counts["replayed/upload"] == 3 and counts.of("stale") == 1
    # Only the three reads above.
    assert (counts["direct/download"], counts["direct/download bytes"]) == (3, 12)
    assert counts.of("direct") == 3 + 12


def kernels_keep_their_parameters(stream, spare) -> None:
    function = call("cuModuleGetFunction", call("cuModuleLoadData", tiny_cubin()), b"mark")
    value, seen = ctypes.c_uint32(1), []
    pointer = ctypes.pointer(value)
    stand_in.watch(lambda name, values: seen.append((name, values[0].raw[0])))
    call("cuStreamBeginCapture", stream, STRICT)
    call("cuLaunchKernel", function, 1, 1, 1, 32, 1, 1, 0, stream, ctypes.addressof(pointer), 0)
    node = last_node(stream)
    call("cuMemsetD8Async", spare, 0, 4, stream)
    memset = last_node(stream)
    graph = call("cuStreamEndCapture", stream)
    executable = call("cuGraphInstantiate", graph, 0)
    value.value = 2
    call("cuGraphLaunch", executable, stream)

    launch = driver.CUDA_KERNEL_NODE_PARAMS()
    launch.func, launch.kernelParams = function, ctypes.addressof(pointer)
    launch.gridDimX = launch.gridDimY = launch.gridDimZ = 1
    launch.blockDimX = launch.blockDimY = launch.blockDimZ = 1
    call("cuGraphExecKernelNodeSetParams", executable, node, launch)
    value.value = 3
    assert driver.cuGraphExecKernelNodeSetParams(executable, memset, launch)[0]
    call("cuGraphDestroy", graph)
    assert driver.cuGraphExecKernelNodeSetParams(executable, node, launch)[0]
    call("cuGraphLaunch", executable, stream)
    assert seen == [("mark", 1), ("mark", 2)]
    call("cuGraphExecDestroy", executable)
    assert driver.cuGraphLaunch(executable, stream)[0]


def unsafe_calls_spoil_a_capture(stream, spare) -> None:
    for mode, unsafe in [
        (RELAXED, lambda: driver.cuStreamSynchronize(stream)),
        (RELAXED, lambda: driver.cuStreamQuery(stream)),
        (STRICT, lambda: driver.cuMemAlloc(4)),
    ]:
        call("cuStreamBeginCapture", stream, mode)
        assert unsafe()[0] == Status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        assert driver.cuStreamEndCapture(stream)[0] == Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    assert stand_in.counts().under("recording") == {"recording/wait": 2, "recording/allocation": 1}


def silent_mistakes_are_counted(stream, spare) -> None:
    pageable, other_stream = ctypes.c_uint32(), call("cuStreamCreate", 1)
    memory_type = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    assert driver.cuPointerGetAttribute(memory_type, ctypes.addressof(pageable))[0]
    call("cuStreamBeginCapture", stream, RELAXED)
    call("cuMemcpyHtoDAsync", device_word(), ctypes.addressof(pageable), 4, stream)
    call("cuMemsetD8Async", spare, 0, 4, other_stream)
    call("cuStreamEndCapture", stream)
    mistakes = "allocation", "pageable copy", "work on another stream"
    assert stand_in.counts().under("recording") == {f"recording/{m}": 1 for m in mistakes}


def device_word():
    return call("cuMemAlloc", 4)


if __name__ == "__main__":
    call("cuInit", 0)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", 0))
    for rule in (
        copies_run_only_in_replays,
        kernels_keep_their_parameters,
        unsafe_calls_spoil_a_capture,
        silent_mistakes_are_counted,
    ):
        stand_in.reset()
        rule(call("cuStreamCreate", 1), device_word())
