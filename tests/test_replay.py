"""The queue that turns a frame's work into CUDA graphs, over a fake driver that does the work."""

import gc
import threading

import numpy as np
import pytest

from edge_tta.kernels.cuda import Gpu
from edge_tta.kernels.replay import Pass, Recorder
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
