"""The six forgetting scores, the probe set that tracks them on a device, and replay from it."""

import copy
import math
from collections import Counter

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.export.calibrate import probe as probe_export
from edge_tta.formats.bundle import Bundle
from edge_tta.methods.parts import forgetting
from edge_tta.methods.probe import draw_chances
from edge_tta.service import report
from edge_tta.service.metrics import Metrics
from labelled import write_labelled
from support import (
    assert_close_to_largest,
    assert_same_state,
    export_module,
    flatten,
    frames,
    learned_state,
    tensor_of,
    theta_tensors,
    write_images,
)


def scores_of(probabilities, label):
    standing = forgetting.Standing.of(np.log(np.float32(probabilities)) + 3, label)
    scores = forgetting.retention(*map(np.array, standing), len(probabilities))
    return [
        float(scores[name]) for name in ("tlr", "log_tlr", "reciprocal_tlr", "ctl", "cm", "nkl")
    ]


@pytest.mark.parametrize(
    ("probabilities", "label", "expected"),
    [
        ([0.5, 0.25, 0.125, 0.125], 0, [1, 1, 1, 0.5, 1, 0.5]),
        ([0.5, 0.25, 0.125, 0.125], 1, [2 / 3, 0.5, 1 / 3, 0.25, 0.75, 0]),
        ([0.5, 0.25, 0.125, 0.125], 2, [0, 0, 0, 0.125, 0.625, 0]),  # a tie counts against it
        ([0.4, 0.3, 0.2, 0.1], 2, [1 / 3, 1 - math.log(3, 4), 1 / 9, 0.2, 0.8, 0]),
        ([0.2, 0.8], 1, [1, 1, 1, 0.8, 1, 0.678072]),
        ([1e-30, 1.0], 0, [0, 0, 0, 0, 0, 0]),
    ],
)
def test_the_scores_match_cases_worked_by_hand(probabilities, label, expected):
    assert scores_of(probabilities, label) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_scores_lie_from_0_to_1_and_rise_with_the_true_logit(classes):
    logits = np.random.default_rng(classes).normal(0, 4, classes)
    standings = [forgetting.Standing.of(np.r_[z, logits[1:]], 0) for z in np.linspace(-60, 60, 50)]
    for values in forgetting.retention(*np.transpose(standings), classes).values():
        assert (np.diff(values) > -1e-12).all() and values[0] >= 0
        assert values[-1] == pytest.approx(1)


