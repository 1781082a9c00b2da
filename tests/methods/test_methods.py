"""What the traces leave out: BatchNorm, short windows, few classes, empty selections and auto."""

import logging

import numpy as np
import pytest
import torch

import edge_tta
from edge_tta.formats.bundle import Bundle
from support import (
    LEARNING_METHODS,
    assert_close_to_largest,
    assert_same_state,
    export_module,
    frames,
    learned_state,
    tensor_of,
    tiny_net,
    write_images,
)
from torch_methods import TorchMethod, fisher_of

CLEAN = frames(150, seed=7)


@pytest.fixture(scope="module")
def calibrated(batch_net, tmp_path_factory):
    return export_module(batch_net, tmp_path_factory.mktemp("c") / "model.tta", calibrate=CLEAN)


def dimmed(count, seed=0):
    return [frame // 2 + 40 for frame in frames(count, seed)]


def test_calibration_measures_fisher_and_statistics(batch_net, calibrated):
    bundle = Bundle.read(calibrated)
    assert bundle.manifest.calibration_frames == 150
    assert_close_to_largest(bundle.arrays["fisher"], fisher_of(batch_net, CLEAN).numpy(), 1e-4)
    with torch.no_grad():
        x = batch_net[0][0](torch.cat([tensor_of(frame) for frame in CLEAN]))
    expected = torch.stack([x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)]).numpy()
    assert_close_to_largest(bundle.arrays["calibration_statistics"][:, :6], expected, 1e-4)


def test_class_folders_and_a_short_last_batch_do_not_inflate_fisher(batch_net, tmp_path):
    clean = frames(257, seed=7)
    classes = [int(batch_net(tensor_of(frame)).argmax()) for frame in clean]
    (tmp_path / "clean").mkdir()
    for label in set(classes):
        members = [frame for frame, own in zip(clean, classes, strict=True) if own == label]
        write_images(tmp_path / "clean" / str(label), members)
    bundle = export_module(batch_net, tmp_path / "model.tta", calibrate=tmp_path / "clean")
    ratio = Bundle.read(bundle).arrays["fisher"].mean() / fisher_of(batch_net, clean[:256]).mean()
    assert 0.6 < ratio < 1.6


@pytest.mark.parametrize(("window", "kernels"), [(1, "numpy"), (7, "numpy"), (3, "triton")])
@pytest.mark.parametrize("method", ["stats", "tent", "eta", "eata", "sar"])
def test_batch_norm_matches_a_second_implementation(method, window, kernels, batch_net, calibrated):
    lr = 2e-4 * window
    fisher = 20 * fisher_of(batch_net, CLEAN) if method == "eata" else None
    expected = TorchMethod(batch_net, method, window, lr, fisher, 2 if method == "sar" else None)
    model = edge_tta.load(calibrated, kernels=kernels, threads=1)
    camera = model.adapter(method, window=window, lr=lr, beta=20.0)
    start = camera.parameters
    for frame in dimmed(200 if kernels == "numpy" else 30):  # 200 reaches the slowest rate
        np.testing.assert_allclose(camera(frame).logits, expected(frame), atol=2e-3)
    assert camera.stats.updates == expected.updates
    assert (expected.updates > 1) == (method != "stats")
    np.testing.assert_allclose(camera.parameters - start, expected.parameters - start, atol=2e-5)


def test_frozen_is_the_source_model_and_stays_so(batch_net, batch_model):
    camera = batch_model.adapter("frozen")
    for frame in dimmed(70):
        expected = batch_net(tensor_of(frame))[0].detach().numpy()
        np.testing.assert_allclose(camera(frame).logits, expected, atol=1e-4)
    assert camera.stats == edge_tta.Stats(70, 0, 0, 70, 0, 0, 0, 0, camera.stats.health)


@pytest.mark.parametrize("all_layers", [False, True])
def test_sar_leaves_the_top_alone_unless_told(all_layers, group_net, tmp_path):
    bundle = export_module(group_net, tmp_path / "model.tta", all_layers=all_layers)
    camera = edge_tta.load(bundle).adapter("sar", window=4, lr=0.01)
    start = camera.parameters
    for frame in frames(20):
        camera(frame)
    moved = camera.parameters != start
    assert moved[:-8].all() and moved[-8:].tolist() == [all_layers] * 8


@pytest.mark.parametrize("method", ["eta", "sar"])
def test_an_empty_selection_takes_no_step_and_no_backward_pass(method, group_model):
    frozen = group_model.adapter("frozen")
    by_confidence = sorted(frames(200), key=lambda frame: frozen(frame).confidence)
    camera = group_model.adapter(method, window=4, lr=1e-3)
    for frame in by_confidence[-4:]:
        camera(frame)
    before, state = camera.stats, learned_state(camera)
    assert before.updates == 1 and state["parameters.velocity"].any()
    for frame in by_confidence[:12]:
        camera(frame)
    assert (camera.stats.updates, camera.stats.backward_passes) == (1, before.backward_passes)
    after = learned_state(camera)
    seen = {"parameters.frames": 16, "scores.last_deviation": after["scores.last_deviation"]}
    assert_same_state(after, {**state, **seen})


def test_without_calibration_fisher_comes_from_the_first_frames(group_net, group_model, caplog):
    with caplog.at_level(logging.WARNING):
        camera = group_model.adapter("eata", window=256)
    assert "first 128 frames" in caplog.text and "--calibrate" in caplog.text
    stream = frames(200)
    for frame in stream:
        camera(frame)
    expected = fisher_of(group_net, stream[:128]).numpy()
    assert_close_to_largest(learned_state(camera)["fisher.values"], expected, 1e-4)


def test_the_penalty_from_first_frames_holds_theta_back(group_model):
    def drift(method):
        camera = group_model.adapter(method, window=8, lr=1e-3)
        start = camera.parameters
        for frame in frames(400):
            camera(frame)
        return np.linalg.norm(camera.parameters - start)

    assert drift("eata") < drift("eta") / 3


@pytest.mark.parametrize("classes", [2, 10])
def test_filters_scale_with_few_classes(classes, tmp_path):
    model = edge_tta.load(export_module(tiny_net("group", classes), tmp_path / "model.tta"))
    for method in ("eta", "sar", "auto"):
        camera = model.adapter(method, window=1)
        for frame in frames(150):
            camera(frame)
        early = camera.stats.accepted_frames
        for frame in frames(150, seed=1):
            camera(frame)
        assert 15 < camera.stats.accepted_frames - early < 140, method
        assert camera.stats.resets == 0, method


@pytest.mark.parametrize("method", LEARNING_METHODS)
@pytest.mark.parametrize("reset", ["periodic", "asr"])
def test_odd_streams_keep_every_value_finite(method, reset, batch_model):
    camera = batch_model.adapter(method, window=1, reset=reset, period=150)
    black, white = (np.full((16, 16, 3), level, np.uint8) for level in (0, 255))
    for frame in [black] * 140 + frames(1) * 140 + [white] * 10 + frames(80):
        assert camera(frame).probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert all(np.isfinite(array).all() for array in learned_state(camera).values())
    assert camera.stats.skipped_frames == 0
