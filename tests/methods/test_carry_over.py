"""A state beside other source statistics than it was learned with."""

import functools
import os

import numpy as np
import pytest
import safetensors.numpy
from deployed import residual_net, to_onnx

import edge_tta
from edge_tta.export import export
from edge_tta.formats.state import encode_state
from edge_tta.methods.registry import METHODS
from support import RAW_PIXELS, assert_close_to_largest, export_module, frames

CLEAN, NEXT = frames(40, seed=7), frames(20, seed=5)
DIM = [frame // 2 + 40 for frame in frames(70, seed=3)]
IMAGES = {"none": None, "clean": frames(20, seed=1), "paler": [f // 2 + 90 for f in frames(20)]}
CHANGES = [("none", "paler"), ("clean", "paler"), ("paler", "none")]
OPTIONS = {"window": 8, "lr": 0.01, "always": True, "levels": False, "bank": 64, "queue": 64}


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    file = to_onnx(residual_net(), tmp_path_factory.mktemp("folded") / "model.onnx")
    bundles = {
        name: export(file, file.with_name(name), calibrate=images, **RAW_PIXELS)
        for name, images in IMAGES.items()
    }
    return {name: edge_tta.load(bundle, threads=1) for name, bundle in bundles.items()}


@functools.cache
def taught(model, method, count=110):
    camera = model.adapter(method, **OPTIONS)
    for frame in (CLEAN + DIM)[:count]:
        camera(frame)
    camera.freeze()
    return camera


def moved(camera, model, folder, recorded=True):
    """The first release did not record the source's statistics."""
    state = {
        name: part for name, part in camera.loop.state().items() if recorded or name != "source"
    }
    (folder / "state").write_bytes(encode_state(state, camera.manifest, camera.method))
    other = model.adapter(camera.method, **OPTIONS)
    other.load(folder / "state")
    return other


def answers(camera):
    return np.array([camera.predict(frame).logits for frame in NEXT])


def on_source_statistics(camera):
    workspace = camera.engine.borrow()
    affine = camera.loop.parameters.on_source_statistics(camera.source.zeros())
    return np.array([workspace.show(each) or workspace.forward(affine).read() for each in NEXT])


@pytest.mark.parametrize(("old", "new"), CHANGES)
@pytest.mark.parametrize("method", METHODS)
def test_a_state_answers_as_it_did(method, old, new, models, tmp_path):
    camera = taught(models[old], method)
    other = moved(camera, models[new], tmp_path)
    assert_close_to_largest(answers(other), answers(camera), 1e-3)
    assert_close_to_largest(on_source_statistics(other), on_source_statistics(camera), 1e-3)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(("old", "new"), CHANGES)
@pytest.mark.parametrize("method", ["frozen", "stats", "tent", "auto"])
def test_a_state_that_learned_nothing_answers_as_the_frozen_model(
    method, old, new, recorded, models, tmp_path
):
    other = moved(taught(models[old], method, count=0), models[new], tmp_path, recorded)
    frozen = models[new].adapter("frozen")
    assert_close_to_largest(on_source_statistics(other), answers(frozen), 1e-3)
    if method != "auto":
        assert_close_to_largest(answers(other), answers(frozen), 1e-3)


@pytest.mark.parametrize(("old", "new"), CHANGES)
@pytest.mark.parametrize("method", ["stats", "eata", "auto"])
def test_a_state_of_the_first_release_answers_as_it_did(method, old, new, models, tmp_path):
    camera = taught(models[old], method)
    other = moved(camera, models[new], tmp_path, recorded=False)
    assert_close_to_largest(answers(other), answers(camera), 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_of_the_first_release_is_unchanged_by_its_own_bundle(method, models, tmp_path):
    camera = taught(models["clean"], method)
    other = moved(camera, models["clean"], tmp_path, recorded=False)
    np.testing.assert_equal(other.loop.state(), camera.loop.state())


def test_statistics_then_lead_to_the_new_source(models, tmp_path):
    fresh = models["paler"].adapter("stats")
    carried = moved(taught(models["none"], "stats"), models["paler"], tmp_path)
    apart = []
    for _ in range(2):
        for frame in DIM * 7:
            fresh(frame), carried(frame)
        apart.append(np.abs(answers(carried) - answers(fresh)).max())
    assert apart[1] < min(apart[0], 0.05 * np.abs(answers(fresh)).max())


@pytest.mark.parametrize(
    ("method", "name"),
    [("roid", "ensembling.anchor"), ("adacontrast", "step.encoder")]
    + [("auto", name) for name in ("asr.anchor", "asr.theta_sum")],
)
def test_other_thetas_move_as_theta_does(method, name, models, tmp_path):
    camera = taught(models["clean"], method, count=60)
    part, field = name.split(".")
    camera.loop.restore({**camera.loop.state(), part: {field: camera.parameters}})
    moved(camera, models["paler"], tmp_path).save(tmp_path / "again")
    arrays = safetensors.numpy.load_file(tmp_path / "again")
    assert not np.allclose(arrays[name], camera.parameters, atol=0.01)
    np.testing.assert_array_equal(arrays[name], arrays["parameters.theta"])


def test_the_detector_takes_a_new_calibration_for_no_change_of_input(group_net, tmp_path):
    old, new = (
        edge_tta.load(export_module(group_net, tmp_path / name, calibrate=IMAGES[name]), threads=1)
        for name in ("clean", "paler")
    )
    camera = old.adapter(**OPTIONS)
    for frame in frames(150, seed=11):
        camera(frame)
    other = moved(camera, new, tmp_path)
    for frame in frames(100, seed=12):
        other(frame)
    assert other.stats.resets == camera.stats.resets
