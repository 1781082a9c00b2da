"""Each device against the CPU, and what a user is told when one does not work."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edge_tta
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import NumpyKernels
from edge_tta.methods.registry import METHODS
from edge_tta.runtime import choice, cuda
from edge_tta.runtime.source import SourceParameters
from gpus import REAL_PAIRS, WEBGPU, load_on
from support import SIDE, assert_close_to_largest, cli, frames, write_images

NO_VISIBLE_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module", params=[WEBGPU, *REAL_PAIRS])
def model(request, batch_bundle):
    return load_on(request.param, batch_bundle)


def test_no_input_goes_stale_on_the_device(model, batch_model):
    """Each round changes one input alone, so that an old copy of it would show."""
    workspaces = [each.engine.borrow() for each in (model, batch_model)]
    memories = [each.source.kernels.memory for each in (model, batch_model)]
    width = workspaces[0].buffer("feature").size
    affine = SourceParameters(batch_model.engine.bundle, NumpyKernels()).affine.read()
    first = {"image": frames(1)[0], "affine": affine, "dz": np.arange(10), "df": np.zeros(width)}
    second = {"image": frames(2)[1], "affine": -affine, "dz": np.ones(10), "df": np.ones(width)}
    inputs, last = first, None
    for name in [None, *first, *first]:
        if name:
            inputs = {**inputs, name: (first if inputs[name] is second[name] else second)[name]}
        results = []
        for workspace, memory in zip(workspaces, memories, strict=True):
            workspace.show(inputs["image"])
            logits = workspace.forward(memory.of(inputs["affine"])).read()
            gradient = workspace.backward(memory.of(inputs["dz"]), memory.of(inputs["df"])).read()
            others = workspace.moments().read(), workspace.buffer("feature").read()
            results.append([logits, *others, gradient])
        for actual, expected in zip(*results, strict=True):
            assert_close_to_largest(actual, expected, 1e-4)
        assert last is None or np.abs(gradient - last).max() > 0.01 * np.abs(last).max()
        last = gradient


@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_with_the_cpu(method, model, batch_model):
    cameras = [each.adapter(method, window=2, lr=0.01) for each in (model, batch_model)]
    for index, frame in enumerate(frames(12)):
        if index == 6:
            for camera in cameras:
                camera.reset()
        assert_close_to_largest(*(camera(frame).logits for camera in cameras), 1e-3)
    np.testing.assert_allclose(cameras[0].parameters, cameras[1].parameters, atol=1e-4)
    assert cameras[0].stats.backward_passes == cameras[1].stats.backward_passes
    assert cameras[0].stats.updates or method not in ("tent", "roid", "adacontrast")


def test_a_camera_that_comes_after_a_dropped_one_learns_the_same(model):
    """It inherits recordings whose first buffers have been freed."""
    results = []
    for _ in range(2):
        camera = model.adapter("tent", window=1, lr=0.01)
        for frame in frames(8):
            camera(frame)
        results.append(camera.parameters)
        del camera
        gc.collect()
    np.testing.assert_allclose(*results, atol=1e-5)


def test_cameras_on_threads_match_cameras_alone(model):
    def adapt(seed):
        camera = model.adapter("tent", window=1, lr=0.01)
        for frame in frames(10, seed):
            camera(frame)
        assert camera.stats.updates == 10
        return camera.parameters

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(adapt, range(3)))
    np.testing.assert_allclose(together, [adapt(seed) for seed in range(3)], atol=1e-5)


def test_cuda_without_a_gpu_exits_2_and_auto_says_why(batch_bundle, tmp_path):
    source = write_images(tmp_path / "frames", frames(2, side=SIDE))
    run = cli("run", batch_bundle, source, "--device", "cuda", env=NO_VISIBLE_GPU)
    assert run.returncode == 2 and "Traceback" not in run.stderr
    assert "Cannot use cuda: " in run.stderr and "NVIDIA driver" in run.stderr
    run = cli("run", batch_bundle, source, env=NO_VISIBLE_GPU)
    assert run.returncode == 0 and "Device auto chose cpu: " in run.stderr


def test_auto_warns_when_a_cuda_build_cannot_use_its_gpu(batch_bundle, monkeypatch, caplog):
    def broken(*settings):
        raise edge_tta.EdgeTTAError("cuDNN is missing")

    monkeypatch.setattr(cuda, "has_provider", lambda: True)
    monkeypatch.setattr(cuda, "Cuda", broken)
    with caplog.at_level("INFO", "edge_tta"):
        assert (
            choice.open_engine(Bundle.read(batch_bundle), "auto", "auto", 1, True).device == "cpu"
        )
    warning, chosen = caplog.records
    assert (warning.levelname, warning.message) == ("WARNING", "Cannot use cuda: cuDNN is missing.")
    assert chosen.message == "Device auto chose cpu: CUDA does not work here."
