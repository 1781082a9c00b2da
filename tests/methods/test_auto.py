"""What makes auto safe on a camera, and what it says of itself."""

import copy
from collections import defaultdict

import numpy as np
import pytest
import torch
from deployed import to_onnx

import edge_tta
from edge_tta.export import export
from edge_tta.formats.state import encode_state
from edge_tta.methods.auto.levels import stretch
from edge_tta.methods.parts import outliers
from fixed_cameras import spoiled
from support import (
    RAW_PIXELS,
    assert_close_to_largest,
    assert_same_state,
    export_module,
    frames,
    learned_state,
    statistics_weights,
    tiny_net,
)


def cast(stream):
    return [(frame * (0.5, 0.5, 0.7) + (0, 20, 70)).astype(np.uint8) for frame in stream]


def inverted(stream):
    return [255 - frame for frame in stream]


def feed(camera, stream):
    return [camera(frame, with_frozen=True) for frame in stream]


def kinds(camera):
    return [event.kind for event in camera.stats.health.events]


def answers_as_frozen(results):
    return all(np.array_equal(result.logits, result.frozen.logits) for result in results)


def test_on_clean_frames_it_is_the_frozen_model_at_the_frozen_price(batch_model):
    camera = batch_model.adapter()
    assert camera.stats.health.shifted is None and not camera.stats.health.active
    assert answers_as_frozen(feed(camera, frames(300)))
    stats = camera.stats
    assert (stats.forward_passes, stats.backward_passes, stats.learned_frames) == (300, 0, 0)
    assert stats.health.shifted is False and stats.health.drift < 1 and not stats.health.events
    assert "look normal" in stats.health.reason


def test_it_follows_a_shift_that_comes_changes_and_goes(batch_model):
    camera = batch_model.adapter()
    feed(camera, frames(200))
    results = feed(camera, cast(frames(200, seed=1)))
    health = camera.stats.health
    assert health.shifted and health.active and health.drift > 1
    assert kinds(camera) == ["shifted", "active"] and 200 < health.events[0].frame < 240
    assert not answers_as_frozen(results[-1:])

    feed(camera, inverted(frames(200, seed=2)))
    assert "reset" in kinds(camera)[2:] and camera.stats.health.shifted
    assert any("conditions changed" in event.reason for event in camera.stats.health.events)

    assert answers_as_frozen(feed(camera, frames(200, seed=3))[60:])
    assert kinds(camera)[-2:] == ["clean", "backed_off"]


def test_it_recovers_from_a_colour_cast(batch_model):
    frozen = batch_model.adapter("frozen")
    truth = np.array([frozen(frame).index for frame in frames(300)])
    results = feed(batch_model.adapter(), cast(frames(300)))
    adapted, unadapted = np.transpose([(r.index, r.frozen.index) for r in results]) == truth
    assert adapted.mean() > unadapted.mean() + 0.1


def test_health_is_the_same_with_triton_kernels(batch_bundle, batch_model):
    cameras = batch_model.adapter(), edge_tta.load(batch_bundle, kernels="triton").adapter()
    for frame in cast(frames(24)):
        expected, actual = (camera(frame).logits for camera in cameras)
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    expected, actual = (camera.stats.health for camera in cameras)
    assert actual.active and actual.events == expected.events
    assert actual.drift == pytest.approx(expected.drift, rel=1e-3)


def test_without_batch_norm_the_detector_needs_calibration(group_net, group_model, tmp_path):
    bundle = export_module(group_net, tmp_path / "model.tta", calibrate=frames(100, seed=7))
    calibrated = edge_tta.load(bundle, threads=1)
    for model, stream, shifted in [
        (group_model, cast(frames(60)), None),
        (calibrated, frames(60), False),
        (calibrated, cast(frames(60)), True),
    ]:
        feed(camera := model.adapter(), stream)
        assert camera.stats.health.shifted is shifted
        assert camera.stats.health.active == (shifted is not False)


def test_the_frozen_model_answers_while_a_shift_changes_few_answers(batch_net, tmp_path):
    """The first class is so far ahead that statistics change the logits, and not the winner."""
    module = copy.deepcopy(batch_net)
    module[1].bias.data[0] += 100
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"), threads=1)
    results = feed(camera := model.adapter(), cast(frames(120)))
    assert answers_as_frozen(results) and not any(each.adapted for each in results)
    health = camera.stats.health
    assert health.shifted and not health.active and camera.stats.learned_frames > 100
    assert not answers_as_frozen(feed(model.adapter(always=True), cast(frames(120)))[60:])