@pytest.fixture(scope="module")
def probed(batch_net, batch_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    clean = write_labelled(folder / "clean", batch_model, frames(12, seed=5))
    return export_module(batch_net, folder / "model.tta", probe=clean)


def source_net_with(net, theta):
    net = copy.deepcopy(net)
    torch.nn.utils.vector_to_parameters(torch.from_numpy(theta), theta_tensors(net))
    return net


def log_tlr(logits, label):
    return 1 - math.log((logits >= logits[label]).sum()) / math.log(len(logits))


def test_export_keeps_a_balanced_few(batch_net, batch_model, tmp_path, monkeypatch):
    monkeypatch.setattr(probe_export, "MAX_PICTURES", 7)
    (tmp_path / "clean").mkdir()
    pictures = {1: frames(30), 4: frames(9, seed=1), 8: frames(1, seed=2)}
    for label, own in pictures.items():
        write_images(tmp_path / "clean" / str(label), own)
    arrays = Bundle.read(export_module(batch_net, tmp_path / "a", probe=tmp_path / "clean")).arrays
    assert Counter(arrays["probe_labels"].tolist()) == {1: 3, 4: 3, 8: 1}
    for picture, label in zip(arrays["probe_pictures"], arrays["probe_labels"], strict=True):
        assert any(np.array_equal(picture, each) for each in pictures[label])

    flat = Bundle.read(export_module(batch_net, tmp_path / "b", probe=tmp_path / "clean" / "1"))
    frozen = batch_model.adapter("frozen")
    answers = [frozen(picture).index for picture in flat.arrays["probe_pictures"]]
    assert flat.arrays["probe_labels"].tolist() == answers


@pytest.mark.parametrize(
    ("folders", "message"), [([], "no images"), (["cat"], "'cat'"), (["1", "."], "no class's")]
)
def test_a_bad_probe_folder_is_refused(folders, message, batch_net, tmp_path):
    (tmp_path / "clean").mkdir()
    for name in folders:
        write_images(tmp_path / "clean" / name, frames(1))
    with pytest.raises(EdgeTTAError, match=message):
        export_module(batch_net, tmp_path / "model.tta", probe=tmp_path / "clean")
    assert not (tmp_path / "model.tta").exists()


def test_a_camera_tracks_its_probe_set_and_learns_as_it_would_without(
    probed, batch_net, batch_model
):
    arrays = Bundle.read(probed).arrays
    camera, plain = (
        model.adapter("tent", window=192, lr=0.5)
        for model in (edge_tta.load(probed, threads=1), batch_model)
    )
    rounds = []
    for start in range(3):  # a window is one round of twelve looks, at the theta before its step
        net = source_net_with(batch_net, camera.parameters)
        pairs = zip(arrays["probe_pictures"], arrays["probe_labels"], strict=True)
        rounds.append(np.array([log_tlr(net(tensor_of(p))[0], label) for p, label in pairs]))
        for frame in frames(192, seed=start):
            np.testing.assert_array_equal(camera(frame // 2).logits, plain(frame // 2).logits)
    kept, slopes = camera.stats.health.retention, (rounds[2] - rounds[0]) / 2
    assert (kept.rounds, kept.source["log_tlr"]) == (3, 1) and plain.stats.health.retention is None
    assert kept.scores["log_tlr"] == pytest.approx(rounds[2].mean())
    assert kept.trend["log_tlr"] == pytest.approx(slopes.mean()) and slopes.mean() < 0
    for label, scores in kept.by_class.items():
        own = arrays["probe_labels"] == label
        assert scores["log_tlr"] == pytest.approx(rounds[2][own].mean())
        assert kept.trend_by_class[label]["log_tlr"] == pytest.approx(slopes[own].mean())


def test_replay_favours_classes_by_how_fast_they_fall():
    labels = np.array([2, 2, 5, 7])

    def chances(*slopes):
        return draw_chances(
            labels, {k: {"log_tlr": s} for k, s in zip((2, 5, 7), slopes, strict=True)}
        )

    floor = 0.1 / 3
    assert chances(-0.3, -0.1, 0.2) == pytest.approx(
        [(0.675 + floor) / 2] * 2 + [0.225 + floor, floor]
    )
    assert chances(0, 0.1, 0) == pytest.approx([1 / 6, 1 / 6, 1 / 3, 1 / 3])


@pytest.mark.parametrize("window", [16, 64])
def test_replay_adds_the_weighted_cross_entropy(window, batch_net, tmp_path):
    (tmp_path / "clean").mkdir()
    for label in range(4):  # mostly wrong, so that the weights differ
        write_images(tmp_path / "clean" / str(label), frames(2, seed=label))
    bundle = export_module(batch_net, tmp_path / "model.tta", probe=tmp_path / "clean")
    model, arrays = edge_tta.load(bundle, threads=1), Bundle.read(bundle).arrays
    cameras = [
        model.adapter("tent", window=window, lr=0.01, momentum=0.0, replay=n) for n in (0, 6)
    ]
    for frame in frames(64):
        net = source_net_with(batch_net, cameras[0].parameters)
        for camera in cameras:
            camera(frame)

    losses, weights = [], []
    for number in np.random.default_rng(0).choice(8, 6, p=np.full(8, 1 / 8)):
        logits, label = (
            net(tensor_of(arrays["probe_pictures"][number]))[0],
            arrays["probe_labels"][number],
        )
        weights.append(1.05 - log_tlr(logits, label))
        losses.append(-weights[-1] * logits.log_softmax(0)[label])
    gradient = flatten(torch.autograd.grad(sum(losses) / sum(weights), theta_tensors(net)))
    assert len(set(weights)) > 1
    moved = cameras[0].parameters - cameras[1].parameters
    assert_close_to_largest(moved, 0.01 * (64 // window) * gradient, 1e-3)


@pytest.mark.parametrize("method", ["auto", "sar", "roid"])
def test_probing_and_replay_resume_exactly(method, probed, tmp_path):
    model, options = edge_tta.load(probed, threads=1), {"window": 5, "replay": 3, "always": True}
    unbroken, resumed = (model.adapter(method, **options) for _ in range(2))
    for index, frame in enumerate(frames(260)):
        np.testing.assert_array_equal(resumed(frame).logits, unbroken(frame).logits)
        if index % 47 == 46:
            resumed.save(tmp_path / "state")
            resumed = model.adapter(method, **options)
            resumed.load(tmp_path / "state")
    assert_same_state(learned_state(resumed), learned_state(unbroken))
    assert resumed.stats == unbroken.stats and resumed.stats.health.retention.rounds == 1
    assert learned_state(resumed)["replay.draws"] > 0


def test_a_state_outlives_its_probe_set(probed, batch_net, tmp_path):
    camera = edge_tta.load(probed, threads=1).adapter("tent")
    for frame in frames(200):
        camera(frame)
    camera.save(tmp_path / "state")
    other = export_module(batch_net, tmp_path / "b", probe=write_images(tmp_path / "c", frames(5)))
    again = edge_tta.load(other, threads=1).adapter("tent")
    again.load(tmp_path / "state")
    np.testing.assert_array_equal(again.parameters, camera.parameters)
    assert (camera.stats.health.retention.rounds, again.stats.health.retention.rounds) == (1, 0)


def test_replay_without_a_probe_set_is_refused(batch_model):
    with pytest.raises(EdgeTTAError, match="--probe"):
        batch_model.adapter("tent", replay=4)


def test_a_run_replays_and_reports_its_probe_set(probed, tmp_path, monkeypatch, caplog):
    channels, summary = [], report.summary
    monkeypatch.setattr(
        report, "summary", lambda c, *a, **k: channels.append(c) or summary(c, *a, **k)
    )
    images = write_images(tmp_path / "in", frames(200))
    flags = "--method", "tent", "--lr", 0.5, "--replay", 2, "--threads", 1
    with caplog.at_level("INFO", "edge_tta"):
        app(list(map(str, ("run", probed, images, *flags))), standalone_mode=False)
    stats = channels[0].camera.stats
    kept = stats.health.retention
    assert stats.backward_passes == 200 + 3 * 2 and kept.scores["ctl"] != kept.source["ctl"]
    assert f"probe set: {kept.scores['log_tlr']:.3f}, against 1.000 frozen" in caplog.text
    families = text_string_to_metric_families(Metrics(channels, {}, {}).render().decode())
    shown = {f.name: {s.labels.get("score"): s.value for s in f.samples} for f in families}
    assert shown["edge_tta_probe_score"] == kept.scores
    assert shown["edge_tta_probe_source_score"] == kept.source
    assert shown["edge_tta_probe_trend"] == kept.trend
