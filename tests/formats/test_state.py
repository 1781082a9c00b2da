"""Saving and loading a stream's state."""

import os

import numpy as np
import pytest
import safetensors.numpy

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.formats.state import encode_state
from edge_tta.methods.registry import METHODS
from support import LEARNING_METHODS, assert_same_state, export_module, frames, learned_state


@pytest.fixture
def camera(batch_model):
    camera = batch_model.adapter("eta", window=4)
    for frame in frames(10):
        camera(frame)
    return camera


@pytest.mark.parametrize("reset", [None, "periodic", "asr"])
@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_a_resumed_run_equals_an_unbroken_one(method, reset, batch_model, tmp_path):
    options = {"window": 5, "reset": reset, "period": 150, "lr": 2e-3, "always": True}
    unbroken, resumed = (batch_model.adapter(method, **options) for _ in range(2))
    breaks = set(np.random.default_rng(0).choice(450, 25))
    for index, frame in enumerate(frames(450)):
        np.testing.assert_array_equal(resumed.predict(frame).logits, unbroken(frame).logits)
        if index in breaks:
            resumed.save(tmp_path / "state")
            resumed = batch_model.adapter(method, **options)
            resumed.load(tmp_path / "state")
        resumed.learn()
    assert_same_state(learned_state(resumed), learned_state(unbroken))
    assert resumed.stats == unbroken.stats


def test_a_state_fits_another_export_of_its_model(camera, batch_net, tmp_path):
    camera.save(tmp_path / "state")
    extras = {"labels": list("abcdefghij"), "calibrate": frames(16), "all_layers": True}
    again = edge_tta.load(export_module(batch_net, tmp_path / "again", **extras)).adapter("eta")
    again.load(tmp_path / "state")
    np.testing.assert_array_equal(again.parameters, camera.parameters)


def test_a_missing_part_starts_fresh(camera, batch_model, tmp_path):
    camera.save(tmp_path / "state")
    with_asr = batch_model.adapter("eta", reset="asr")
    fresh = learned_state(with_asr)
    with_asr(frames(1)[0])
    with_asr.load(tmp_path / "state")
    assert_same_state(learned_state(with_asr), {**fresh, **learned_state(camera)})


@pytest.mark.parametrize("method", METHODS)
def test_a_restart_at_every_frame_changes_nothing(method, batch_model, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    unbroken, resumed = batch_model.adapter(method), batch_model.adapter(method)
    for frame in frames(50) + [dim // 8 for dim in frames(110, seed=1)]:  # a shift wakes auto
        np.testing.assert_array_equal(resumed(frame).logits, unbroken(frame).logits)
        resumed.save(tmp_path / "state")
        resumed = batch_model.adapter(method)
        resumed.load(tmp_path / "state")
    assert resumed.stats == unbroken.stats
    assert method == "frozen" or resumed.stats.learned_frames > 30


@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_counters_and_averages_are_right_past_two_to_the_31(method, batch_model, tmp_path):
    """Every average has long reached its floor at 2**20, so no larger count may change a thing."""
    options = {"window": 4, "lr": 2e-3, "always": True}
    young = batch_model.adapter(method, **options)
    for frame in frames(150):
        young(frame)
    lifelong = {"counters": young.loop.state()["counters"], "parameters": ["frames"]}
    lifelong |= {"redundancy_filter": ["in_average"], "recovery": ["accepted"]}
    lifelong |= {"answer": ["frames"], "doubt": ["frames"], "detector": ["frames", "views"]}
    outcomes = []
    for age in (2**20, 2**31 - 20, 2**32 - 20, 2**53):
        state = young.loop.state()
        for part in lifelong.keys() & state.keys():
            state[part] |= {name: np.array(age, np.int64) for name in lifelong[part]}
        (tmp_path / "state").write_bytes(encode_state(state, young.manifest, method))
        old = batch_model.adapter(method, **options)
        old.load(tmp_path / "state")
        logits = [old(frame).logits for frame in frames(80, seed=1)]
        old.save(tmp_path / "state")
        old.load(tmp_path / "state")
        assert old.stats.frames == age + 80
        outcomes.append((logits, old.parameters, old.stats.updates - age))
    for outcome in outcomes[1:]:
        np.testing.assert_equal(outcome, outcomes[0])


def test_another_models_or_methods_state_is_refused(
    camera, batch_net, batch_model, group_model, tmp_path
):
    camera.save(tmp_path / "state")
    cropping = edge_tta.load(export_module(batch_net, tmp_path / "cropping", crop=0.5))
    for other in (group_model, cropping):
        with pytest.raises(EdgeTTAError, match="belongs to another model"):
            other.adapter("eta").load(tmp_path / "state")
    with pytest.raises(EdgeTTAError, match="saved by method eta, not sar"):
        batch_model.adapter("sar").load(tmp_path / "state")


def test_an_array_that_does_not_fit_is_refused(camera, tmp_path):
    state = {"parameters": {"theta": np.zeros(5, np.float32)}}
    (tmp_path / "state").write_bytes(encode_state(state, camera.manifest, "eta"))
    with pytest.raises(EdgeTTAError, match=r"parameters\.theta has the wrong shape"):
        camera.load(tmp_path / "state")


def test_a_newer_format_is_refused(camera, tmp_path):
    safetensors.numpy.save_file(
        {}, tmp_path / "state", {"format": "edge-tta-state", "version": "2"}
    )
    with pytest.raises(EdgeTTAError, match="Upgrade edge-tta"):
        camera.load(tmp_path / "state")


def test_saving_never_replaces_something_else(camera, batch_bundle, tmp_path):
    for path in (batch_bundle / "arrays.safetensors", batch_bundle / "manifest.json", tmp_path):
        with pytest.raises(EdgeTTAError, match="will not be overwritten"):
            camera.save(path)


def test_a_saved_state_is_for_its_owner_alone(camera, tmp_path):
    camera.save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_a_failed_save_keeps_the_earlier_state(camera, tmp_path, monkeypatch):
    camera.save(tmp_path / "state")
    earlier = (tmp_path / "state").read_bytes()
    camera(frames(1)[0])

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(EdgeTTAError, match="No space left"):
        camera.save(tmp_path / "state")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
