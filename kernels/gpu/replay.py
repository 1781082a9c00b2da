"""Holds work back until something waits for it, and then submits it as one CUDA graph.

The work between two waits is a sequence, such as upload, forward pass and `score`. A sequence that
has a pass in it and comes again is recorded. Later ones of its kind are replays, after the nodes
whose addresses or rates differ have been revised. So the methods know nothing of recording.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .driver import Driver, GpuError

WARM_UP_RUNS = 2  # in which ONNX Runtime picks algorithms and allocates
LONGEST_SEQUENCE = 64
MOST_SEQUENCES = 64  # kinds, for each pass; a method has fewer than twenty


class Work:
    @property
    def kind(self) -> Hashable:
        """Equal for work that one recorded node can stand for."""
        return self

    def start(self, gpu: Driver) -> None:
        raise NotImplementedError

    def revise(self, gpu: Driver, replay: Any, node: Any) -> None:
        """Make a node that was recorded for other work of this kind do this."""
        raise NotImplementedError


@dataclass(frozen=True)
class Upload(Work):
    """From pinned memory."""

    target: int
    source: int
    nbytes: int

    def start(self, gpu: Driver) -> None:
        gpu.call("cuMemcpyHtoDAsync", self.target, self.source, self.nbytes, gpu.stream)


@dataclass(frozen=True)
class Copy(Work):
    """Within the GPU's memory."""

    target: int
    source: int
    nbytes: int

    @property
    def kind(self) -> Hashable:
        return Copy, self.nbytes

    def start(self, gpu: Driver) -> None:
        gpu.call("cuMemcpyDtoDAsync", self.target, self.source, self.nbytes, gpu.stream)

    def revise(self, gpu: Driver, replay: Any, node: Any) -> None:
        copy = gpu.driver.CUDA_MEMCPY3D()
        copy.srcMemoryType = copy.dstMemoryType = gpu.driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice, copy.dstDevice = self.source, self.target
        copy.WidthInBytes, copy.Height, copy.Depth = self.nbytes, 1, 1
        gpu.call("cuGraphExecMemcpyNodeSetParams", replay, node, copy, gpu.context)


class Function:
    """A compiled program."""

    def __init__(self, handle: Any, layout: struct.Struct, threads: int, shared_bytes: int) -> None:
        self.handle, self.layout = handle, layout
        self.threads, self.shared_bytes = threads, shared_bytes
        self._values = ctypes.create_string_buffer(layout.size)
        start, letters = ctypes.addressof(self._values), layout.format
        addresses = [
            start + struct.calcsize(letters[: index + 1]) - struct.calcsize(letter)
            for index, letter in enumerate(letters)
        ]
        self._pointers = (ctypes.c_void_p * len(letters))(*addresses)

    def pointers_to(self, values: bytes) -> int:
        """The driver takes the address of each value, and copies it before the call returns."""
        self._values.raw = values
        return ctypes.addressof(self._pointers)


@dataclass(frozen=True)
class Launch(Work):
    function: Function
    grid: int
    values: bytes

    @property
    def kind(self) -> Hashable:
        return self.function, self.grid

    def start(self, gpu: Driver) -> None:
        function = self.function
        shape = self.grid, 1, 1, function.threads, 1, 1, function.shared_bytes
        pointers = function.pointers_to(self.values)
        gpu.call("cuLaunchKernel", function.handle, *shape, gpu.stream, pointers, 0)

    def revise(self, gpu: Driver, replay: Any, node: Any) -> None:
        function, launch = self.function, gpu.driver.CUDA_KERNEL_NODE_PARAMS()
        launch.func, launch.sharedMemBytes = function.handle, function.shared_bytes
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = self.grid, 1, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = function.threads, 1, 1
        launch.kernelParams = function.pointers_to(self.values)
        gpu.call("cuGraphExecKernelNodeSetParams", replay, node, launch)


@dataclass
class Recorder:
    """Whether one model's passes are recorded."""

    enabled: bool
    report: Callable[[str], None]  # told why they can't be

    def give_up(self, reason: str) -> None:
        if self.enabled:
            self.enabled = False
            self.report(reason)


class Pass(Work):
    """A run of a session, over tensors whose addresses never change."""

    def __init__(self, run: Callable[[], None], recorder: Recorder) -> None:
        self._run, self._runs, self.recorder = run, 0, recorder
        # Of the sequences whose last pass this is; None for one that has come only once.
        self.recordings: dict[Hashable, Recording | None] = {}

    @property
    def is_recordable(self) -> bool:
        return self.recorder.enabled and self._runs >= WARM_UP_RUNS

    def start(self, gpu: Driver) -> None:
        gpu.enter()
        self._run()
        self._runs += 1


