"""Models whose BatchNorm was folded into their convolutions."""

import numpy as np
import pytest
import torch
from deployed import bring, residual_net, to_onnx
from torch import nn

from support import (
    assert_close_to_largest,
    entropy,
    flatten,
    frames,
    norm_layers,
    tensor_of,
    tent_gradient,
)

CLEAN = frames(40, seed=7)


@pytest.fixture(scope="module")
def net():
    return residual_net()


@pytest.fixture(scope="module")
def file(net, tmp_path_factory):
    return to_onnx(net, tmp_path_factory.mktemp("folded") / "model.onnx")


def run_with_hooks(net, image, hook):
    handles = [layer.register_forward_hook(hook) for layer in norm_layers(net)]
    logits = net(image)
    for handle in handles:
        handle.remove()
    return logits


def test_calibrated_sites_start_as_the_identity_and_learn_as_batch_norm_does(net, file, caplog):
    caplog.set_level("INFO")
    model, manifest = bring(file, calibrate=CLEAN)
    assert [site.kind for site in manifest.sites] == ["folded"] * 4
    assert "from the 40 calibration images" in caplog.text
    identity = np.concatenate([np.repeat([1, 0], site.channels) for site in manifest.sites])
    np.testing.assert_array_equal(model.source.affine.read(), identity)

    measured, theta = {}, []

    def measure(layer, _, output):
        measured[layer] = output.detach().mean((0, 2, 3)), output.detach().var((0, 2, 3), False)

    def normalise_again(layer, _, output):
        mean, variance = measured[layer]
        theta.extend([(variance + 1e-5).sqrt().requires_grad_(), mean.clone().requires_grad_()])
        return nn.functional.batch_norm(output, mean, variance, *theta[-2:])

    run_with_hooks(net, torch.cat([tensor_of(frame) for frame in CLEAN]), measure)
    (frame,) = frames(1)
    loss = entropy(run_with_hooks(net, tensor_of(frame), normalise_again))
    assert_close_to_largest(model.adapter("frozen").parameters, flatten(theta), 1e-4)
    expected = flatten(torch.autograd.grad(loss, theta))
    assert_close_to_largest(tent_gradient(model, frame), expected, 1e-3)

    logits = run_with_hooks(net, torch.cat([tensor_of(frame) for frame in CLEAN]), normalise_again)
    loss = nn.functional.cross_entropy(logits, logits.argmax(1))
    fisher = flatten(torch.autograd.grad(loss, theta[-8:])) ** 2
    assert_close_to_largest(model.source.fisher.read(), fisher, 5e-3)


def test_calibration_leaves_the_identity_alone_and_its_absence_is_announced(file, caplog):
    _, without = bring(file)
    assert "only once it has seen good ones" in caplog.text
    assert without.identity == bring(file, calibrate=CLEAN)[1].identity


@pytest.mark.parametrize("calibrate", [CLEAN, None], ids=["calibrated", "first frames"])
def test_statistics_undo_a_loss_of_contrast(calibrate, file):
    model, _ = bring(file, calibrate=calibrate)
    frozen, camera = model.adapter("frozen"), model.adapter("stats")
    for frame in CLEAN:
        camera(frame)
    stream = frames(400, seed=3)
    clean = np.array([frozen(frame).logits for frame in stream[-50:]])
    errors = [
        np.abs(np.array([each(frame // 3 + 100).logits for frame in stream])[-50:] - clean).mean()
        for each in (frozen, camera)
    ]
    assert errors[1] < errors[0] / 2


def conv(inputs, outputs, bias=True):
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    layer.bias.data *= bias  # zeros are how the dynamo exporter writes a missing one
    return layer


@pytest.mark.parametrize(
    ("layers", "kinds"),
    [
        # Partly folded, and a BatchNorm that can't be folded because it follows the activation.
        ([conv(3, 4), nn.ReLU(), conv(4, 4), nn.ReLU(), nn.BatchNorm2d(4)], ["folded", "batch"]),
        ([conv(3, 4, bias=False), nn.ReLU(), conv(4, 4), nn.ReLU(), nn.BatchNorm2d(4)], ["batch"]),
        ([conv(3, 4), nn.GroupNorm(2, 4), conv(4, 4), nn.GELU()], ["group"]),
        ([conv(3, 4), nn.GroupNorm(2, 4), *[conv(4, 4)] * 3], ["group", *["folded"] * 3]),
        ([conv(3, 4, bias=False), nn.AdaptiveAvgPool2d(1), conv(4, 4)], ["folded"]),
    ],
)
def test_which_convolutions_get_a_site(layers, kinds, tmp_path):
    classifier = conv(4, 5), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    _, manifest = bring(to_onnx(nn.Sequential(*layers, *classifier).eval(), tmp_path / "m.onnx"))
    assert [site.kind for site in manifest.sites] == kinds