def test_a_shifted_state_that_never_counted_disagreement_answers_adapted(batch_model, tmp_path):
    feed(camera := batch_model.adapter(), stream := cast(frames(80)))
    state = {part: arrays for part, arrays in camera.loop.state().items() if part != "disagreement"}
    (tmp_path / "state").write_bytes(encode_state(state, batch_model.source.manifest, "auto"))
    camera.load(tmp_path / "state")
    camera.freeze()
    assert all(result.adapted for result in feed(camera, stream[:5]))


def test_the_first_clean_frames_after_a_shift_are_the_frozen_models(batch_model):
    camera = batch_model.adapter()
    assert feed(camera, cast(frames(200)))[-1].adapted
    learned, results = camera.stats.learned_frames, feed(camera, frames(4, seed=9))
    assert answers_as_frozen(results) and not any(result.adapted for result in results)
    assert camera.stats.health.shifted and camera.stats.learned_frames == learned


def test_what_was_learned_is_set_aside_for_a_clean_view_that_stays(batch_model):
    feed(camera := batch_model.adapter(), cast(frames(200)))
    for number, scene in enumerate(frames(8, seed=9)):
        results = feed(camera, [scene] * 60)
        assert all(result.index == result.frozen.index for result in results)
        feed(camera, cast(frames(3, seed=10 + number)))
        assert camera.stats.health.reason.endswith("it is correcting for that")


def test_a_frozen_adapter_does_not_claim_to_know_the_input(batch_model):
    feed(camera := batch_model.adapter(), cast(frames(20)))
    camera.freeze()
    assert camera.stats.health.shifted is None and camera.stats.health.active


def test_a_batch_norm_in_the_head_alone_makes_no_detector(group_net, tmp_path):
    module = torch.nn.Sequential(group_net, torch.nn.BatchNorm1d(10)).eval()
    camera = edge_tta.load(export_module(module, tmp_path / "model.tta")).adapter()
    feed(camera, cast(frames(20)))
    assert camera.stats.health.shifted is None and camera.stats.learned_frames > 15


