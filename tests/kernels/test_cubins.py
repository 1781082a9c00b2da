"""Compiled kernels: in the bundle, through the launcher, and what a frame asks of the driver."""

import gc
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import interface, network, triton_catalogue
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.gpu.cuda import Gpu, GpuError
from edge_tta.kernels.gpu.replay import Pass, Recorder
from edge_tta.model import Model
from edge_tta.runtime import choice, cuda
from edge_tta.runtime.cpu import Device
from edge_tta.runtime.cuda_graphs import FUSED, STOCK
from edge_tta.runtime.engine import Engine
from fake_driver import FakeDriver, Status
from support import ROOT, export_module, frames, statistics_weights

TARGETS = ["sm_87", "sm_90", "sm_110"]


@pytest.fixture(scope="module")
def bundle(batch_net, tmp_path_factory):
    path = tmp_path_factory.mktemp("cubins") / "model.tta"
    return export_module(batch_net, path, targets=TARGETS, calibrate=frames(70, seed=5))


@pytest.fixture(scope="module")
def entries(bundle):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, ROOT / "tests/entry_points.py", *TARGETS]
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.fixture
def gpu(entries, monkeypatch):
    fake = Gpu(FakeDriver(entries["sm_87"]))
    monkeypatch.setattr(cuda, "first_gpu", lambda: fake)
    monkeypatch.delenv("TRITON_INTERPRET")
    return fake


def all_on(gpu, bundle):
    """As on CUDA: the graphs read and write the GPU's memory, which here the CPU can reach."""

    class OnTheStream(Device):
        def bind(self, *arguments):
            run = super().bind(*arguments)
            work = Pass(lambda: gpu.driver.on_stream(run), recorder)
            return lambda: gpu.queue(work)

    device, opened, recorder = OnTheStream(), Bundle.read(bundle), Recorder(True, pytest.fail)
    device.memory, device.wait = gpu, gpu.wait
    return Model(Engine(opened, 1, device, STOCK), choice.open_kernels(opened, "auto", "cuda"))


def without_triton(monkeypatch):
    monkeypatch.setattr(choice, "find_spec", lambda name: None)


@pytest.mark.parametrize("target", TARGETS)
def test_the_launcher_packs_what_the_ptx_takes(target, bundle, entries):
    code = cubins.read(bundle / cubins.file_name(target))
    driver = FakeDriver(entries[target])
    driver.interpret = False
    launch = cubins.CubinLaunch(gpu := Gpu(driver), code)
    assert {key.partition("/")[0] for key in code} == entries[target].keys()
    for name, entry in entries[target].items():
        assert entry["target"] == target
        examples = {"u64": 0x7F00_0000_0000, "u32": -1000, "f32": 0.25}
        arguments = [examples[kind] + index for index, kind in enumerate(entry["types"][:-2])]
        launch(name, entry["block"], 1, *arguments)
        gpu.wait()
        assert driver.launched.pop() == (name, arguments)


def test_the_abi_is_raised_when_the_programs_change():
    """If a program takes or does anything new, raise cubins.ABI. Then record both here."""
    sources = b"".join(Path(module.__file__).read_bytes() for module in triton_catalogue.MODULES)
    assert (interface.SCORE_SCALARS, interface.LARGEST, interface.TINY) == (9, 1e18, 1e-12)
    assert interface.SPREAD_BLOCKS == 1024
    assert (cubins.ABI, hashlib.sha256(sources).hexdigest()[:12]) == (2, "eb08cfd63d7a")


