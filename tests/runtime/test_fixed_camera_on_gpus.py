"""A fixed camera's remedy on each device, for each way in which a model may hold its norms."""

import numpy as np
import pytest
import torch
from deployed import quantise, to_onnx
from torch import nn

import detectors
from edge_tta.export import export
from edge_tta.methods.auto.fixed_camera.network import Network
from edge_tta.methods.auto.fixed_camera.rehearsal import ClassifierLoss, Rehearsal
from edge_tta.methods.parts import Counters
from fixed_cameras import SIDE, fitted_net, footage, pixels, spoiled
from gpus import NO_CUDA, load_on, on_gpu
from support import RAW_PIXELS, export_module

DAY, LABELS = footage(120, seed=1)
CUDA = on_gpu("cuda-cubins", NO_CUDA), on_gpu("cuda-numpy", NO_CUDA)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@pytest.fixture(scope="module", params=["batch", "half", "folded", "int8", "layer"])
def bundle(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("fixed")
    net = fitted_net(ChannelNorm) if kind == "layer" else fitted_net()
    if kind not in ("folded", "int8"):
        precision = "fp16" if kind == "half" else "fp32"
        return export_module(net, folder / f"{kind}.tta", SIDE, precision=precision)
    source = to_onnx(net, folder / "folded.onnx", torch.zeros(1, 3, SIDE, SIDE))
    if kind == "int8":
        source = quantise(source, folder / "int8.onnx", activations="QInt8", pictures=DAY[:30])
    return export(source, folder / f"{kind}.tta", **RAW_PIXELS)


def rehearsed(model):
    """What some steps on blurred pictures add to the affine."""
    network = Network(model.source, Counters())
    network.workspace = model.engine.borrow()
    targets = [network.forward(picture) for picture in DAY[:12]]
    rehearsal = Rehearsal(network, network.moments(), ClassifierLoss(targets).gradient)
    for picture, target in zip(spoiled(DAY[:12], "blur"), targets, strict=True):
        rehearsal.step(picture, target)
    return rehearsal.affine - network.frozen


@pytest.mark.parametrize("pair", CUDA)
def test_rehearsal_takes_the_cpus_steps(pair, bundle):
    expected, found = (rehearsed(load_on(each, bundle)) for each in ("cpu-numpy", pair))
    error = 0.1 if bundle.stem in ("half", "int8") else 1e-3  # these two round coarsely
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize("pair", ["cpu-numpy", *CUDA])
def test_a_night_is_won_back_and_its_state_serves_the_cpu(pair, bundle, tmp_path):
    camera, night = load_on(pair, bundle).adapter(), spoiled(DAY, "dusk")
    for result in camera.batch(DAY[:48], with_frozen=True):
        np.testing.assert_allclose(result.logits, result.frozen.logits, atol=1e-4)
    camera.batch(night)
    camera.save(tmp_path / "state")
    (on_cpu := load_on("cpu-numpy", bundle).adapter()).load(tmp_path / "state")
    for each in camera, on_cpu:
        answers = [(r.index, r.frozen.index) for r in each.batch(night, with_frozen=True)]
        adapted, frozen = (np.transpose(answers) == LABELS).mean(axis=1)
        assert adapted > 0.95 and frozen < 0.8
        assert not any(result.adapted for result in each.batch(DAY[:20]))


@pytest.mark.parametrize("pair", CUDA)
@pytest.mark.parametrize("kind", ["yolox", "detr"])
def test_a_detector_wins_back_a_night(kind, pair):
    grain = np.random.default_rng(0).normal(0, 8, detectors.FRAME)[..., None]
    boxes = [each for _, each in detectors.scenes(160)]
    day = [pixels(detectors.scene(each) + grain) for each in boxes]
    camera = load_on(pair, detectors.bundle(kind)).adapter()
    assert not any(result.adapted for result in camera.batch(day[:60]))
    results = camera.batch([pixels(0.25 * frame) for frame in day], with_frozen=True)
    pairs = zip(results[110:], boxes[110:], strict=True)
    right = [[set(each.labels) == set(truth) for each in (r, r.frozen)] for r, truth in pairs]
    adapted, frozen = np.mean(right, axis=0)
    assert adapted > 0.8 and frozen < 0.2
