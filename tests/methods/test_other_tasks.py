"""`auto` for models without a softmax, on scenes whose boxes are known in advance."""

import shutil

import cv2
import numpy as np
import onnx
import pytest
from deployed import plain

import detectors
import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.budget import Budget, Effort
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.methods.auto.fixed_camera.home import Home
from edge_tta.methods.auto.fixed_camera.network import Network
from edge_tta.methods.auto.fixed_camera.output_search import OutputSearch
from edge_tta.methods.auto.fixed_camera.rehearsal import Rehearsal
from edge_tta.methods.auto.tone import StreamTone, tone_of
from edge_tta.preprocessing import Preprocessing
from fixed_cameras import pixels
from support import write_images

KINDS = "yolox", "nms", "multilabel", "raw"
GRAIN = cv2.resize(np.random.default_rng(0).normal(0, 14, (40, 53)), detectors.FRAME[::-1])


def varied(count, seed=0):
    return [*zip(*detectors.scenes(count, seed=seed), strict=True)]


def fixed(count, seed=0):
    """The same rectangles, before one textured backdrop."""
    boxes = varied(count, seed)[1]
    return [pixels(detectors.scene(each) + GRAIN[..., None]) for each in boxes], boxes


def dim(frames):
    return [pixels(0.25 * frame) for frame in frames]


def load(kind):
    return edge_tta.load(detectors.bundle(kind), "cpu", threads=1)


def found(result):
    if not result.outputs:
        return set(result.labels)
    areas = result.outputs["masks"][0].sum(axis=(1, 2))
    return {label for label, area in zip(detectors.LABELS, areas, strict=True) if area > 20}


def accuracy(results, boxes):
    """The share of frames in which just the right colours are found: adapted, and frozen."""
    pairs = zip(results, boxes, strict=True)
    return np.mean([[found(e) == set(truth) for e in (r, r.frozen)] for r, truth in pairs], axis=0)


@pytest.mark.parametrize("stream", [varied, fixed])
@pytest.mark.parametrize("kind", KINDS)
def test_it_wins_back_dusk_and_leaves_clean_frames_alone(kind, stream, tmp_path):
    (frames, boxes), model = stream(160), load(kind)
    camera = model.adapter()
    assert not any(result.adapted for result in camera.batch(frames[:60]))
    assert camera.stats.forward_passes == 60 and camera.stats.health.shifted is False

    adapted, frozen = accuracy(camera.batch(dim(frames), with_frozen=True)[110:], boxes[110:])
    assert adapted > 0.8 and frozen < 0.2
    assert camera.stats.health.shifted and camera.stats.health.active

    camera.save(tmp_path / "state")
    (again := model.adapter()).load(tmp_path / "state")
    assert accuracy(again.batch(dim(frames[:20]), with_frozen=True), boxes[:20])[0] > 0.7
    assert not any(result.adapted for result in camera.batch(frames[:100]))
    assert camera.stats.health.shifted is False


@pytest.mark.parametrize("recognised", [None, 0])
def test_the_frozen_model_may_raise_a_label_that_a_remedy_narrowly_denies(recognised, monkeypatch):
    frames = fixed(160)[0]
    (camera := load("multilabel").adapter()).batch([*frames[:60], *dim(frames)])
    camera.freeze()
    monkeypatch.setattr(Home, "recognised_class", lambda *_: recognised)
    for remedied, frozen, expected in [
        ([-1, -5, 1], [2, 2, -2], [2, -5, 1]),
        ([-1, -5, 1], [np.nan, 2, 3], [-1, -5, 3]),
        ([1, -5, 1], [3, 2, 3], [1, -5, 1]),
    ]:

        def scores(_, picture, affine=None, answers=(remedied, frozen)):
            return np.float32(answers[affine is None])

        monkeypatch.setattr(Network, "scores", scores)
        result = camera(dim(frames[:1])[0])
        assert result.logits.tolist() == (expected if recognised is None else remedied)


def test_a_detector_rehearses_within_its_share_of_passes():
    frames, _ = fixed(260)
    (camera := load("yolox").adapter()).batch(frames[:60])
    random = np.random.default_rng(0)
    camera.batch(pixels(0.5 * frame + random.normal(0, 30, frame.shape)) for frame in frames)
    stats = camera.stats
    assert stats.updates > 10 and stats.health.agreement > stats.health.frozen_agreement
    assert stats.forward_passes + stats.backward_passes < 2 * stats.frames


def with_losses(monkeypatch, *losses):
    """The check gives these in turn: frozen, restored, and after each round of rehearsal."""
    remaining = iter(losses)

    def measure(self, affine, *versions):
        yield 1
        return [next(remaining) for _ in versions]

    monkeypatch.setattr(OutputSearch, "_losses", measure)


