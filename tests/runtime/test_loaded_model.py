"""A loaded model whose bundle is copied over, or whose process forks."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.formats import bundle
from edge_tta.runtime.cpu import Device
from edge_tta.runtime.engine import Engine
from support import export_module, frames, pytorch

START = """
import os, signal, sys, threading
from pathlib import Path
import numpy as np
import edge_tta

path = Path(sys.argv[1])
frame = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)

def answers(camera):
    return [camera(frame).logits for _ in range(3)]
"""


def succeed(script, path):
    """In a process of its own, since the faults are SIGBUS and a hang."""
    command = [sys.executable, "-c", START + script, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """ONNX Runtime keeps reading a weight that it doesn't pack, such as the one added here."""
    torch = pytorch()
    nn = torch.nn
    torch.manual_seed(0)

    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.values = nn.Parameter(torch.randn(1, 32, 16, 16))

        def forward(self, x):
            return (x * self.values).tanh()

    layers = nn.Conv2d(3, 32, 1), nn.BatchNorm2d(32), Positions(), nn.Flatten(), nn.Linear(8192, 4)
    return export_module(nn.Sequential(*layers).eval(), tmp_path_factory.mktemp("large") / "m.tta")


@pytest.fixture
def path(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model.tta")


def test_a_model_goes_on_when_its_files_are_cut_short(path):
    script = """
model = edge_tta.load(path, "cpu")
expected, camera = answers(model.adapter("tent", window=1)), model.adapter("tent", window=1)
for file in path.iterdir():
    file.write_bytes(b"")
np.testing.assert_array_equal(answers(camera), expected)
"""
    succeed(script, path)


def test_every_graph_opens_from_a_copy_of_all_the_weights_that_it_names(path):
    onnx, read, external = pytest.importorskip("onnx"), bundle.Bundle.read(path), set()
    for graph in read.manifest.graphs.values():
        tensors = onnx.load(path / graph.file, load_external_data=False).graph.initializer
        named = {e.value for t in tensors for e in t.external_data if e.key == "location"}
        with read.graph_copy(graph) as copy:
            assert {file.name for file in copy.parent.iterdir()} == {graph.file, *named}
            assert not any((copy.parent / name).samefile(path / name) for name in named)
        assert not copy.parent.exists()
        external |= named
    assert external >= {"forward.weights", "backward.weights"}


def test_a_graph_that_opens_later_refuses_other_weights(path):
    engine = Engine(bundle.Bundle.read(path), 1, Device())
    (path / "backward.weights").write_bytes(bytes((path / "backward.weights").stat().st_size))
    with pytest.raises(EdgeTTAError, match="changed since it was loaded"):
        engine.session("backward")


def test_a_model_loads_with_no_room_for_a_copy(path, monkeypatch, caplog):
    expected = edge_tta.load(path).adapter("frozen")(frames(1)[0]).logits
    monkeypatch.setattr(tempfile, "tempdir", str(path / "absent"))
    for folders, warns in ((bundle.SCRATCH_FOLDERS, not Path("/dev/shm").is_dir()), ([None], True)):
        monkeypatch.setattr(bundle, "SCRATCH_FOLDERS", folders)
        found = edge_tta.load(path).adapter("frozen")(frames(1)[0]).logits
        np.testing.assert_array_equal(found, expected)
        assert ("Set TMPDIR" in caplog.text) == warns


def test_a_forked_child_may_use_a_model_or_drop_it(batch_bundle):
    script = """
import gc
from edge_tta.formats.bundle import Bundle
from edge_tta.runtime.cpu import Device
from edge_tta.runtime.engine import Engine
from edge_tta.kernels import NumpyKernels

class Elsewhere(Device):
    name = "cuda"

model = edge_tta.load(path, "cpu", threads=3)
camera, twin, busy = (model.adapter("tent", window=1, lr=0.1) for _ in range(3))
answers(camera), answers(twin)
expected = answers(twin)
on_gpu = edge_tta.Model(Engine(Bundle.read(path), 3, Elsewhere()), NumpyKernels())
gpu_camera = on_gpu.adapter("tent")
holder = threading.Thread(target=busy._lock.__enter__)
holder.start(), holder.join()

def refused(call, reason):
    try:
        call()
    except edge_tta.EdgeTTAError as error:
        return reason in str(error) and "after the fork" in str(error)

for uses in (False, True):
    if os.fork() == 0:
        signal.alarm(30)
        if uses:
            np.testing.assert_array_equal(answers(camera), expected)
            assert refused(lambda: busy(frame), "another thread")
            assert refused(lambda: gpu_camera(frame), "GPU") and refused(on_gpu.adapter, "GPU")
        del model, camera, twin, busy, on_gpu, gpu_camera
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
np.testing.assert_array_equal(answers(camera), expected)
"""
    succeed(script, batch_bundle)