@pytest.mark.parametrize("flat", [False, True])
def test_levels_are_off_for_a_model_whose_clean_images_are_flat(flat, batch_net, tmp_path):
    clean = [frame // 4 if flat else 255 * (frame > 80).astype(np.uint8) for frame in frames(20)]
    model = edge_tta.load(export_module(batch_net, tmp_path / "model.tta", calibrate=clean))
    assert answers_as_frozen(feed(model.adapter(always=True), [frames(1)[0] // 8])) == flat


@pytest.mark.parametrize("seed", range(5))
def test_levels_restore_contrast_and_leave_ordinary_pictures_alone(seed):
    picture = np.random.default_rng(seed).normal((90, 110, 130), 48, (32, 32, 3)).clip(0, 255)
    ordinary, mean = picture.astype(np.uint8), picture.mean(axis=(0, 1))
    assert stretch(ordinary) is ordinary
    for damaged in (0.15 * picture, mean + 0.15 * (picture - mean)):
        assert abs(stretch(damaged.round().astype(np.uint8)) - picture).mean() < 4
    assert not stretch(np.zeros_like(ordinary)).any()


def test_it_learns_once_from_a_held_view_and_never_from_a_blank_one(batch_model):
    camera, random = batch_model.adapter(always=True), np.random.default_rng(0)
    for view in frames(5):
        for _ in range(20):
            camera((view * 0.9 + random.integers(0, 8, view.shape)).astype(np.uint8))
    assert camera.stats.learned_frames == 5
    before = learned_state(camera)
    for level in (0, 0, 128, 255) * 10:
        camera(np.full((16, 16, 3), level, np.uint8))
    assert_same_state(learned_state(camera), {**before, "step.elapsed": 140})


def test_a_long_still_spell_leaves_no_mark(batch_model):
    stream = cast(frames(400))
    fresh, stuck = batch_model.adapter(), batch_model.adapter()
    feed(stuck, stream[:1] * 2000)
    assert stuck.stats.learned_frames < 20 and stuck.stats.updates == 0
    pairs = zip(feed(fresh, stream), feed(stuck, stream), strict=True)
    assert np.mean([one.index == other.index for one, other in pairs][200:]) > 0.85


def test_it_distrusts_statistics_taken_over_one_scene(tmp_path):
    """A patch roams over one scene. Each frame is novel, but the logits vary in few directions."""
    body = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.AdaptiveAvgPool2d(1))
    torch.manual_seed(0)
    module = torch.nn.Sequential(body, torch.nn.Flatten(), torch.nn.Linear(3, 100)).eval()
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"))
    camera, random = model.adapter(always=True), np.random.default_rng(0)
    for _ in range(200):
        frame, (top, left) = np.full((16, 16, 3), 90, np.uint8), random.integers(12, size=2)
        frame[top : top + 4, left : left + 4] = random.integers(200, 256)
        assert answers_as_frozen(feed(camera, [frame]))
    assert camera.stats.learned_frames > 100


@pytest.mark.parametrize(("lean", "kept"), [(0.8, 0), (2, 1.5), (4, 3.75)])
def test_centring_keeps_the_part_of_a_lean_that_no_shift_explains(lean, kept, tmp_path):
    """An unsure model favours every other class by `lean`. Over 1, 1 / lean² of that goes."""
    module, signs = tiny_net("group", 200, sharpness=1.0), np.resize([1, -1], 200)
    module[1].bias.data += torch.from_numpy(lean * signs)
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"))
    results = feed(model.adapter(always=True), frames(300))[200:]
    assert np.mean([result.logits * signs for result in results]) == pytest.approx(kept, abs=0.1)


def test_it_waits_for_statistics_then_steps_on_a_count(batch_model):
    camera = batch_model.adapter(always=True, beta=0.0)
    for frame in frames(300):
        camera(frame)
        stats = camera.stats
        gradients = stats.backward_passes - min(stats.learned_frames, 128)  # less the Fisher's
        assert gradients == 0 or stats.learned_frames > 64
        assert stats.updates == gradients // 16
    assert stats.updates >= 2


def test_it_takes_a_small_step_on_a_window_that_never_fills(group_model):
    frozen = group_model.adapter("frozen")
    frame = max(frames(20), key=lambda frame: frozen(frame).confidence)
    waiting, eager = (group_model.adapter(window=count, lr=0.1, always=True) for count in (8, 1))
    eager(frame)
    for _ in range(128):
        assert waiting.stats.updates == 0
        waiting(frame)
    full_step = eager.parameters - frozen.parameters
    assert_close_to_largest(waiting.parameters - frozen.parameters, full_step / 8, 1e-2)


@pytest.mark.parametrize("method", ["frozen", "tent", "eta", "auto"])
def test_asking_for_the_frozen_answer_changes_nothing_else(method, batch_model):
    options = {"window": 4, "reset": "asr"}
    plain, both = (batch_model.adapter(method, **options) for _ in range(2))
    frozen = batch_model.adapter("frozen")
    for frame in cast(frames(40)):
        expected, result = plain(frame), both(frame, with_frozen=True)
        assert expected.frozen is None
        np.testing.assert_array_equal(result.logits, expected.logits)
        np.testing.assert_array_equal(result.frozen.logits, frozen(frame).logits)
    assert both.stats == plain.stats


def test_it_adapts_only_the_early_layers(batch_model):
    """With ten classes, the first half: two of these three layers, of 6, 8 and 4 channels."""
    camera = batch_model.adapter(always=True)
    before, theta = learned_state(camera)["parameters.statistics"], camera.parameters
    feed(camera, cast(frames(300)))
    moved = (learned_state(camera)["parameters.statistics"] != before).reshape(2, -1)
    assert moved[:, :14].all() and not moved[:, 14:].any()
    learned = camera.parameters != theta
    assert learned[:28].all() and not learned[28:].any()


def test_all_layers_makes_it_adapt_the_late_ones_too(batch_net, tmp_path):
    bundle = export_module(batch_net, tmp_path / "model.tta", all_layers=True)
    camera = edge_tta.load(bundle, threads=1).adapter(always=True)
    theta = camera.parameters
    feed(camera, cast(frames(300)))
    assert (camera.parameters != theta).all()


def test_with_few_classes_none_gets_more_than_its_share_of_a_window(tmp_path):
    bundle = export_module(tiny_net("group", classes=4), tmp_path / "m.tta", calibrate=frames(16))
    model = edge_tta.load(bundle, threads=1)
    frozen = model.adapter("frozen")
    one_class = [frame for frame in frames(600) if frozen(frame).probabilities[0] > 0.9][:40]
    options = {"always": True, "window": 8, "levels": False}
    feed(camera := model.adapter(**options), one_class[:20])
    assert camera.stats.learned_frames > 8 and camera.stats.backward_passes == 2

    camera.save(tmp_path / "state")
    (resumed := model.adapter(**options)).load(tmp_path / "state")
    feed(resumed, one_class[20:])
    assert resumed.stats.learned_frames > 20 and resumed.stats.backward_passes == 2
    feed(resumed, frames(60, seed=1))
    assert resumed.stats.updates > 1 and resumed.stats.backward_passes > 8


@pytest.mark.parametrize("say", [0.4, 0.6])
def test_with_time_for_one_pass_the_surer_model_answers(say, batch_model):
    feed(camera := batch_model.adapter(), cast(frames(100)))
    loop, picture = camera.loop, cast(frames(1, seed=1))[0]
    loop.method.gate.mixer.say = say
    before = camera.stats.forward_passes
    frame = loop.predict(
        picture, batch_model.engine.borrow(), loop.plan(picture), True, single_pass=True
    )
    assert camera.stats.forward_passes == before + 1 and not frame.plan.idle
    assert np.array_equal(frame.score.logits, frame.frozen.logits) == (say < 0.5)


def test_fog_over_many_scenes_is_not_taken_for_one_scene(batch_model):
    camera = batch_model.adapter()
    feed(camera, [(0.35 * frame + 0.65 * 117).astype(np.uint8) for frame in frames(60)])
    assert camera.stats.health.shifted


def test_clean_views_of_one_class_are_not_taken_for_a_shift(tmp_path):
    model = edge_tta.load(export_module(tiny_net("batch", 30, 6.0), tmp_path / "model.tta"))
    frozen, by_class = model.adapter("frozen"), defaultdict(list)
    for frame in frames(1500):
        if (result := frozen(frame)).confidence > 0.5:
            by_class[result.index].append(frame)
    for views in sorted(by_class.values(), key=len)[-5:]:
        camera, alarms = model.adapter(), 0
        for view in views[:40]:
            camera(view)
            alarms += bool(camera.stats.health.shifted)
        assert alarms <= 2
        feed(camera, cast(frames(100)))
        assert camera.stats.health.shifted


@pytest.mark.parametrize(
    ("norm", "classes", "all_layers", "beta"),
    [
        ("batch", 30, False, 200.0),
        ("batch", 20, False, 2000.0),
        ("batch", 30, True, 2000.0),
        ("group", 30, False, 2000.0),
    ],
)
def test_the_penalty_is_lighter_only_for_early_layers_and_many_classes(
    norm, classes, all_layers, beta, tmp_path
):
    bundle = export_module(tiny_net(norm, classes), tmp_path / "m.tta", all_layers=all_layers)
    model, learned = edge_tta.load(bundle, threads=1), []
    for options in ({}, {"beta": beta}, {"beta": 2200 - beta}):
        camera = model.adapter(always=True, window=2, entropy_limit=2.0, **options)
        feed(camera, cast(frames(120)))
        learned.append(camera.parameters)
    assert np.array_equal(learned[0], learned[1]) and not np.array_equal(learned[0], learned[2])


def first_variances(camera):
    statistics = camera.loop.parameters.statistics.read().reshape(2, -1)
    return statistics[1, : camera.manifest.sites[0].channels]


def settled_on_faint_frames(model):
    """Without the detector's restarts, which would hide what the statistics do."""
    camera = model.adapter(always=True, levels=False)
    camera.loop.method.gate.detector = None
    feed(camera, [frame // 8 for frame in frames(900)])
    return camera


def test_one_outlying_frame_barely_moves_the_statistics(batch_model, monkeypatch):
    growths = []
    for limit in (outliers.LIMIT, 1e30):
        monkeypatch.setattr(outliers, "LIMIT", limit)
        camera = settled_on_faint_frames(batch_model)
        before = first_variances(camera)
        camera(frames(1, seed=9)[0])
        growths.append((first_variances(camera) / before).mean() - 1)
    assert 0 < growths[0] < 0.05 and growths[1] > 0.5


def test_a_lasting_change_gets_its_full_weight_within_a_few_frames(batch_model):
    camera = settled_on_faint_frames(batch_model)
    weights = statistics_weights(camera)
    feed(camera, frames(8, seed=9))
    assert weights[0] < 0.01 and weights[5:] == [1, 1, 1]


@pytest.mark.parametrize("fault", ["dusk", "noise", "blur"])
def test_a_bad_start_on_a_varied_stream_never_answers_clean_frames(fault, batch_net, tmp_path):
    """An uncalibrated folded model has only its first frames to say what is usual."""
    folded = to_onnx(batch_net, tmp_path / "folded.onnx")
    camera = edge_tta.load(export(folded, tmp_path / "m.tta", **RAW_PIXELS), threads=1).adapter()
    feed(camera, spoiled(frames(60), fault))
    assert answers_as_frozen(feed(camera, frames(150, seed=1)))
    if fault != "blur":  # it waited for good frames, and so can still adapt
        assert not answers_as_frozen(feed(camera, cast(frames(80, seed=2)))[-10:])
