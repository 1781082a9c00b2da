"""The parts of a fixed camera's remedy, each against a truth that the test made."""

import numpy as np
import pytest
import torch
from deployed import plain

import edge_tta
from edge_tta.export.bake.baking import bake
from edge_tta.methods.auto.fixed_camera import rehearsal
from edge_tta.methods.auto.fixed_camera.check import Check, is_borne_out
from edge_tta.methods.auto.fixed_camera.network import Network, Outputs
from edge_tta.methods.auto.fixed_camera.strangers import with_stranger
from edge_tta.methods.parts import Counters
from fixed_cameras import pixels
from support import export_module, flatten, frames, norm_layers, tensor_of, theta_tensors


def test_rehearsal_takes_the_steps_that_autograd_and_adam_do(batch_net, batch_model):
    network = Network(batch_model.source, Counters())
    network.workspace, pictures = batch_model.engine.borrow(), frames(4)
    targets = [network.forward(picture) for picture in pictures]
    layers = norm_layers(batch_net)
    mean, variance = (
        np.concatenate([getattr(layer, name).numpy() for layer in layers])
        for name in ("running_mean", "running_var")
    )
    ours = rehearsal.Rehearsal(
        network, np.array([mean, variance + mean**2]), rehearsal.ClassifierLoss(targets).gradient
    )
    spreads = [np.var([vars(t)[k] for t in targets], axis=0).sum() for k in ("scores", "feature")]

    # A log gain and a shift for each channel of the first two layers, round their mean.
    values = [torch.zeros(2, layer.num_features, requires_grad=True) for layer in layers[:2]]
    first, second = ([torch.zeros_like(each) for each in values] for _ in range(2))
    average, usual = [torch.zeros_like(each) for each in values], None

    def theta_of(values):
        theta = [each.detach() for each in theta_tensors(batch_net)]
        for at, (gain, shift) in enumerate(values):
            scale, layer = theta[2 * at], layers[at]
            unit = scale.abs() * (layer.running_var / (layer.running_var + layer.eps)).sqrt()
            theta[2 * at : 2 * at + 2] = scale * gain.exp(), theta[2 * at + 1] + unit * shift
        return theta

    names = [f"{at}.{name}" for at in (1, 4, 7) for name in ("weight", "bias")]
    for step, (picture, target) in enumerate(zip(pictures, targets, strict=True), 1):
        ours.step(picture // 2, target)
        theta = dict(zip(names, theta_of(values), strict=True))
        feature = torch.func.functional_call(batch_net[0], theta, tensor_of(picture // 2))[0]
        error = batch_net[1](feature) - torch.from_numpy(target.scores)
        usual = error.detach() if usual is None else usual
        loss = (error - usual).square().sum() / spreads[0]
        loss = loss + (feature - torch.from_numpy(target.feature)).square().sum() / spreads[1]
        usual = usual + (error.detach() - usual) / step
        with torch.no_grad():
            for at, gradient in enumerate(torch.autograd.grad(loss, values)):
                first[at] += 0.1 * (gradient - first[at])
                second[at] += (gradient**2 - second[at]) / step
                values[at] -= rehearsal.RATE * first[at] / second[at].sqrt()
                average[at] += rehearsal.AVERAGE * (values[at] - average[at])
    source = flatten(theta_tensors(batch_net))
    expected = flatten(theta_of(average)) - source
    assert abs(expected).max() > 1e-4
    np.testing.assert_allclose(network.theta(ours.affine) - source, expected, atol=3e-6)


@pytest.mark.parametrize("kept", [1, 0.6, 0])
def test_the_checks_loss_is_the_lost_variance_whatever_the_offsets(kept):
    random = np.random.default_rng(0)
    targets = 6 * np.eye(3)[np.arange(30) % 3] + random.normal(size=(30, 3))
    scores = kept * targets + random.normal(size=3) + random.normal(size=(30, 1))
    assert Check(targets, np.ones(30), scores).loss(scores) == pytest.approx((1 - kept) ** 2)


def test_the_check_follows_true_recall_and_sees_a_collapse():
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    targets = 4 * np.eye(3)[labels]
    collapsed = random.normal(0, 1, targets.shape) + np.array([9, 0, 0])
    scores = targets + random.normal(0, 1.6, targets.shape) + (0, 3, -2)
    check = Check(targets, np.ones(len(labels)), collapsed)
    grade = check.grade(scores)
    assert check.frozen_agreement == pytest.approx(1 / 3, abs=0.01) and grade.harmless
    right = (scores + grade.offset).argmax(axis=1) == labels
    assert grade.agreement == pytest.approx(right.mean(), abs=0.02)


def test_a_class_that_the_frozen_model_never_misses_keeps_most_of_its_recall():
    """However rare it is in the stream, where no share would protect it."""
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    targets = 4 * np.eye(3)[labels]
    collapsed = random.normal(0, 1, targets.shape) + np.array([9, 0, 0])
    scores = targets + random.normal(0, np.where(labels, 1, 4)[:, None], targets.shape)
    grade = Check(targets, np.ones(len(labels)), collapsed).grade(scores)
    before, after = (np.mean((scores + e)[::3].argmax(axis=1) == 0) for e in (0, grade.offset))
    assert grade.harmless and before < 0.7 and after > 0.8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("real_share", "borne_out"), [(1, True), (0.5, False), (0, False)])
def test_a_shift_is_borne_out_whatever_subject_is_in_view(real_share, borne_out, seed):
    """One subject moves the features much as the shift does, and the other the opposite way."""
    random = np.random.default_rng(seed)
    shift, own = random.normal(size=(2, 64))
    subject = 2 * (shift + own)
    good = np.resize([subject, -subject], (16, 64)) + random.normal(0, 0.1, (16, 64))
    for seen in (subject, -subject):
        features = good, good + shift, [seen + real_share * shift] * 8
        outputs = ([Outputs(np.zeros(2), one) for one in each] for each in features)
        assert is_borne_out(*outputs) is borne_out


@pytest.mark.parametrize("seed", range(3))
def test_a_stranger_covers_part_of_a_picture_of_any_size_and_is_never_the_same_twice(seed):
    random = np.random.default_rng(seed)
    for size in (1, 1), (1, 300), (7, 3), (234, 416):
        empty = np.zeros((*size, 3), np.uint8)
        pictures = [with_stranger(empty, random) for _ in range(20)]
        assert not empty.any() and all(each.shape == empty.shape for each in pictures)
    assert all(0.02 < each.any(axis=2).mean() < 0.55 for each in pictures)
    assert len({tuple(each[each.any(axis=2)].mean(axis=0).round()) for each in pictures}) == 20


def test_levels_leave_bars_alone_and_are_baked_so(batch_net, tmp_path):
    bundle = export_module(batch_net, tmp_path / "model.tta", fit="pad")
    model = edge_tta.load(bundle, threads=1)
    camera, frozen = model.adapter(always=True), model.adapter("frozen")
    hazy = [pixels(110 + 0.1 * frame[:8]) for frame in frames(6)]
    camera.save(tmp_path / "state")
    camera.freeze()
    bake(bundle, tmp_path / "state", tmp_path / "baked.onnx")
    for frame in hazy:
        padded = np.pad(frame, [(4, 4), (0, 0), (0, 0)])
        view = camera.loop.plan(padded).view(padded)
        assert not view[:4].any() and not view[-4:].any() and view[4:-4].std() > 4 * frame.std()
        answer = camera(frame).probabilities
        assert not np.allclose(answer, frozen(frame).probabilities, atol=1e-3)
        baked = plain(tmp_path / "baked.onnx")(tensor_of(padded).numpy())[0]
        np.testing.assert_allclose(baked, answer, atol=2e-3)
