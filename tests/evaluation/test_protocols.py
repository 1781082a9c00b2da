"""The papers' protocols: label shift, the forgetting test, CCC, and ImageNet-C's own files."""

import itertools
import json
from collections import Counter

import cv2
import numpy as np
import pytest
import torch

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.evaluation.data import ccc, images
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.imagenet_c import ImageNetC
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import image_trials
from edge_tta.evaluation.runs import Method
from edge_tta.evaluation.study import Study
from edge_tta.evaluation.sweep import Workers
from edge_tta.formats.bundle import Bundle
from edge_tta.preprocessing import Preprocessing
from edge_tta.shifts import IMAGENET_C
from labelled import write_labelled
from support import frames, tensor_of, theta_tensors, write_images

DIGITS = Classes([str(index) for index in range(10)])
FOG, NOISE = Damage("fog", 3.0), Damage("gaussian_noise", 5.0)
CROPPING = Preprocessing(16, 16, (0, 0, 0), (1, 1, 1), 0.8)


@pytest.fixture(scope="module")
def samples(batch_model, tmp_path_factory):
    folder = write_labelled(tmp_path_factory.mktemp("labelled"), batch_model, frames(80))
    return images.from_folder(folder, DIGITS)


@pytest.fixture(scope="module")
def renderer(batch_bundle):
    return Renderer(Bundle.read(batch_bundle).manifest.preprocessing)


def quietly(*_):
    pass


@pytest.mark.parametrize(("name", "share"), [("label-shift", 1), ("label-shift:9", 0.5)])
def test_label_shift_favours_each_class_for_a_phase(name, share, samples, renderer):
    (trial,) = image_trials(name, samples, [], renderer, None, 1)
    favourites = [Counter(phase).most_common(1)[0] for phase in trial.labels.reshape(10, 100)]
    order = [label for label, _ in favourites]
    assert order != sorted(order) == list(range(10))
    assert sum(count for _, count in favourites) / 1000 == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("name", ["label-shift:0", "label-shift:x", "label-shift:", "held:3"])
def test_a_bad_setting_of_a_stream_is_refused(name, samples, renderer):
    with pytest.raises(EdgeTTAError, match=name):
        next(image_trials(name, samples, [], renderer, None, 1))


def test_the_forgetting_test_scores_a_clean_pass_after_each_shift(samples, renderer):
    (trial,) = image_trials("forgetting", samples, [NOISE, FOG], renderer, None, 1)
    assert (trial.labels >= 0).tolist() == ([False] * 80 + [True] * 80) * 2
    assert len(set(trial.groups[80:160])) == 80


def test_a_paused_pass_examines_theta_alone(
    batch_bundle, batch_model, batch_net, samples, renderer, tmp_path
):
    (trial,) = image_trials("forgetting-paused", samples, [NOISE, FOG], renderer, None, 1)
    study = Study(Bundle.read(batch_bundle), tmp_path, Workers(threads=1))
    (result,) = study.run([trial], [Method.parse("tent:window=4,lr=0.05")], quietly)

    camera, true = batch_model.adapter("tent", window=4, lr=0.05), []
    names = [
        n for n, p in batch_net.named_parameters() if any(p is t for t in theta_tensors(batch_net))
    ]
    for picture, label in zip(trial.frames(0), trial.labels, strict=True):
        if label < 0:
            camera(picture)
            continue
        theta = torch.from_numpy(camera.parameters).split([6, 6, 8, 8, 4, 4])
        values = dict(zip(names, theta, strict=True))
        logits = torch.func.functional_call(batch_net, values, tensor_of(picture))[0]
        true.append(logits.softmax(0)[label].item())
    assert result.adapted.forgetting["ctl"] == pytest.approx(np.mean(true), abs=1e-4)
    assert result.adapted.accuracy < result.frozen.accuracy and result.learned == 50


def falling_table(random):
    first, second = (np.cumprod(random.uniform(0.8, 0.95, 21)) for _ in range(2))
    return np.outer(first, second) / (first[0] * second[0]) * 0.8


def test_a_walk_matches_a_case_worked_by_hand():
    table = np.array([[0.9, 0.7, 0.4], [0.6, 0.4, 0.2], [0.4, 0.2, 0.1]])
    assert ccc.walk(table, 0.4) == [(1, 0), (1, 1), (1, 2), (0, 2)]
    assert ccc.walk(table, 0.8) == [(1, 0), (0, 0)]


@pytest.mark.parametrize("seed", range(5))
def test_a_walk_holds_its_target_and_the_hardest_follows_the_edge(seed):
    table = falling_table(np.random.default_rng(seed))
    for target in (0.4, 0.2):
        path = ccc.walk(table, target)
        assert path[0][1] == path[-1][0] == 0
        assert {tuple(move) for move in np.diff(path, axis=0)} == {(-1, 0), (0, 1)}
        assert np.mean([table[place] for place in path]) == pytest.approx(target, abs=0.01)
    hard = ccc.route(ccc.LEVELS["ccc-hard"], 41, seed, tables=None)
    assert [place for _, place in hard] == ccc.walk(table, 0)


def test_a_route_hands_each_corruption_on_and_measures_only_what_it_meets():
    asked, random = [], np.random.default_rng(0)

    def tables(pairs):
        asked.extend(pairs)
        return [falling_table(random) for _ in pairs]

    steps = ccc.route(ccc.LEVELS["ccc-medium"], 300, 1, tables)
    pairs = [pair for pair, _ in itertools.groupby(pair for pair, _ in steps)]
    assert len(steps) == 300 and all(a[1] == b[0] != b[1] for a, b in itertools.pairwise(pairs))
    assert len(set(asked)) == len(asked) and set(asked) == set(pairs)


