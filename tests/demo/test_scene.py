"""The demo's scene and its model, and `make demo`."""

import itertools
import os
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from scipy import optimize, special

import edge_tta
from edge_tta.cli import demo as command
from edge_tta.demo.resnet import WEIGHT_DECAY, ResNet, logistic_regression
from edge_tta.demo.scene import CLASSES, Scene
from support import ROOT


@pytest.fixture
def hub_model(tmp_path, monkeypatch):
    """A narrow ResNet-18 with random weights, in the place of the hub's."""
    torch.manual_seed(0)
    shape = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 32], "depths": [2] * 4}
    config = transformers.ResNetConfig(layer_type="basic", num_labels=12, **shape)
    model = transformers.ResNetForImageClassification(config)
    model(torch.randn(2, 3, 64, 64))  # moves the statistics off their defaults
    model.eval().save_pretrained(tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: tmp_path / "hub" / name)
    return model


def test_no_frame_comes_twice_and_only_the_empty_ones_lack_a_subject():
    scene = Scene()
    frames = [*scene.earlier(10), *itertools.islice(scene.live(), 60)]
    assert len({frame.image.tobytes() for frame in frames}) == len(frames)
    assert np.bincount([frame.truth for frame in frames]).tolist() == [14] * len(CLASSES)
    backdrop = next(frame.image for frame in frames if frame.truth == 0).astype(int)
    covered = [(np.abs(frame.image - backdrop) > 20).any(axis=2).mean() for frame in frames]
    assert [share > 0.1 for share in covered] == [frame.truth > 0 for frame in frames]


def test_the_default_bundle_answers_as_transformers_does(hub_model, tmp_path):
    pixels = torch.randn(1, 3, 224, 224)
    session = onnxruntime.InferenceSession(ResNet.download().onnx())
    expected = hub_model(pixels).logits.detach().numpy()
    np.testing.assert_allclose(session.run(None, {"image": pixels.numpy()})[0], expected, atol=1e-4)
    model = edge_tta.load(command.default_bundle(tmp_path, scene=None), "cpu", threads=1)
    assert model.labels == tuple(f"LABEL_{index}" for index in range(12))


def test_the_head_minimises_the_loss():
    random = np.random.default_rng(0)
    classes = np.arange(30) % 3
    features = random.normal(size=(30, 4)) + np.eye(3, 4)[classes] + 5

    def scores(flat):
        return (features - features.mean(axis=0)) @ flat[:12].reshape(4, 3) + flat[12:]

    def loss(flat):
        chosen = special.log_softmax(scores(flat), axis=1)[np.arange(30), classes]
        return WEIGHT_DECAY / 2 * flat @ flat - chosen.mean()

    weight, bias = logistic_regression(features, np.eye(3)[classes])
    best = optimize.minimize(loss, np.zeros(15)).x
    np.testing.assert_allclose(features @ weight.T + bias, scores(best), atol=0.01)


def test_the_scene_is_scored_against_its_true_labels(hub_model, tmp_path, monkeypatch, capsys):
    def always_cat(features, one_hot):
        return np.random.default_rng(0).normal(0, 1e-3, (5, 32)), 9 * np.eye(5)[1]

    monkeypatch.setattr("edge_tta.demo.resnet.logistic_regression", always_cat)
    monkeypatch.setattr(command, "FITTING_FRAMES", 5)
    command.demo(severity=0, max_frames=30, output=tmp_path / "out.avi", show=False)
    assert capsys.readouterr().out.split()[-4:] == ["clean", "30", "20.0%", "20.0%"]


def test_a_hub_that_cannot_be_reached_gets_a_clear_error(monkeypatch):
    def refuse(*_):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(edge_tta.EdgeTTAError, match=r"no route.*--bundle"):
        ResNet.download()


URL = "rtsp://me:p$w$(info x)`id`\"';#@camera.invalid/a?b=1&c= 2"


@pytest.mark.parametrize(
    "given, expected",
    [
        ([], []),
        ([f"SOURCE={URL}", "BUNDLE=my own.tta"], ["--bundle", "my own.tta", "--", URL]),
    ],
)
def test_make_passes_a_source_and_a_bundle_on_as_text(tmp_path, given, expected):
    program = tmp_path / "edge-tta"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@" >&2\n')
    program.chmod(0o755)
    make = ["make", "-f", ROOT / "Makefile", "demo", "BIN=.", "DEMO_INSTALLED=", *given]
    plain = {"PATH": os.environ["PATH"]}
    done = subprocess.run(make, cwd=tmp_path, env=plain, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["demo", *expected]
    assert "camera.invalid" not in done.stdout