def test_a_detector_answers_with_half_of_what_it_rehearsed(monkeypatch):
    rehearsed, average = [], Rehearsal.affine.fget

    def recorded(self):
        rehearsed.append(average(self))
        return rehearsed[-1]

    monkeypatch.setattr(Rehearsal, "affine", property(recorded))
    with_losses(monkeypatch, 0.9, 0.5, 0.01)
    frames = fixed(200)[0]
    (camera := load("yolox").adapter()).batch([*frames[:40], *dim(frames)])
    source = camera.source.affine.read()
    offset = camera.loop.method.camera.learned.remedy.affine - source
    assert abs(offset).max() > 1e-3
    np.testing.assert_allclose(2 * offset, rehearsed[-1] - source, atol=1e-5)


@pytest.mark.parametrize(
    ("losses", "steps", "agreement"),
    [((0.52, 0.3, 0.295), 96, 0.705), ((0.49, 0.485), 48, 0.515), ((0.52, 0.53), 48, 0.5)],
)
def test_rehearsal_ends_at_a_round_that_gains_little_unless_it_is_the_first(
    losses, steps, agreement, monkeypatch
):
    with_losses(monkeypatch, 0.9, 0.5, *losses)
    frames = fixed(200)[0]
    (camera := load("yolox").adapter()).batch([*frames[:40], *dim(frames) * 4])
    assert camera.stats.updates == steps
    assert camera.stats.health.agreement == pytest.approx(agreement)


@pytest.mark.parametrize(("loss", "answers"), [(0.28, False), (0.25, True)])
def test_a_remedy_answers_only_if_it_clearly_beats_the_frozen_model(loss, answers, monkeypatch):
    with_losses(monkeypatch, 0.3, 0.3, loss, loss)
    frames = fixed(200)[0]
    results = load("yolox").adapter().batch([*frames[:40], *dim(frames) * 2])
    assert results[-1].adapted is answers


def test_statistics_of_one_scene_are_not_used():
    """The camera pans over one scene, so each view is new."""
    random, shares = np.random.default_rng(0), []
    scene = pixels(128 + cv2.resize(random.normal(0, 6, (40, 40, 3)), (800, 800)))
    pan = [scene[y : y + 120, x : x + 160] for y, x in random.integers(600, size=(40, 2))]
    for stream in (pan, varied(40)[0]):
        (camera := load("yolox").adapter(always=True)).batch(stream)
        assert camera.stats.learned_frames > 20
        shares.append(camera.loop.parameters.share)
    assert shares[0] < 0.05 and 0.3 < shares[1] <= 0.5


def test_a_detector_rehearses_after_its_bundle_is_gone(tmp_path, caplog):
    path, frames = shutil.copytree(detectors.bundle("yolox"), tmp_path / "m"), fixed(120)[0]
    camera, random = edge_tta.load(path, "cpu", threads=1).adapter(), np.random.default_rng(0)
    shutil.rmtree(path)
    camera.batch(frames[:60])
    camera.batch(pixels(0.5 * frame + random.normal(0, 30, frame.shape)) for frame in frames)
    assert camera.stats.updates and "failed" not in caplog.text


def test_a_remedy_sees_all_of_a_frame_that_has_grown_wider():
    frames, _ = fixed(100)
    (camera := load("yolox").adapter()).batch([*frames[:40], *dim(frames)])
    empty = pixels(detectors.scene({}) + GRAIN[..., None])
    wider = np.hstack([empty, detectors.scene({"red": (3, 40, 17, 80)}, (120, 20))])
    result = camera(*dim([wider]))
    assert result.adapted and result.labels == ("red",)
    np.testing.assert_allclose(result.boxes, [[163, 40, 177, 80]], atol=3)


def test_a_hurried_frame_gets_no_correction_that_the_last_one_refused(monkeypatch):
    frames, efforts = varied(80)[0], [Effort.FULL] * 80 + [Effort.ANSWER, Effort.FULL]
    monkeypatch.setattr(Budget, "choose", lambda *_: efforts.pop(0) if efforts else Effort.ANSWER)
    camera = load("yolox").adapter(budget=1.5)
    assert camera.batch(dim([*frames, frames[0]]))[-1].adapted
    assert not any(result.adapted for result in camera.batch(frames[:8]))


def test_an_uncalibrated_model_takes_crops_one_pixel_high(tmp_path, caplog):
    camera = edge_tta.load(detectors.export_kind(tmp_path, "yolov8"), "cpu", threads=1).adapter()
    frames = varied(12)[0]
    camera.batch([*frames, *(frame[:1] for frame in frames)])
    assert camera.stats.frames == 24 and "failed" not in caplog.text