def test_constants_run_through_the_published_ones():
    for shift in ccc.LEVELS["ccc-easy"].shifts:
        for severity, published in enumerate(IMAGENET_C[shift][1], 1):
            assert ccc.constants(shift, severity) == pytest.approx(published)
    assert ccc.constants("shot_noise", 0.5) == pytest.approx(120)
    assert ccc.constants("contrast", 0.25) == pytest.approx(0.85)
    assert ccc.constants("defocus_blur", 2.5) == (5, 0.5)


@pytest.mark.parametrize("shift", ccc.LEVELS["ccc-easy"].shifts)
def test_a_corruption_renders_between_its_severities(shift):
    (picture,), random = frames(1, side=32), np.random.default_rng(0)
    damaged = [
        IMAGENET_C[shift][0](picture, ccc.constants(shift, n / 4), random) for n in (1, 6, 11, 19)
    ]
    assert all(each.shape == picture.shape and np.isfinite(each).all() for each in damaged)


def test_ccc_easy_comes_near_its_target_and_keeps_its_tables(
    batch_bundle, batch_model, renderer, tmp_path
):
    # Plain colours, because this model would not know a picture again after a crop.
    plain = [np.full_like(frame, frame[0, 0]) for frame in frames(80)]
    samples = images.from_folder(write_labelled(tmp_path / "in", batch_model, plain), DIGITS)
    study, measured = Study(Bundle.read(batch_bundle), tmp_path / "out", Workers(threads=1)), []

    def build():
        def measure(tables):
            return study.frozen_answers(tables, lambda done, _: measured.append(done))

        return ccc.trial("ccc-easy:25", samples, renderer, 500, 1, measure)

    trial = build()
    (answers,) = study.frozen_answers([trial], quietly)
    assert np.mean(answers == trial.labels) == pytest.approx(0.4, abs=0.12)
    count = len(measured)
    np.testing.assert_array_equal(list(build().frames(480)), list(trial.frames(470))[10:])
    assert len(measured) == count > 0


def test_a_full_length_stream_is_made_as_it_is_played(samples, renderer):
    trial = ccc.trial("ccc-hard:1000", samples[:50] * 40, renderer, 7_500_000, 43, None)
    assert len(trial.labels) == 7_500_000 and len(list(trial.frames(7_499_990))) == 10


@pytest.fixture
def released(tmp_path):
    """Two classes of two images, whose pixels differ in every set."""
    sets = ["fog/3", "fog/5", "digital/jpeg_compression/5", "elastic_transform/5"]
    for seed, (name, label) in enumerate(itertools.product(sets, "37")):
        (tmp_path / "c" / name).mkdir(parents=True, exist_ok=True)
        write_images(tmp_path / "c" / name / label, frames(2, seed), "{}.JPEG")
    return tmp_path / "c"


def test_imagenet_c_is_shown_as_it_was_released(released):
    release = ImageNetC.find(released, CROPPING)
    found = release.samples(DIGITS, named=False)
    assert [str(each) for each in release.damages] == ["fog:5", "elastic:5", "jpeg:5"]
    (trial,) = image_trials("continual", found, [FOG, Damage("jpeg", 5.0)], release, 8, 1)
    folders = ["fog/3"] * 4 + ["digital/jpeg_compression/5"] * 4
    for picture, folder, number in zip(trial.frames(0), folders, trial.groups, strict=True):
        file = released / folder / "37"[number // 2] / f"{number % 2}.JPEG"
        np.testing.assert_array_equal(picture, cv2.imread(str(file)))

    (released / "fog/3/7/1.JPEG").unlink()
    for damage, message in [
        (NOISE, "no files for"),
        (Damage(), "Link"),
        (FOG, "1.JPEG is missing"),
    ]:
        with pytest.raises(EdgeTTAError, match=message):
            next(image_trials("shuffled", found, [damage], release, None, 1))


def test_wordnet_ids_number_imagenets_classes(tmp_path):
    for number in range(1000):
        (folder := tmp_path / "fog" / "5" / f"n{7 * number:08}").mkdir(parents=True)
        (folder / "a.JPEG").touch()
    model = Classes([f"thing {number}" for number in range(1000)])
    found = ImageNetC.find(tmp_path, CROPPING).samples(model, named=False)
    assert [sample.label for sample in found] == list(range(1000))


def test_a_class_named_after_a_corruption_is_not_imagenet_c(tmp_path):
    (tmp_path / "snow").mkdir()
    write_images(tmp_path / "snow" / "1", frames(2))
    assert ImageNetC.find(tmp_path, CROPPING) is None


def test_the_command_runs_every_corruption_of_imagenet_c(
    batch_bundle, released, tmp_path, monkeypatch
):
    monkeypatch.setattr(Study, "write_plots", quietly)
    arguments = "eval", batch_bundle, released, "--threads", 1, "-o", tmp_path / "out"
    app(list(map(str, arguments)), standalone_mode=False)
    results = json.loads((tmp_path / "out" / "results.json").read_text())["results"]
    rows = [(each["shift"], each["frames"]) for each in results]
    assert rows == [("fog:5", 4), ("elastic:5", 4), ("jpeg:5", 4)]
