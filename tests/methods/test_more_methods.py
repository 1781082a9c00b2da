"""RDumb, ROID and AdaContrast: against ROID's recorded run, and against second implementations."""

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as vision

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.methods.papers import adacontrast, roid
from edge_tta.methods.parts import views
from support import (
    DATA,
    RAW_PIXELS,
    assert_same_state,
    export_module,
    frames,
    learned_state,
    needs_data,
    tiny_net,
)
from torch_field import TorchAdaContrast, TorchRoid

METHODS = ["rdumb", "roid", "adacontrast"]


def dimmed(count):
    return [frame // 2 + 40 for frame in frames(count)]


def play(camera, stream):
    return [camera(frame) for frame in stream]


def assert_follows(camera, expected, count):
    start = camera.parameters
    for frame in dimmed(count):
        np.testing.assert_allclose(camera(frame).logits, expected(frame), atol=2e-3)
    assert camera.stats.updates == expected.updates > 1
    assert np.abs(expected.parameters - start).max() > 2e-3
    np.testing.assert_allclose(camera.parameters - start, expected.parameters - start, atol=2e-5)


@needs_data
@pytest.mark.parametrize(("kernels", "windows"), [("numpy", 24), ("triton", 1)])
def test_roid_reproduces_its_trace(kernels, windows, tmp_path, monkeypatch):
    traces = DATA / "traces"
    trace, stream = dict(np.load(traces / "roid.npz")), np.load(traces / "stream.npz")["frames"]
    bundle = export(traces / "model.onnx", tmp_path / "model.tta", all_layers=True, **RAW_PIXELS)
    model = edge_tta.load(bundle, kernels=kernels, threads=1)
    camera = model.adapter("roid", lr=0.002, consistency=False)
    term, learned = roid.WeightedLoss.term, []
    monkeypatch.setattr(
        roid.WeightedLoss, "term", lambda *given: learned.append(given[2].tobytes()) or term(*given)
    )
    for window, batch in enumerate(stream[..., ::-1].reshape(-1, 64, 16, 16, 3)[:windows]):
        play(camera, batch)
        selected = trace["selected"].reshape(-1, 64)[window].astype(bool)
        assert learned == [frame.tobytes() for frame in batch[selected]]
        learned.clear()
        np.testing.assert_allclose(camera.parameters, trace["theta"][window], rtol=0, atol=2e-4)
    assert camera.stats.accepted_frames == trace["selected_count"][:windows].sum()


@pytest.mark.parametrize(
    ("window", "kernels", "count"),
    [(1, "numpy", 100), (7, "numpy", 100), (64, "numpy", 135), (2, "triton", 8)],
)
def test_roid_matches_a_second_implementation(window, kernels, count, batch_net, batch_bundle):
    lr = 1e-4 * window
    camera = edge_tta.load(batch_bundle, kernels=kernels, threads=1).adapter(
        "roid", window=window, lr=lr
    )
    assert_follows(camera, TorchRoid(batch_net, window, lr), count)


@pytest.mark.parametrize(
    ("window", "kernels", "count"), [(1, "numpy", 70), (5, "numpy", 70), (2, "triton", 8)]
)
def test_adacontrast_matches_a_second_implementation(
    window, kernels, count, batch_net, batch_bundle, monkeypatch
):
    monkeypatch.setattr(adacontrast, "WARM_UP_FRAMES", 4)
    options = {"window": window, "lr": 1e-4 * window, "bank": 25, "queue": 13}
    model = edge_tta.load(batch_bundle, kernels=kernels, threads=1)
    expected = TorchAdaContrast(batch_net, **options, warm_up=4)
    assert_follows(model.adapter("adacontrast", **options), expected, count)
    assert expected.relabelled > 0


def test_rdumb_is_eta_that_starts_again(batch_model):
    camera, stream = batch_model.adapter("rdumb", window=4, lr=1e-3, period=40), dimmed(100)
    for start in (0, 40, 80):
        eta = batch_model.adapter("eta", window=4, lr=1e-3)
        for frame in stream[start : start + 40]:
            np.testing.assert_array_equal(camera(frame).logits, eta(frame).logits)
    assert camera.stats.resets == 2 and eta.stats.updates > 0


@pytest.mark.parametrize("on_anchor", [True, False])
def test_asr_resets_roids_anchor_or_its_model(on_anchor, group_model):
    options = {"reset": "asr", "alpha0": 1e6, "lambda_r": 0.0, "reset_anchor": on_anchor}
    camera, plain = (group_model.adapter("roid", lr=0.01, **each) for each in (options, {}))
    source = camera.parameters
    for each in (camera, plain):
        play(each, frames(64))
    half_reset = np.concatenate([plain.parameters[:20], source[20:]])  # 3 of 6 tensors are kept
    state = learned_state(camera)
    assert camera.stats.resets == 1 and not state["parameters.velocity"].any()
    np.testing.assert_allclose(state["roid.history"][:10], 0.1)
    np.testing.assert_array_equal(camera.parameters, plain.parameters if on_anchor else half_reset)
    if on_anchor:
        np.testing.assert_array_equal(state["ensembling.anchor"], half_reset)


def test_prior_correction_changes_only_the_answer(group_model):
    cameras = [group_model.adapter("roid", window=4, prior_correction=on) for on in (True, False)]
    corrected, plain = (play(camera, frames(1) * 40)[-1] for camera in cameras)
    assert corrected.confidence > plain.confidence + 0.01
    np.testing.assert_array_equal(*(camera.parameters for camera in cameras))


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    path = tmp_path_factory.mktemp("two") / "model.tta"
    return edge_tta.load(export_module(tiny_net("batch", 2), path), threads=1)


@pytest.mark.parametrize("window", [1, 64])
@pytest.mark.parametrize("method", METHODS)
def test_two_classes_and_one_repeated_frame_stay_finite(method, window, two_classes, group_model):
    black = np.zeros((16, 16, 3), np.uint8)
    for model in (two_classes, group_model):
        camera = model.adapter(method, window=window, reset="asr")
        for result in play(camera, frames(1) * 70 + [black] * 70 + frames(20)):
            assert result.probabilities.sum() == pytest.approx(1, abs=1e-5)
        assert all(np.isfinite(array).all() for array in learned_state(camera).values())
        assert camera.stats.skipped_frames == 0 and camera.stats.health.active


@pytest.mark.parametrize("reset", ["periodic", "asr"])
@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_equals_an_unbroken_one(method, reset, batch_model, tmp_path, monkeypatch):
    monkeypatch.setattr(adacontrast, "WARM_UP_FRAMES", 20)
    options = {"window": 3, "reset": reset, "period": 90, "alpha0": 1e6, "bank": 30, "queue": 17}
    unbroken, resumed = (batch_model.adapter(method, lr=1e-3, **options) for _ in range(2))
    for index, frame in enumerate(frames(140)):
        np.testing.assert_array_equal(resumed(frame).logits, unbroken(frame).logits)
        if index % 17 == 16:
            resumed.save(tmp_path / "state")
            resumed = batch_model.adapter(method, lr=1e-3, **options)
            resumed.load(tmp_path / "state")
    assert_same_state(learned_state(resumed), learned_state(unbroken))
    assert resumed.stats == unbroken.stats and resumed.stats.resets > 0


@pytest.mark.parametrize("rows", [4, 10, 30])
def test_a_state_with_other_lengths_keeps_its_newest_rows(rows, group_model, tmp_path):
    short, whole = (group_model.adapter("adacontrast", bank=length) for length in (10, 30))
    for camera in (short, whole):
        play(camera, frames(23))
    short.save(tmp_path / "state")
    resumed = group_model.adapter("adacontrast", bank=rows)
    resumed.load(tmp_path / "state")
    for camera in (resumed, whole):
        play(camera, frames(2, seed=1))
    actual, expected = (learned_state(each)["step.bank_keys"].tolist() for each in (resumed, whole))
    assert sorted(actual) == sorted(expected[-min(rows, 12) :])


def test_rings_that_no_state_could_hold_are_refused(group_model, monkeypatch):
    monkeypatch.setattr(adacontrast, "MAX_MEGABYTES", 4)
    with pytest.raises(EdgeTTAError, match="take 8 MB"):
        group_model.adapter("adacontrast", bank=16384, queue=16384)


@pytest.mark.parametrize(
    ("change", "amount"),
    [("brightness", 0.7), ("contrast", 1.3), ("saturation", 0.5), ("hue", -0.06), ("gamma", 1.3)],
)
def test_colour_changes_match_torchvision(change, amount):
    pixels = frames(1)[0].astype(np.float32) / 255
    rgb = torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1)
    expected = getattr(vision, f"adjust_{change}")(rgb, amount).permute(1, 2, 0).numpy()[..., ::-1]
    np.testing.assert_allclose(
        getattr(views, f"_{change}")(pixels, amount).clip(0, 1), expected, atol=1e-3
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (24, 16)])
@pytest.mark.parametrize("view", [views.roid_view, views.weak_view, views.strong_view])
def test_a_view_keeps_the_size_and_leaves_the_picture(view, shape):
    random = np.random.default_rng(0)
    picture = random.integers(0, 256, (*shape, 3), np.uint8)
    picture.flags.writeable = False
    drawn = [view(picture, random) for _ in range(30)]
    assert {(each.shape, each.dtype) for each in drawn} == {(picture.shape, picture.dtype)}
    assert shape == (1, 1) or len({each.tobytes() for each in drawn}) > 8
