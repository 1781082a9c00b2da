"""`auto` on a fixed camera, through the public interface, against known classes and faults."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.numpy
from deployed import plain, to_onnx

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.budget import Budget, Effort
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.formats.state import encode_state, read_state
from edge_tta.methods.auto.fixed_camera import review, search
from edge_tta.methods.auto.fixed_camera.check import Check, Grade
from edge_tta.methods.auto.fixed_camera.verdict import Verdict
from edge_tta.methods.auto.pictures.explanation import Explanation
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.signature import (
    NEAR,
    Gridded,
    distance,
    signature_of,
    textured_tiles,
    with_coding,
)
from fixed_cameras import (
    ACROSS,
    LAMP,
    SIDE,
    backdrop,
    coded,
    curved,
    fitted_net,
    footage,
    pixels,
    spoiled,
)
from support import DATA, RAW_PIXELS, export_module, frames, needs_data, tensor_of, write_images

DAY, LABELS = footage(120, seed=1)
NIGHT = spoiled(DAY, "dusk")


@pytest.fixture(scope="module")
def net():
    return fitted_net()


@pytest.fixture(scope="module")
def bundle(net, tmp_path_factory):
    return export_module(net, tmp_path_factory.mktemp("fixed") / "model.tta", SIDE)


@pytest.fixture(scope="module")
def model(bundle):
    return edge_tta.load(bundle, "cpu", threads=1)


@pytest.fixture(scope="module")
def states(model, tmp_path_factory):
    """Of one camera: after a day, and then once it has learned the night."""
    folder, camera = tmp_path_factory.mktemp("states"), model.adapter()
    for name, stream in (("day", footage(48)[0]), ("night", NIGHT * 2)):
        feed(camera, stream)
        camera.save(folder / name)
    return folder


def resumed(model, state, **options):
    camera = model.adapter(**options)
    camera.load(state)
    return camera


def feed(camera, stream):
    return [camera(frame, with_frozen=True) for frame in stream]


def accuracy(results, labels=LABELS):
    """Adapted, and frozen."""
    answers = np.transpose([(result.index, result.frozen.index) for result in results])
    return (answers == labels[: len(results)]).mean(axis=1)


def as_frozen(results):
    return all(np.array_equal(result.logits, result.frozen.logits) for result in results)


def kinds(camera):
    return [event.kind for event in camera.stats.health.events]


def test_clean_footage_is_the_frozen_models_with_no_event(model):
    results = feed(camera := model.adapter(), DAY)
    assert as_frozen(results) and accuracy(results)[0] == 1
    assert camera.stats.forward_passes == len(DAY) and camera.stats.backward_passes == 0
    assert camera.stats.health.shifted is False and not kinds(camera)


def test_it_wins_back_a_night_and_then_takes_one_pass_a_frame(model, states):
    camera = resumed(model, states / "night")
    feed(camera, NIGHT[:40])  # a restart reviews the estimate
    before = camera.stats.forward_passes
    adapted, frozen = accuracy(feed(camera, NIGHT))
    assert adapted > 0.95 and frozen < 0.5
    assert camera.stats.forward_passes - before == len(NIGHT)
    health = camera.stats.health
    assert health.active and health.agreement == pytest.approx(adapted, abs=0.1)
    assert health.frozen_agreement == pytest.approx(frozen, abs=0.1)
    assert as_frozen(feed(camera, DAY[:20])) and camera.stats.health.agreement is None


@pytest.mark.parametrize("fault", ["lamp", "haze", "rain", "curve"])
def test_it_wins_back_uneven_light_rain_and_a_tone_curve_and_keeps_that_over_a_restart(
    fault, model, states, tmp_path
):
    stream = spoiled(DAY, fault)
    adapted, frozen = accuracy(feed(camera := resumed(model, states / "day"), stream)[90:])
    assert adapted > 0.9 and frozen < 0.7
    camera.save(tmp_path / "state")
    again = resumed(model, tmp_path / "state")
    for ours, theirs in zip(feed(again, stream[:9]), feed(camera, stream[:9]), strict=True):
        np.testing.assert_array_equal(ours.logits, theirs.logits)
    assert as_frozen(feed(camera, DAY[:20])) and kinds(camera) == ["shifted", "clean"]


@pytest.mark.parametrize(("home_light", "explained"), [(1, True), (0.5, False)])
def test_a_night_mode_may_add_some_contrast_but_is_never_made_like_a_dim_home(
    home_light, explained, model
):
    stream = lit(DAY[:48], home_light) + lit(spoiled(DAY[:60], "grey"), 2.3)
    feed(camera := model.adapter(), stream)
    chain = camera.loop.method.camera.learned.chain
    assert bool(chain and chain.grey and chain.gain.mean() > 1.2) is explained


def test_no_remedy_answers_for_an_estimate_that_the_model_belies(model, states, monkeypatch):
    """The pixels are said to fit a darkness that is far deeper than the real one."""
    stream, deep = [pixels(0.5 * frame) for frame in DAY], np.full(3, 0.05)

    def explain(*_):
        yield 1
        expected = np.array([*map(signature_of, stream[:32])])
        return Explanation(Chain(brightness=deep, contrast=deep), expected)

    monkeypatch.setattr(review, "explain", explain)
    assert as_frozen(feed(camera := resumed(model, states / "day"), stream))
    assert camera.stats.health.shifted and not camera.stats.health.active


@pytest.mark.parametrize(("fault", "answers"), [("lamp", True), ("rain", False)])
def test_a_narrow_win_is_not_enough_on_an_overlay(fault, answers, model, states, monkeypatch):
    def grade(check, scores):
        won_back = 0.4 * (1 - check.frozen_agreement)
        return Grade(np.zeros(3, np.float32), check.frozen_agreement + won_back, harmless=True)

    monkeypatch.setattr(Check, "grade", grade)
    feed(camera := resumed(model, states / "day"), spoiled(DAY[:80], fault))
    assert camera.stats.health.agreement and camera.stats.health.active is answers


def test_a_lucky_grade_does_not_keep_a_rough_restoration_from_being_rehearsed(
    model, states, monkeypatch
):
    monkeypatch.setattr(Check, "grade", lambda *_: Grade(np.zeros(3, np.float32), 1.0, True))
    feed(camera := resumed(model, states / "day"), spoiled(DAY, "noise"))
    fixed = camera.loop.method.camera
    assert not np.array_equal(fixed.learned.remedy.affine, fixed.network.frozen)


def test_a_restoration_that_is_all_but_exact_is_not_rehearsed(model, states, monkeypatch):
    monkeypatch.setattr(Check, "loss", lambda *_: 0.01)
    feed(camera := resumed(model, states / "day"), lit(DAY[:80], 0.4))
    assert camera.stats.health.active and camera.loop.method.camera.learned.settled
    assert camera.stats.updates == 0


def test_a_search_that_is_taken_up_again_keeps_the_better_remedy_meanwhile(model, states):
    fixed = (camera := resumed(model, states / "night")).loop.method.camera
    fixed.learned.settled = False
    for frame in NIGHT:
        camera(frame)
        assert not np.array_equal(fixed.learned.remedy.affine, fixed.network.frozen)
    assert camera.stats.updates > resumed(model, states / "night").stats.updates


def test_a_search_that_is_taken_up_again_replaces_a_remedy_whose_loss_is_no_number(
    model, states, monkeypatch
):
    learned = (camera := resumed(model, states / "night")).loop.method.camera.learned
    learned.settled, held, losses, loss = False, learned.remedy.offset, [np.nan], Check.loss
    monkeypatch.setattr(Check, "loss", lambda *given: losses.pop() if losses else loss(*given))
    feed(camera, NIGHT)
    assert not losses and learned.remedy.offset is not held


def test_sudden_darkness_is_noticed_equally_soon_whenever_it_falls(model, states):
    for wait in range(20, 26):
        feed(camera := resumed(model, states / "day"), DAY[:wait] + NIGHT[:16])
        assert camera.stats.health.events[0].frame == 48 + wait + 8


def test_each_spell_gives_one_event_at_each_end_and_holds_between(model, states):
    camera = resumed(model, states / "day")
    for fault in ("blur", "covered", "blocks", "dusk"):
        for shifted, stream in ((True, spoiled(DAY[:45], fault)), (False, DAY[:24])):
            verdicts = [camera(frame) and camera.stats.health.shifted for frame in stream]
            assert set(verdicts[14:]) == {shifted}, fault
    assert kinds(camera) == ["shifted", "clean"] * 4


def road(count, texture=1):
    """A scene with next to no texture."""
    surface = cv2.resize(np.random.default_rng(0).normal(110, texture, (14, 14)), (SIDE, SIDE))
    return [pixels(np.dstack([surface] * 3)) for _ in range(count)]


def test_pixelation_shows_on_a_scene_with_next_to_no_texture(model):
    feed(camera := model.adapter(), road(40) + spoiled(road(20), "blocks"))
    assert kinds(camera) == ["shifted"]


@needs_data
def test_a_new_camera_that_stops_down_for_a_white_car_is_at_most_briefly_shifted(net, tmp_path):
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", 224, fit="stretch"), threads=1)
    video = cv2.VideoCapture(str(DATA / "videos" / "car-detection.mp4"))
    stream = [video.read()[1] for _ in range(160)]
    for start in (0, 2):
        camera = model.adapter()
        verdicts = [camera(frame) and camera.stats.health.shifted for frame in stream[start:130]]
        assert verdicts.count(True) < 25 and not verdicts[-1]
    camera.batch(pixels(0.15 * frame) for frame in stream[130:])
    assert camera.stats.health.shifted


def test_large_subjects_that_fill_the_first_frames_are_not_taken_for_the_scene(model):
    stream, random = road(24, 3), np.random.default_rng(0)
    for frame in stream:
        top, left = random.integers(4, 16, size=2)
        subject = random.integers(256, size=(8, 8, 3), dtype="u1")
        frame[top : top + 36, left : left + 36] = cv2.resize(subject, (36, 36))
    feed(camera := model.adapter(), stream + road(20, 3))
    assert camera.stats.health.shifted is False and not kinds(camera)


def test_a_plain_wall_beside_changing_light_hides_no_defocus(model):
    random, stream = np.random.default_rng(0), []
    for number, frame in enumerate(footage(100, labels=[0])[0]):
        lit = frame + cv2.resize(random.normal(0, 30, (7, 7, 3)), (SIDE, SIDE))
        lit[:32] = 235
        lit = lit if number < 80 else cv2.GaussianBlur(lit, (0, 0), 2.3)
        stream.append(pixels(lit + random.normal(0, 1, lit.shape)))
    feed(camera := model.adapter(), stream)
    assert kinds(camera) == ["shifted"] and camera.stats.health.events[0].frame > 80


def test_signatures_that_were_stored_without_their_grid_still_know_home(model, tmp_path):
    doubled, camera = spoiled(DAY, "blocks"), model.adapter(remember=0)
    camera.loop.method.camera.home.gridded = Gridded.NOWHERE
    feed(camera, doubled[:40])
    state = camera.loop.state()
    del state["home"]["gridded"]
    (tmp_path / "state").write_bytes(encode_state(state, model.source.manifest, "auto"))
    feed(camera := resumed(model, tmp_path / "state", remember=0), doubled[40:70])
    assert camera.stats.health.shifted is False


def test_signatures_whose_grid_was_sought_in_a_shrunk_picture_still_know_home(net, tmp_path):
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", 8 * SIDE), threads=1)
    doubled = [cv2.resize(frame, (4 * SIDE,) * 2).repeat(2, 0).repeat(2, 1) for frame in DAY[:50]]
    (camera := model.adapter(remember=0)).loop.method.camera.home.gridded = 1
    feed(camera, doubled[:20])
    camera.save(tmp_path / "state")
    feed(camera := resumed(model, tmp_path / "state", remember=0), doubled[20:])
    assert camera.stats.health.shifted is False


def test_signatures_whose_grid_was_sought_by_faint_steps_still_know_home(model, tmp_path):
    random, camera = np.random.default_rng(0), model.adapter(remember=0)
    mosaic = random.uniform(30, 220, (SIDE // 4, SIDE // 4, 3)).repeat(4, 0).repeat(4, 1)
    blocks = pixels(mosaic + random.normal(0, 2, (70, SIDE, SIDE, 1)))
    assert with_coding(blocks[0], 2)[:, -1].mean() == pytest.approx(0.151, abs=1e-3)  # as stored
    camera.loop.method.camera.home.gridded = 2
    feed(camera, blocks[:40])
    camera.save(tmp_path / "state")
    feed(camera := resumed(model, tmp_path / "state", remember=0), blocks[40:70])
    assert camera.stats.health.shifted is False


def test_a_plain_subject_on_gravel_is_near_home():
    random = np.random.default_rng(0)
    stream = pixels(random.normal(120, 12, (224, 224, 1)) + random.normal(0, 1, (9, 224, 224, 3)))
    stream[-1, :130, :130] = 200
    *home, visited = map(with_coding, stream)
    assert distance(visited, np.array(home), textured_tiles(np.array(home))) < NEAR / 2


def test_a_spell_holds_while_its_estimate_explains_frames_that_are_near_home():
    verdict = Verdict()
    for frames_of_it, apart, explained, shifted in [
        *((20, 0.3, False, True), (100, 0.1, True, True), (20, 0.1, False, False)),
        *((20, 0.3, False, True), (20, 0.03, True, False)),
        *((20, 0.3, False, True), (150, 0.1, True, False)),  # not for ever
    ]:
        for _ in range(frames_of_it):
            verdict.commit(apart, explained)
        assert verdict.shifted is shifted


def test_coarse_coding_is_a_shift(model, states):
    feed(camera := resumed(model, states / "day"), [coded(frame, 7) for frame in DAY[:20]])
    assert camera.stats.health.shifted


def test_a_class_that_fills_a_shifted_stream_loses_nothing(model, states):
    collapsed = model.adapter("frozen")(NIGHT[0]).index
    stream, labels = footage(100, seed=2, labels=[collapsed])
    results = feed(resumed(model, states / "day"), spoiled(stream, "dusk"))
    assert accuracy(results, labels).tolist() == [1, 1] and not as_frozen(results)


def test_a_remedy_that_errs_on_a_filling_class_does_not_overrule_the_frozen_model(model, states):
    collapsed = model.adapter("frozen")(NIGHT[0]).index
    stream, labels = footage(100, seed=2, labels=[collapsed])
    camera = resumed(model, states / "night")
    learned = camera.loop.method.camera.learned
    feed(camera, spoiled(stream[:50], "dusk"))
    learned.remedy.offset[collapsed] -= 100
    results = feed(camera, spoiled(stream[50:66], "dusk"))
    assert accuracy(results, labels).tolist() == [1, 1]
    assert not any(result.adapted for result in results)


def test_any_class_may_fill_a_spell_from_its_first_frame(model, states):
    feed(camera := resumed(model, states / "night"), DAY[:20])
    fixed = camera.loop.method.camera
    fixed.home.recognised_class = lambda picture: None  # unseen subjects
    fixed.learned.remedy.offset[model.adapter("frozen")(NIGHT[0]).index] -= 100
    first = next(r for r in map(camera, NIGHT) if fixed.learned.answered)
    assert fixed.learned.answered == 1 and not first.adapted


def test_a_remedy_that_misses_most_of_a_filling_class_needs_a_clear_lead_over_it(model, states):
    """Its own answers then show a stream of another class."""
    collapsed = model.adapter("frozen")(NIGHT[0]).index
    camera = resumed(model, states / "night")
    stream, labels = footage(200, seed=2, labels=[collapsed])
    stream, learned = spoiled(stream, "dusk"), camera.loop.method.camera.learned
    camera.loop.method.camera.home.recognised_class = lambda picture: None  # unseen subjects
    scores = np.array([result.logits for result in camera.batch(stream[:40]) if result.adapted])
    leads = scores[:, collapsed] - np.delete(scores, collapsed, axis=1).max(axis=1)
    learned.remedy.offset[collapsed] -= np.quantile(leads, 0.7)
    results = feed(camera, stream[40:])
    assert np.mean([result.adapted for result in results]) < 0.45
    adapted, frozen = accuracy(results[80:], labels)
    assert adapted > 0.95 and frozen == 1


def test_visitors_to_a_scene_that_is_mostly_empty_are_still_won_back(model, states):
    stream, labels = footage(200, seed=3, labels=[0] * 9 + [1] + [0] * 9 + [2])
    results = feed(resumed(model, states / "night"), spoiled(stream, "dusk"))[40:]
    right = np.array([result.index for result in results]) == labels[40:]
    assert right[labels[40:] > 0].mean() > 0.9 and right.mean() > 0.95


def test_a_nights_estimate_still_fits_once_a_codec_has_moved_the_tint(model, states):
    camera = resumed(model, states / "night").loop.method.camera
    tinted = [camera.look(pixels(frame - [3.0, 0, 0]), None) for frame in NIGHT[:9]]
    assert max(sight.misfit for sight in tinted) < NEAR


def test_a_home_of_one_class_does_not_pull_the_others_towards_it(model):
    feed(camera := model.adapter(), footage(40, labels=[0])[0])
    assert accuracy(feed(camera, NIGHT)[60:])[0] > 0.9


def test_a_subject_that_the_dark_has_spared_is_left_to_the_frozen_model(model, states):
    back = backdrop()
    lit = [np.where(abs(f - back).max(2, keepdims=True) > 9, f, 0.15 * f).astype("u1") for f in DAY]
    results = feed(resumed(model, states / "night"), NIGHT[:9] + lit[:30])[9:]
    assert [result.adapted for result in results] == (LABELS[:30] == 0).tolist()


def test_a_lamp_that_is_always_in_view_keeps_no_remedy_from_answering(model, states):
    camera, stream = resumed(model, states / "night"), np.array(NIGHT[:30])
    stream[:, :10, :10] = 255
    feed(camera, DAY[:20])
    assert np.mean([result.adapted for result in feed(camera, stream)[10:]]) > 0.6


def test_a_home_of_one_class_rehearses_on_strangers(model):
    feed(camera := model.adapter(), footage(40, labels=[0])[0])
    adapted, frozen = accuracy(feed(camera, spoiled(DAY * 2, "noise"))[120:])
    assert camera.stats.updates and adapted > frozen + 0.25


@pytest.mark.parametrize(("home", "agreement"), [([0], 0.9), ([0, 1], 0.9), ([0, 1], 0.99)])
@pytest.mark.parametrize("wrong", [0, 1])
def test_a_remedy_that_misses_a_class_which_home_lacks_loses_none_of_it(
    home, agreement, wrong, model
):
    """Noise collapses the frozen model onto class 2, which then fills the stream."""
    feed(camera := model.adapter(), footage(40, labels=home)[0])
    feed(camera, spoiled(footage(150, seed=4, labels=home)[0], "noise"))
    learned = camera.loop.method.camera.learned
    learned.remedy.offset[wrong] += 100
    learned.agreements[0] = agreement
    learned.remedy = replace(learned.remedy, affine=camera.loop.method.camera.network.frozen)
    stream, labels = footage(60, seed=2, labels=[2])
    assert accuracy(feed(camera, spoiled(stream, "noise"))[30:], labels).tolist() == [1, 1]


def test_a_remedy_is_sought_again_once_home_has_seen_more_of_a_class(model):
    feed(camera := model.adapter(), footage(40, labels=[0] * 37 + [1, 2, 0])[0] + NIGHT[:70])
    learned = camera.loop.method.camera.learned
    assert learned.remedy and learned.classes.tolist() == [30, 1, 1]
    feed(camera, DAY[:60] + NIGHT[:70])
    assert learned.remedy and learned.classes.min() >= 10


@pytest.mark.parametrize(
    "fault", ["dusk", "noise", "covered", "lamp", "haze", "grey", "blur", "grain"]
)
def test_a_bad_start_never_answers_clean_frames_and_is_mended(fault, net, tmp_path):
    """With an uncalibrated folded model, which has only its first frames for statistics."""
    folded = to_onnx(net, tmp_path / "folded.onnx", tensor_of(DAY[0]))
    camera = edge_tta.load(export(folded, tmp_path / "m.tta", **RAW_PIXELS), threads=1).adapter()
    assert as_frozen(feed(camera, spoiled(DAY[:40], fault) + DAY))
    assert kinds(camera) == ["shifted", "clean", "reset"] and camera.stats.health.shifted is False
    feed(camera, NIGHT[:16])
    assert camera.stats.health.shifted


def test_a_blurred_start_is_mended_while_a_large_subject_stands_still(model):
    """The live frames' median then holds the subject, so it can't serve to measure the blur."""
    still, subject = DAY[0].copy(), footage(1, scene=1)[0][0]
    still[6:42, 8:44] = subject[:36, :36]
    assert as_frozen(feed(camera := model.adapter(), spoiled(DAY[:40], "blur") + [still] * 80))
    assert kinds(camera) == ["shifted", "clean", "reset"]


def lit(stream, light):
    return [pixels(light * frame) for frame in stream]


@pytest.mark.parametrize(
    "start",
    [
        spoiled(DAY[:40], "rain"),
        *([curved(frame, gamma) for frame in DAY[:40]] for gamma in (0.4, 0.6, 1.6, 2.5)),
        *(lit(DAY[:40], each) for each in (0.45, 0.55, 0.3 + 0.7 * ACROSS)),
    ],
)
def test_frames_that_may_be_better_than_a_home_on_trial_are_never_made_like_it(start, model):
    assert as_frozen(feed(model.adapter(), start + DAY))


@pytest.mark.parametrize(
    ("home", "light"),
    [(lit(DAY, 0.6), 1.6 + 3 * LAMP), (spoiled(lit(DAY, 1.5), "grey"), np.array([0.1, 0.15, 0.2]))],
    ids=["sun patch", "tinted dusk on a grey scene"],
)
def test_a_good_home_is_not_taken_for_a_bad_start(home, light, model):
    feed(camera := model.adapter(), home[:48] + lit(home[:70], light))
    assert kinds(camera) == ["shifted"]


def test_a_picture_one_pixel_high_is_corrected(net, tmp_path, caplog):
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", SIDE, fit="pad"), threads=1)
    feed(camera := model.adapter(), [frame[28:29] for frame in DAY[:48] + NIGHT[:50]])
    assert kinds(camera) == ["shifted"] and "failed" not in caplog.text


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("lamp", "shading"),
        ("haze", "airlight"),
        ("rain", "overlay"),
        ("blur", "blurs"),
        ("blocks", "grid"),
        ("curve", "response"),
        ("grain", "grain"),
    ],
)
def test_an_estimate_with_impossible_values_is_refused(fault, name, model, states, tmp_path):
    feed(camera := resumed(model, states / "day"), spoiled(DAY[:50], fault))
    state = camera.loop.state()
    state["remedy"][name] = np.full_like(state["remedy"][name], 1e6)
    (tmp_path / "state").write_bytes(encode_state(state, model.source.manifest, "auto"))
    with pytest.raises(EdgeTTAError, match=f"remedy.{name} is out of range"):
        model.adapter().load(tmp_path / "state")


def test_dusk_on_a_flat_scene_is_no_sign_of_a_bad_start(model):
    flat = [pixels(120 + 0.3 * (frame - 120.0)) for frame in DAY]
    feed(camera := model.adapter(), flat[:40] + spoiled(flat[:70], "dusk"))
    assert kinds(camera) == ["shifted"]


def test_a_marked_home_is_kept_even_if_it_looks_poor(model, states):
    camera = resumed(model, states / "night")
    camera.mark_home()
    assert as_frozen(feed(camera, NIGHT[:40])) and kinds(camera) == ["shifted", "clean"]
    feed(camera, DAY[:70])
    assert camera.stats.health.shifted and "reset" not in kinds(camera)


def test_an_exported_home_corrects_a_start_in_the_dark(net, states, tmp_path):
    home = write_images(tmp_path / "home", footage(40)[0])
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", SIDE, home=home), threads=1)
    dark_start = model.adapter(remember=0)
    feed(dark_start, NIGHT[:4])
    dark_start.save(tmp_path / "state")
    camera = resumed(model, tmp_path / "state")
    for _ in range(2):
        assert accuracy(feed(camera, NIGHT[:90])[60:])[0] > 0.95
        camera.reset()


@pytest.mark.parametrize("gains", [[0.15] * 30, np.geomspace(1, 0.15, 30)], ids=["night", "dusk"])
def test_a_small_exported_home_is_not_filled_up_with_a_bad_start(gains, net, tmp_path):
    home = write_images(tmp_path / "home", footage(9)[0])
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", SIDE, home=home), threads=1)
    feed(camera := model.adapter(), [pixels(g * f) for g, f in zip(gains, DAY, strict=False)])
    assert kinds(camera) == ["shifted"]


@pytest.mark.parametrize(
    ("images", "message"), [(DAY[:7], "needs at least 8"), (frames(20, side=SIDE), "one scene")]
)
def test_a_bad_home_folder_is_refused(images, message, net, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        export_module(net, tmp_path / "m.tta", SIDE, home=write_images(tmp_path / "home", images))
    assert not (tmp_path / "m.tta").exists()


def test_bars_hide_no_shift(net, tmp_path):
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", SIDE, fit="pad"), threads=1)
    wide = [cv2.resize(frame, (SIDE, 30), interpolation=cv2.INTER_AREA) for frame in DAY]
    hazy = [pixels(120 + 0.1 * (frame - 120.0)) for frame in wide]
    clean = feed(camera := model.adapter(), wide)[60:]
    results = feed(camera, hazy)[60:]
    chain = camera.loop.method.camera.learned.chain
    assert kinds(camera) == ["shifted"] and chain.contrast == pytest.approx([0.1] * 3, abs=0.02)
    remembered = safetensors.numpy.load(camera.encode_state())["home.pictures"]
    assert remembered.shape[1:3] == (30, SIDE)
    assert [result.index for result in results] == [result.index for result in clean]


def test_a_codec_is_imitated_on_the_part_of_a_frame_that_is_not_cropped_away(net, tmp_path):
    model = edge_tta.load(export_module(net, tmp_path / "m.tta", SIDE, fit="crop"), threads=1)
    large = (cv2.resize(frame, None, fx=2, fy=2) for frame in DAY)
    wide = [np.pad(frame, [(0, 0), (48, 48), (0, 0)], "reflect") for frame in large]
    feed(camera := model.adapter(), wide[:48])
    feed(camera, [coded(frame, 6) for frame in wide[48:]])
    chain = camera.loop.method.camera.learned.chain
    assert chain.coded_size == (2 * SIDE, 2 * SIDE) and chain.quality == pytest.approx(6, abs=1)


def test_varied_streams_get_the_answers_that_they_get_with_no_home(model):
    stream = [frame // 2 + 100 for frame in frames(80, side=SIDE)]
    cameras = model.adapter(), model.adapter(remember=0)
    ours, theirs = ([result.logits for result in feed(camera, stream)] for camera in cameras)
    np.testing.assert_array_equal(ours, theirs)
    assert cameras[0].stats == cameras[1].stats and cameras[0].stats.learned_frames > 50


def test_held_objects_are_not_taken_for_a_fixed_camera(model):
    camera = model.adapter()
    for scene in range(12):
        feed(camera, spoiled(footage(20, labels=[0], scene=scene)[0], "dusk"))
        stored = safetensors.numpy.load(camera.encode_state())
        assert scene < 5 or "home.pictures" not in stored
    assert camera.stats.learned_frames >= 5


def test_no_held_object_is_lost_to_learning_while_the_stream_passes_for_fixed(model):
    objects = [spoiled(footage(20, labels=[0], scene=n)[0], "dusk") for n in range(10)]
    held, brief = model.adapter(), model.adapter()
    results = feed(held, np.concatenate(objects))
    feed(brief, [views[0] for views in objects])
    assert held.stats.learned_frames == brief.stats.learned_frames > 4
    assert as_frozen(results[:80])


def test_with_remember_0_a_state_holds_no_picture_and_still_gives_verdicts(model, states, tmp_path):
    camera = resumed(model, states / "night", remember=0)
    assert as_frozen(feed(camera, NIGHT[:60])) and camera.stats.health.shifted
    camera.save(tmp_path / "state")
    stored = safetensors.numpy.load(camera.encode_state())
    assert not [name for name, array in stored.items() if array.dtype == np.uint8]
    camera = resumed(model, tmp_path / "state", remember=0)
    for shifted, stream in ((True, NIGHT), (False, DAY), (True, spoiled(DAY, "blur"))):
        assert as_frozen(feed(camera, stream[:20])) and camera.stats.health.shifted is shifted
    with pytest.raises(EdgeTTAError, match="remember must be 0, or"):
        model.adapter(remember=4)


def test_a_restart_answers_as_the_unbroken_run_does(model, states, tmp_path):
    feed(unbroken := resumed(model, states / "day"), NIGHT * 2)
    unbroken.save(tmp_path / "state")
    again = resumed(model, tmp_path / "state")
    assert again.stats == unbroken.stats
    for ours, theirs in zip(feed(again, NIGHT[:40]), feed(unbroken, NIGHT[:40]), strict=True):
        np.testing.assert_array_equal(ours.logits, theirs.logits)


def test_a_restart_during_the_search_takes_it_up_again(model, states, tmp_path):
    feed(camera := resumed(model, states / "day"), NIGHT[:26])
    assert camera.stats.health.shifted and not camera.stats.health.active
    camera.save(tmp_path / "state")
    assert accuracy(feed(resumed(model, tmp_path / "state"), NIGHT)[60:])[0] > 0.95


@pytest.mark.parametrize(
    "key",
    [f"home.{name}" for name in ("pictures", "scores", "features")]
    + [f"remedy.{name}" for name in ("chain", "affine", "backdrop", "pasting")],
)
@pytest.mark.parametrize("damage", [lambda a: a[:-1], lambda a: np.full(a.shape, np.nan, "f4")])
def test_a_damaged_home_or_remedy_is_refused(key, damage, model, states, tmp_path):
    manifest, (part, name) = model.source.manifest, key.split(".")
    state = read_state(states / "night", manifest, "auto")
    state[part][name] = damage(state[part][name])
    (tmp_path / "state").write_bytes(encode_state(state, manifest, "auto"))
    with pytest.raises(EdgeTTAError, match=f"Cannot load .*{part}"):
        model.adapter().load(tmp_path / "state")


def test_days_and_nights_leave_the_answers_as_good_and_the_state_as_large(model, states):
    camera, scores, sizes = resumed(model, states / "night"), [], []
    for day in range(5):
        stream, _ = footage(60, seed=10 + day)
        assert as_frozen(feed(camera, stream))
        scores.append(accuracy(feed(camera, spoiled(stream, "dusk"))[15:])[0])
        sizes.append(len(camera.encode_state()))
    assert min(scores) > 0.95 and np.ptp(sizes) < 32 * 16  # only the log of events grows


@pytest.mark.parametrize(("fault", "settled"), [("dusk", True), ("blur", False)])
def test_a_kept_remedy_gets_the_backdrop_that_home_has_come_to_show(fault, settled, model, states):
    camera, later = resumed(model, states / "day"), footage(300, seed=5)[0]
    learned, first = camera.loop.method.camera.learned, iter(spoiled(DAY * 2, fault))
    while not (learned.remedy and learned.settled is settled):
        camera(next(first))
    for frame in later:
        frame[:8, :8] = 200  # a poster has been put up
    assert learned.remedy.restoration.backdrop.scene[:6, :6].mean() < 170
    chain, expected = learned.chain, learned.expected
    feed(camera, [*later, *spoiled(later[:150], fault)])
    assert learned.chain is chain and learned.settled
    assert learned.expected[:, 0, 0].mean() > expected[:, 0, 0].mean()  # the first tile's light
    assert learned.remedy.restoration.backdrop.scene[:6, :6].mean() == pytest.approx(200, abs=3)


def test_freeze_keeps_the_remedy_and_reset_forgets_it(model, states):
    camera = resumed(model, states / "night")
    camera.freeze()
    before = safetensors.numpy.load(camera.encode_state())
    assert accuracy(feed(camera, NIGHT[:30]))[0] > 0.95 and as_frozen(feed(camera, DAY[:30]))
    after = safetensors.numpy.load(camera.encode_state())
    changed = {key for key in before if before[key].tobytes() != after[key].tobytes()}
    assert changed == {"counters.frames", "counters.forward_passes"}
    camera.reset()
    assert as_frozen(feed(camera, NIGHT[:5])) and len(camera.encode_state()) < 8 * DAY[0].nbytes


def test_a_failed_search_keeps_home_and_is_tried_again(model, states, monkeypatch):
    camera = resumed(model, states / "day")
    with monkeypatch.context() as patch:
        patch.setattr(search, "fit_restoration", lambda *_: 1 / 0)
        assert as_frozen(feed(camera, NIGHT))
    assert "backed_off" in kinds(camera) and "reset" in kinds(camera)
    assert accuracy(feed(camera, NIGHT + NIGHT)[180:])[0] > 0.95


def test_a_budget_still_notices_a_still_covered_lens(model, states):
    camera = resumed(model, states / "day", budget=1000)
    feed(camera, DAY[:1] * 30 + spoiled(DAY[:1], "covered") * 40)
    assert camera.stats.health.shifted and camera.stats.forward_passes < camera.stats.frames


def test_a_budget_with_no_time_to_spare_still_notices_a_new_scene(group_model, monkeypatch):
    """Without statistics the gate for varied streams is never idle, and would take the frame."""
    feed(camera := group_model.adapter(budget=1000), DAY[:40])
    monkeypatch.setattr(Budget, "choose", lambda *_: Effort.ANSWER)
    assert as_frozen(feed(camera, spoiled(footage(30, scene=5)[0], "dusk")))
    assert camera.stats.health.shifted


def test_bake_gives_the_frozen_model_by_day_and_refuses_a_remedy(bundle, model, states, tmp_path):
    bake(bundle, states / "day", tmp_path / "day.onnx")
    baked = plain(tmp_path / "day.onnx")(tensor_of(NIGHT[1]).numpy())[0]
    np.testing.assert_allclose(baked, model.adapter("frozen")(NIGHT[1]).probabilities, atol=1e-4)
    with pytest.raises(EdgeTTAError, match="fixed camera's"):
        bake(bundle, states / "night", tmp_path / "night.onnx")
    assert not (tmp_path / "night.onnx").exists()


def test_a_dusk_that_deepens_is_estimated_again_soon(model, states):
    camera = resumed(model, states / "day")
    feed(camera, [pixels(0.3 * frame) for frame in DAY[:50]])
    feed(camera, [pixels(0.12 * frame) for frame in DAY[:70]])
    assert camera.loop.method.camera.learned.chain.contrast == pytest.approx([0.12] * 3, abs=0.02)


@pytest.mark.parametrize(("one_in", "reviewed"), [(3, False), (8, True)])
def test_an_estimate_is_held_while_as_many_frames_fit_as_it_was_accepted_on(
    one_in, reviewed, model, states
):
    feed(camera := resumed(model, states / "night"), NIGHT[:40])
    fixed = camera.loop.method.camera
    reviewer = review.Reviewer(fixed.network, fixed.home, fixed.learned)
    reviewer.recent.extend(NIGHT[:8])
    reviewer.advance(1000, None)
    for number in range(100):
        reviewer.note_fit(number % one_in == 0)
    reviewer.advance(0, None)
    assert reviewer.busy is reviewed