class Queue:
    """The caller holds the GPU's lock."""

    def __init__(self, gpu: Driver) -> None:
        self._gpu = gpu
        self._held: list[Work] = []
        self._thread = 0
        self.busy = False

    def add(self, work: Work) -> None:
        # Threads that took turns within a sequence would make ever new kinds.
        if threading.get_ident() != self._thread or len(self._held) >= LONGEST_SEQUENCE:
            self.submit()
            self._thread = threading.get_ident()
        self._held.append(work)
        if isinstance(work, Pass) and not work.is_recordable:
            self.submit()  # so that a first run's error reaches the caller who asked for it

    def submit(self) -> None:
        if not self._held:
            return
        self.busy = True
        try:
            sequence, self._held = self._held, []
            self._start(sequence)
        finally:
            self.busy = False

    def _start(self, sequence: Sequence[Work]) -> None:
        passes = [work for work in sequence if isinstance(work, Pass)]
        recording, failed = None, False
        try:
            recording = self._recording_of(sequence, passes)
        except Exception as error:  # from the driver, or from any of ONNX Runtime's nodes
            failed = True
            for each in passes:
                each.recorder.give_up(str(error))
        if recording:
            recording.replay(sequence)
            return
        for work in sequence:
            if failed and isinstance(work, Pass):
                # CUDA keeps the capture's error for whoever asks next, and so fails one more run.
                with contextlib.suppress(Exception):
                    work.start(self._gpu)
            work.start(self._gpu)

    def _recording_of(self, sequence: Sequence[Work], passes: Sequence[Pass]) -> Recording | None:
        if not (passes and all(each.is_recordable for each in passes)):
            return None
        recordings, kind = passes[-1].recordings, tuple(work.kind for work in sequence)
        if kind not in recordings:
            if len(recordings) < MOST_SEQUENCES:
                recordings[kind] = None
        elif recordings[kind] is None:
            recordings[kind] = Recording(self._gpu, sequence)
        return recordings.get(kind)


class Recording:
    def __init__(self, gpu: Driver, sequence: Sequence[Work]) -> None:
        """Runs nothing."""
        self._gpu, self._work = gpu, list(sequence)
        with _no_collection():
            graph, self._nodes = _capture(gpu, sequence)
        # The graph stays, since the replay's nodes are known by the graph's.
        self._own("cuGraphDestroy", graph)
        _check_nodes(gpu, graph, {int(node) for node in self._nodes if node is not None})
        self._replay = gpu.call("cuGraphInstantiate", graph, 0)
        self._own("cuGraphExecDestroy", self._replay)

    def replay(self, sequence: Sequence[Work]) -> None:
        for index, work in enumerate(sequence):
            if work != self._work[index]:
                work.revise(self._gpu, self._replay, self._nodes[index])
                self._work[index] = work
        self._gpu.call("cuGraphLaunch", self._replay, self._gpu.stream)

    def _own(self, destroy: str, handle: Any) -> None:
        weakref.finalize(self, _destroy, self._gpu, destroy, handle).atexit = False


def _destroy(gpu: Driver, call: str, handle: Any) -> None:
    if not gpu.is_inherited:
        gpu.call(call, handle)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing a dropped model's session waits for the whole GPU, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _capture(gpu: Driver, sequence: Sequence[Work]) -> tuple[Any, list[Any]]:
    """The graph, and the one node of each piece of work that is no pass."""
    # Relaxed, so that the host's other threads may use CUDA meanwhile.
    mode, nodes = gpu.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED, []
    gpu.call("cuStreamBeginCapture", gpu.stream, mode)
    try:
        for work in sequence:
            work.start(gpu)
            nodes.append(None if isinstance(work, Pass) else _last_node(gpu))
    except BaseException:
        with contextlib.suppress(GpuError):  # an invalid capture ends with an error
            gpu.call("cuGraphDestroy", gpu.call("cuStreamEndCapture", gpu.stream))
        raise
    return gpu.call("cuStreamEndCapture", gpu.stream), nodes


def _last_node(gpu: Driver) -> Any:
    _status, _id, _graph, (node,), *_ = gpu.results("cuStreamGetCaptureInfo", gpu.stream)
    return gpu.driver.CUgraphNode(int(node))  # the list may point into the driver's own memory


def _check_nodes(gpu: Driver, graph: Any, ours: set[int]) -> None:
    """A pass that works on the host, or uploads from memory that it then reuses, would replay
    with other values. Both record without an error.
    """
    types = gpu.driver.CUgraphNodeType
    nodes, _ = gpu.results("cuGraphGetNodes", graph, gpu.call("cuGraphGetNodes", graph, 0))
    for node in nodes:
        kind = gpu.call("cuGraphNodeGetType", node)
        if kind == types.CU_GRAPH_NODE_TYPE_HOST:
            raise GpuError("one of its operators calls the host in every pass")
        is_copy = kind == types.CU_GRAPH_NODE_TYPE_MEMCPY and int(node) not in ours
        if is_copy and not _stays_on_gpu(gpu, gpu.call("cuGraphMemcpyNodeGetParams", node)):
            raise GpuError("one of its operators copies to or from the host in every pass")


def _stays_on_gpu(gpu: Driver, copy: Any) -> bool:
    types, attributes = gpu.driver.CUmemorytype, gpu.driver.CUpointer_attribute

    def is_on_gpu(kind: Any, address: Any) -> bool:
        if kind == types.CU_MEMORYTYPE_UNIFIED:  # for pageable memory this fails, and gives None
            question = attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
            _, kind = gpu.driver.cuPointerGetAttribute(question, int(address))
        return bool(kind == types.CU_MEMORYTYPE_DEVICE)

    source, target = (copy.srcMemoryType, copy.srcDevice), (copy.dstMemoryType, copy.dstDevice)
    return is_on_gpu(*source) and is_on_gpu(*target)