@pytest.mark.parametrize(
    ("method", "window"), [("tent", 2), ("eata", 2), ("eata", 64), ("auto", 2), ("sar", 2)]
)
def test_what_a_frame_asks_of_the_gpu(method, window, gpu, bundle, monkeypatch):
    without_triton(monkeypatch)
    options = {"window": window, "lr": 0.01, **({"reset": "asr"} if method == "eata" else {})}
    camera = all_on(gpu, bundle).adapter(method, **options)
    twin = edge_tta.load(bundle, "cpu", "numpy", 1).adapter(method, **options)
    counts, downloads, weights = gpu.driver.counts, 0, statistics_weights(camera)
    # Shifted, so that auto wakes, but not dim: a dim picture is uploaded again, stretched.
    clean = np.array(frames(90 if method == "auto" else 14 + window))  # auto waits for statistics
    for index, frame in enumerate(np.where(clean > 40, 255, 0).astype(np.uint8)):
        counts.clear()
        weights.clear()
        before = camera.stats
        np.testing.assert_allclose(camera(frame).logits, twin(frame).logits, atol=2e-3)
        after = camera.stats
        if index < 4 or after.resets > before.resets or after.health != before.health:
            continue
        passes = after.forward_passes - before.forward_passes
        assert not counts["cuMemAlloc"] + counts["cuMemHostAlloc"] + counts["cuModuleLoadData"]
        # Reports are written straight to the host, so only auto's centre is ever downloaded.
        downloads += counts["cuMemcpyDtoHAsync"]
        if method != "sar" or passes == 1:
            assert counts["uploads"] == 1
            outlier = any(weight < 1 for weight in weights)
            assert 1 <= counts["launches"] <= 4 + outlier
            # ASR's source model has a verdict of its own, on every second frame.
            verdicts = passes if method == "eata" and before.learned_frames % 2 == 0 else 1
            assert 1 <= counts["waits"] - counts["cuMemcpyDtoHAsync"] <= 1 + verdicts
    assert downloads <= (len(clean) // 16 if method == "auto" else 0)
    assert camera.stats.updates == twin.stats.updates > 0


@pytest.mark.parametrize(("method", "window"), [("tent", 1), ("eata", 3)])
def test_a_steady_frame_is_one_upload_and_two_replays(method, window, gpu, bundle):
    """Two cameras take turns, so every address and rate in a recording has to be revised."""
    models = all_on(gpu, bundle), edge_tta.load(bundle, "cpu", "numpy", 1)
    pairs = [[m.adapter(method, window=window, lr=lr) for m in models] for lr in (0.01, 0.003)]
    counts, replayed = gpu.driver.counts, []
    for index, frame in enumerate(frames(48)):
        camera, twin = pairs[index % 2]
        counts.clear()
        np.testing.assert_allclose(camera(frame).logits, twin(frame).logits, atol=2e-3)
        direct = counts["cuLaunchKernel"] + counts["cuMemcpyHtoDAsync"]
        replayed.append((counts["uploads"], counts["cuGraphLaunch"], direct) == (1, 2, 0))
    assert all(replayed[-12:])
    for camera, twin in pairs:
        assert camera.stats.updates
        np.testing.assert_allclose(camera.parameters, twin.parameters, atol=1e-4)


def test_a_fixed_camera_learns_the_same_remedy_on_the_gpu(gpu, bundle):
    scene = cv2.resize(frames(1, side=4)[0], (16, 16), interpolation=cv2.INTER_NEAREST)
    day = [np.hstack([scene[:, :10], subject[:, 10:]]) for subject in frames(32, seed=1)]
    models = all_on(gpu, bundle), edge_tta.load(bundle, "cpu", "numpy", 1)
    camera, twin = (model.adapter() for model in models)
    for frame in day + [cv2.GaussianBlur(frame, (0, 0), 1.5) // 4 for frame in day * 3]:
        np.testing.assert_allclose(camera(frame).logits, twin(frame).logits, atol=2e-3)
    assert camera.stats.health.active and camera.stats.updates == twin.stats.updates > 0


def test_a_budget_makes_only_its_own_stream_wait_for_passes(gpu, bundle):
    model, waits = all_on(gpu, bundle), []
    plain, budgeted = model.adapter("tent"), model.adapter("tent", budget=1000)
    for camera in (budgeted, plain, budgeted, plain):
        before = gpu.waits
        camera.predict(frames(4)[len(waits)])
        waits.append(gpu.waits - before)
    assert waits[2:] == [2, 1]


@pytest.mark.parametrize("target", TARGETS)
def test_a_bundle_has_code_for_its_graphs_and_none_of_this_machines_paths(target, bundle):
    code = cubins.read(bundle / cubins.network_file_name(target))
    assert sorted(code) == FUSED.programs(Bundle.read(bundle).manifest.graphs)
    for name in cubins.file_name(target), cubins.network_file_name(target):
        assert str(Path(interface.__file__).parent).encode() not in (bundle / name).read_bytes()


def test_the_networks_abi_is_raised_when_its_programs_change():
    """If one takes or does anything new, raise NETWORK_ABI. Then record both here."""
    folder = Path(network.__file__).parent
    names = "activations", "layers", "sites", "tiles"
    sources = b"".join((folder / f"{name}.py").read_bytes() for name in names)
    assert (network.TOTAL_WIDTH, len(network.Activation)) == (128, 8)
    assert (network.ABI, hashlib.sha256(sources).hexdigest()[:12]) == (1, "84c37e344a20")


def test_gpu_memory_is_freed_with_its_adapter(gpu, bundle):
    model = all_on(gpu, bundle)
    model.adapter("tent")(frames(1)[0])
    gc.collect()
    held = len(gpu.driver.memory)
    camera = model.adapter("tent")
    assert len(gpu.driver.memory) > held
    del camera
    gc.collect()
    assert len(gpu.driver.memory) == held


@pytest.mark.parametrize("method", ["tent", "roid", "adacontrast"])
def test_graphs_on_the_cpu_with_kernels_on_the_gpu(method, gpu, bundle):
    cameras = [
        edge_tta.load(bundle, "cpu", kernels, 1).adapter(method, window=1, lr=0.01)
        for kernels in ("triton", "numpy")
    ]
    start = cameras[0].parameters
    for frame in frames(4):
        for camera in cameras:
            camera(frame)
    assert gpu.driver.launched and not np.array_equal(cameras[0].parameters, start)
    np.testing.assert_allclose(cameras[0].parameters, cameras[1].parameters, atol=1e-5)


def test_missing_code_is_compiled_if_triton_is_here(gpu, batch_bundle, caplog):
    with caplog.at_level("INFO", "edge_tta"):
        assert edge_tta.load(batch_bundle, "cpu", "triton").kernels == "triton"
    gpu.wait()
    assert "Compiling" in caplog.text and gpu.driver.launched


@pytest.mark.parametrize("cause", ["no code for this GPU", "another release"])
def test_missing_code_says_how_to_get_it(cause, gpu, bundle, batch_bundle, monkeypatch, caplog):
    without_triton(monkeypatch)
    monkeypatch.setattr(cubins, "ABI", cubins.ABI + 1)
    path = bundle if cause == "another release" else batch_bundle
    with pytest.raises(EdgeTTAError, match=f"{cause}.*--target sm_87"):
        edge_tta.load(path, "cpu", "triton")
    assert choice.open_kernels(Bundle.read(path), "auto", "cuda").name == "numpy"
    assert "--target sm_87" in caplog.text


def test_code_of_abi_1_is_never_launched(gpu, bundle, tmp_path, monkeypatch, caplog):
    copy = shutil.copytree(bundle, tmp_path / "copy.tta")
    read, path = Bundle.read(copy), copy / cubins.file_name("sm_87")
    code = cubins.read(path)
    with monkeypatch.context() as patch:
        patch.setattr(cubins, "ABI", 1)
        cubins.write(path, code)
    older = Bundle.write(copy, read.manifest, read.arrays)
    with caplog.at_level("INFO", "edge_tta"):
        assert choice.open_kernels(older, "auto", "cuda").name == "triton"
    assert "Compiling, since the bundle's code for sm_87 is for another release" in caplog.text
    without_triton(monkeypatch)
    assert choice.open_kernels(older, "auto", "cuda").name == "numpy"


def test_damaged_code_is_never_loaded(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy.tta")
    with (copy / cubins.file_name("sm_90")).open("r+b") as file:
        file.seek(-9, os.SEEK_END)
        file.write(b"spoiled")
    with pytest.raises(EdgeTTAError, match=r"kernels-sm_90\.safetensors fails its checksum"):
        edge_tta.load(copy)


@pytest.mark.parametrize(
    ("target", "message"),
    [("orin", "takes a compute capability"), ("../sm_87", "takes"), ("sm_99", "cannot compile")],
)
def test_a_bad_target_is_refused(target, message, batch_net, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        export_module(batch_net, tmp_path / "model.tta", targets=target)
    assert not list(tmp_path.iterdir())


def test_a_gpu_that_fails_later_raises_our_error(gpu, bundle):
    model = edge_tta.load(bundle, "cpu", "triton")
    gpu.driver.status = Status.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(EdgeTTAError, match="Free some GPU memory"):
        model.adapter("tent")
    gpu.driver.status = Status.CUDA_SUCCESS


def test_a_driver_error_names_its_cause():
    with pytest.raises(GpuError, match=r"CUDA_ERROR_NO_DEVICE in cuInit.*CUDA_VISIBLE_DEVICES"):
        Gpu(FakeDriver(status=Status.CUDA_ERROR_NO_DEVICE))