def test_a_home_of_many_scenes_gives_the_tone_and_no_pictures(tmp_path):
    home = write_images(tmp_path / "home", varied(24, seed=5)[0])
    model = edge_tta.load(detectors.export_kind(tmp_path, "yolov8", home=home), threads=1)
    arrays = model.source.bundle.arrays
    assert "home_pictures" not in arrays
    means = np.mean(varied(24, seed=5)[0], axis=(0, 1, 2))
    np.testing.assert_allclose(arrays["usual_tone"][:3], means, atol=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_tone_undoes_a_cast_and_blurs_only_for_noise(seed):
    good, random = varied(16, seed)[0], np.random.default_rng(seed)
    gains, settings = random.uniform(0.3, 0.9, 3), Preprocessing(120, 160, (0,) * 3, (1,) * 3, 1)
    for noise in (0, 20):
        tone = StreamTone(np.mean([*map(tone_of, good)], axis=0), settings)
        spoiled = [pixels(gains * each + random.normal(0, noise, each.shape)) for each in good]
        for picture in spoiled:
            tone.offer(picture)
        assert (tone.correction.blur > 0) == (noise > 0)
        assert np.abs(tone(spoiled[0]) - good[0].astype(float)).mean() < (15 if noise else 1.5)


def test_a_baked_state_answers_as_the_adapter_does(tmp_path):
    model, night = load("yolov8"), dim(varied(80)[0])
    (camera := model.adapter()).batch(night)
    camera.save(tmp_path / "state")
    bake(detectors.bundle("yolov8"), tmp_path / "state", tmp_path / "baked.onnx")
    camera.freeze()
    settings, baked = model.source.manifest.preprocessing, plain(tmp_path / "baked.onnx")
    results = camera.batch(night[:8])
    assert all(result.adapted for result in results) and any(r.labels for r in results)
    for frame, result in zip(night, results, strict=False):
        best = baked(settings.normalise(settings.fit(frame)))[0, 4:].max(axis=1)
        np.testing.assert_allclose(np.where(best > 0.25, best, 0), result.probabilities, atol=0.02)


def test_a_camera_that_keeps_no_pictures_bakes_as_the_frozen_model(tmp_path):
    """Even if it adapted as a varied stream, before it was given a home."""
    model, night = load("yolov8"), dim(varied(60)[0])
    camera = model.adapter(remember=0)
    assert camera.batch(night)[-1].adapted
    camera.mark_home()
    assert not camera.batch(night[:1] * 10)[-1].adapted
    camera.save(tmp_path / "state")
    bake(detectors.bundle("yolov8"), tmp_path / "state", tmp_path / "baked.onnx")
    settings = model.source.manifest.preprocessing
    baked = plain(tmp_path / "baked.onnx")
    source = plain(detectors.bundle("yolov8").with_suffix(".onnx"))
    for image in (settings.normalise(settings.fit(frame)) for frame in night[:8]):
        np.testing.assert_allclose(baked(image), source(image), atol=1e-3)


def test_a_grey_model_bakes_under_a_colour_cast(tmp_path):
    source = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]> g (float[1,1,24,32] image) => (output)
        <float[2,1,1,1] w = {3, -2}, float[2] b = {-0.5, 1}, float[1,2,1,1] v = {1, 2}> {
            mixed = Conv(image, w, b)  positive = Relu(mixed)  output = Conv(positive, v)
        }"""
    )
    onnx.save(source, tmp_path / "grey.onnx")
    frames, flags = varied(60)[0], detectors.KINDS["raw"]
    path = export(tmp_path / "grey.onnx", tmp_path / "grey.tta", calibrate=frames, **flags)
    model, cast = edge_tta.load(path, threads=1), [pixels(f * [0.15, 0.3, 0.5]) for f in frames]
    (camera := model.adapter(always=True)).batch(cast)
    camera.save(tmp_path / "state")
    bake(path, tmp_path / "state", tmp_path / "baked.onnx")
    settings, result = model.source.manifest.preprocessing, camera(cast[0])
    baked = plain(tmp_path / "baked.onnx")(settings.normalise(settings.fit(cast[0])))
    assert result.adapted
    np.testing.assert_allclose(baked, result.outputs["output"], atol=0.02)


def test_what_needs_a_softmax_is_refused():
    with pytest.raises(EdgeTTAError, match=r"task is detect\. Choose from auto, stats, frozen"):
        load("yolox").adapter("eata")
    with pytest.raises(EdgeTTAError, match="smooth averages a classifier's"):
        load("raw").adapter(smooth=4)
