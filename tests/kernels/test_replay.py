"""The queue that turns a frame's work into CUDA graphs, over a fake driver that does the work."""

import ctypes
import gc
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from edge_tta.formats.manifest import Graph, Tensor
from edge_tta.kernels.gpu.cuda import Gpu
from edge_tta.kernels.gpu.replay import Pass, Recorder
from edge_tta.runtime import cuda
from edge_tta.runtime.cpu import Tensors
from fake_driver import STREAM, FakeDriver


@pytest.fixture
def gpu():
    return Gpu(FakeDriver())


class Relay:
    """A frame goes up, a pass copies it on, and a copy of ours takes it to the caller's buffer."""

    def __init__(self, gpu, also=lambda: None, record=True):
        self.gpu, self.reasons = gpu, []
        self.inbox, result = gpu.inbox(4, np.float32), gpu.zeros(4)
        self.result, source = result, self.inbox.address

        def run():
            gpu.driver.cuMemcpyDtoDAsync(result.address, source, 16, STREAM)
            also()

        self.work = Pass(run, Recorder(record, self.reasons.append))

    def check(self, value, target):
        self.inbox.write(np.full(4, value))
        self.gpu.queue(self.work)
        target.copy_from(self.result)
        assert target.read().tolist() == [value] * 4


def test_replays_follow_changing_values_and_addresses(gpu):
    relay, targets = Relay(gpu), [gpu.zeros(4) for _ in range(3)]
    for value in range(12):
        relay.check(value, targets[value % 3])
    assert gpu.driver.counts["cuStreamBeginCapture"] == 1
    assert gpu.driver.counts["cuGraphLaunch"] == 9 and not relay.reasons


def test_nothing_is_recorded_when_that_is_off(gpu):
    relay, target = Relay(gpu, record=False), gpu.zeros(4)
    for value in range(8):
        relay.check(value, target)
    assert not gpu.driver.counts["cuStreamBeginCapture"] and not relay.reasons


@pytest.mark.parametrize("fault", ["to or from the host", "calls the host", "not now"])
def test_a_pass_that_cannot_be_recorded_says_why_once_and_still_runs(fault, gpu):
    driver, table, target = gpu.driver, np.zeros(4, np.float32), gpu.zeros(4)

    def misbehave():
        if fault == "to or from the host":
            driver.cuMemcpyHtoDAsync(target.address, table.ctypes.data, 16, STREAM)
        elif fault == "calls the host":
            driver.on_stream(lambda: None, "a host function")
        elif driver.captured is not None:
            raise RuntimeError(fault)

    relay = Relay(gpu, misbehave)
    for value in range(8):
        relay.check(value, target)
    assert len(relay.reasons) == 1 and fault in relay.reasons[0]
    gc.collect()
    assert not driver.counts["cuGraphLaunch"] and not driver.graphs


def test_a_second_upload_does_not_overwrite_one_that_is_waiting(gpu):
    inbox, first = gpu.inbox(4, np.uint8), gpu.zeros(4, np.uint8)
    inbox.write(np.full(4, 1))
    first.copy_from(inbox)
    inbox.write(np.full(4, 2))
    assert (first.read()[0], inbox.read()[0]) == (1, 2)


def test_memory_dropped_during_a_capture_is_freed_after_it(gpu):
    spare, target = [gpu.zeros(4)], gpu.zeros(4)
    address = spare[0].address
    relay = Relay(gpu, lambda: gpu.driver.captured is None or spare.clear())
    for value in range(6):
        relay.check(value, target)
    assert not spare and not relay.reasons and address not in gpu.driver.memory


def test_work_keeps_its_order_across_threads(gpu):
    one, two, three = gpu.of([5]), gpu.zeros(1), gpu.zeros(1)
    thread = threading.Thread(target=two.copy_from, args=[one])
    thread.start()
    thread.join()
    three.copy_from(two)
    assert three.read()[0] == 5


def test_recordings_go_with_their_pass(gpu):
    relay, target = Relay(gpu), gpu.zeros(4)
    for value in range(5):
        relay.check(value, target)
    assert gpu.driver.graphs
    del relay
    gc.collect()
    assert not gpu.driver.graphs


def test_the_error_that_a_failed_capture_leaves_behind_fails_no_frame(gpu):
    last_error, target = [], gpu.zeros(4)

    def as_the_provider_does():
        if gpu.driver.captured is not None:
            last_error.append("not while capturing")
            raise RuntimeError(last_error[0])
        if last_error:
            raise RuntimeError(last_error.pop())

    relay = Relay(gpu, as_the_provider_does)
    for value in range(8):
        relay.check(value, target)
    assert relay.reasons == ["not while capturing"]


def test_no_garbage_is_collected_during_a_capture(gpu):
    seen, target = set(), gpu.zeros(4)
    relay = Relay(gpu, lambda: seen.add((gpu.driver.captured is not None, gc.isenabled())))
    for value in range(6):
        relay.check(value, target)
    assert seen == {(False, True), (True, False)} and gc.isenabled()


class SessionOnTheCpu:
    """Doubles its input. As in ONNX Runtime, the CPU gets its copy when the input is bound."""

    output_place = "Cuda"

    def __init__(self, path, options, *providers, **settings):
        self.profile = Path(options.profile_file_prefix)

    def get_providers(self):
        return [cuda.PROVIDER]

    def get_outputs(self):
        return [SimpleNamespace(name="y")]

    def get_output_memory_infos(self):
        return [SimpleNamespace(name=self.output_place)]

    def io_binding(self):
        def floats(location):
            return np.ctypeslib.as_array((ctypes.c_float * 4).from_address(location[-1]))

        bound = SimpleNamespace()
        bound.bind_input = lambda *location: setattr(bound, "x", floats(location).copy())
        bound.bind_output = lambda *location: setattr(bound, "y", floats(location))
        return bound

    def run_with_iobinding(self, bound, options=None):
        bound.y[:] = 2 * bound.x

    def end_profiling(self):
        node = {"name": "double", "args": {"op_name": "Mul", "provider": "CPUExecutionProvider"}}
        self.profile.write_text(json.dumps([node]))
        return self.profile


@pytest.mark.parametrize("place", ["Cuda", "CudaPinned"])
def test_a_node_on_the_cpu_reads_each_frames_own_input(place, gpu, monkeypatch, caplog):
    monkeypatch.setattr(SessionOnTheCpu, "output_place", place)
    monkeypatch.setattr(cuda, "open_gpu", lambda: gpu)
    monkeypatch.setattr(cuda, "has_provider", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", SessionOnTheCpu)
    x, y = Tensor("x", "pixels", "float32", (4,)), Tensor("y", "logits", "float32", (4,))
    device, tensors = cuda.Cuda(), Tensors(gpu, [x, y], {})
    session = device.open("model.onnx", onnxruntime.SessionOptions(), replayed=True)
    run = device.bind(session, Graph("model.onnx", (), (x,), (y,)), tensors)
    for value in range(1, 7):
        tensors.buffer(x).write(np.full(4, value))
        run()
        assert tensors.buffer(y).read().tolist() == [2 * value] * 4
    assert caplog.text.count("Mul 'double'") == 1
