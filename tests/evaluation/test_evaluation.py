"""edge-tta eval: its inputs, streams, statistics and outputs."""

import csv
import dataclasses
import json
import shutil
from collections import Counter

import cv2
import numpy as np
import onnxruntime
import pytest
import scipy.stats

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.cli.eval import warn_of_no_home, warn_of_rare_classes
from edge_tta.evaluation import metrics, records, runs, software
from edge_tta.evaluation.data import images
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.recording import Recording
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import STREAMS, image_trials, plan_frames
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.study import Study
from edge_tta.evaluation.sweep import Workers
from edge_tta.formats.bundle import Bundle
from labelled import write_labelled
from support import cli, contents, frames, write_images, write_video

ANIMALS = Classes(["tabby, tabby cat", "Crane", "crane", "sea lion", "café au lait", "lion, cat"])
DIGITS = Classes([str(index) for index in range(10)])
FOG, NOISE = Damage("fog", 3), Damage("gaussian_noise", 5)


@pytest.fixture(scope="module")
def folder(batch_model, tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("labelled"), batch_model, frames(200))


@pytest.fixture(scope="module")
def samples(folder):
    return images.from_folder(folder, DIGITS)


@pytest.fixture(scope="module")
def renderer(batch_bundle):
    return Renderer(Bundle.read(batch_bundle).manifest.preprocessing)


def test_the_command_reports_what_a_plain_loop_finds(batch_bundle, batch_model, folder, tmp_path):
    arguments = (
        "--shift",
        "clean,colour_cast",
        "--method",
        "auto",
        "--method",
        "eta:lr=1e-3,window=8",
    )
    done = cli("eval", batch_bundle, folder, *arguments, "--threads", 1, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    clean, _, auto, eta = json.loads((tmp_path / "results.json").read_text())["results"]
    assert (clean["frozen"]["accuracy"], clean["gain"]) == (100, 0) and clean["shifted"] < 1
    assert auto["verdict"] == "helps" and auto["shifted"] > 90 and "helps" in done.stdout

    renderer = Renderer(Bundle.read(batch_bundle).manifest.preprocessing)
    samples, cast = images.from_folder(folder, DIGITS), [Damage("colour_cast", 5.0)]
    (trial,) = image_trials("shuffled", samples, cast, renderer, None, 1)
    for scores, camera in [
        (eta["frozen"], batch_model.adapter("frozen")),
        (auto["adapted"], batch_model.adapter()),
        (eta["adapted"], batch_model.adapter("eta", lr=1e-3, window=8)),
    ]:
        results = [camera(frame) for frame in trial.frames(0)]
        right = np.array([result.index for result in results]) == trial.labels
        true = [each.probabilities[at] for each, at in zip(results, trial.labels, strict=True)]
        assert scores["forgetting"]["ctl"] == pytest.approx(np.mean(true), abs=1e-5)
        assert scores["accuracy"] == pytest.approx(100 * right.mean())
    assert cv2.imread(str(tmp_path / "shuffled-colour_cast-5.png")).std() > 10


def test_a_stopped_run_carries_on_to_the_same_result(
    batch_bundle, samples, renderer, tmp_path, monkeypatch
):
    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(records, "PAGE_FRAMES", 15)  # one stop is inside a page, one between
    trials = list(image_trials("held", samples, [NOISE], renderer, 60, 1))
    methods = [runs.Method.parse(text) for text in ("auto:always=True", "sar:window=7")]

    def run(name, stop_at=None):
        seen = []

        def progress(done, total):
            seen.append(done)
            if done == stop_at:
                raise KeyboardInterrupt

        return Study(Bundle.read(batch_bundle), tmp_path / name, Workers(threads=1)).run(
            trials, methods, progress
        ), seen

    for stop_at in (33, 90):
        with pytest.raises(KeyboardInterrupt):
            run("stopped", stop_at)
    resumed, seen = run("stopped")
    assert seen == list(range(91, 121)) and resumed == run("whole")[0]
    assert run("stopped") == (resumed, [])
    assert not list(tmp_path.rglob("*.state"))


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_the_same_frames_from_any_position(name, samples, renderer):
    trial = next(image_trials(name, samples, [NOISE, FOG], renderer, 45, 1))
    start = len(trial.labels) - 45
    assert (trial.labels[:start] == -1).all()
    assert (trial.labels[start:] >= 0).all() or STREAMS[name].examines
    pictures = list(trial.frames(start))
    np.testing.assert_array_equal(list(trial.frames(start + 30)), pictures[30:])
    assert len({picture.tobytes() for picture in pictures}) == 45


def test_streams_have_the_shape_that_their_names_say(samples):
    def plan(name, count=400):
        specs = list(plan_frames(STREAMS[name], samples, [NOISE, FOG], count, 1))
        return specs, [samples[spec.number].label for spec in specs]

    specs, _ = plan("shuffled")
    assert Counter(spec.take for spec in specs[:200]) == {0: 200} and specs[-1].take == 1
    assert len({(spec.number, spec.take) for spec in specs}) == 400
    assert (labels := plan("sorted")[1]) == sorted(labels)
    assert len(set(plan("few")[1])) == 5
    assert max(Counter(plan("dominant")[1]).values()) == 380
    assert set(Counter(spec.number for spec in plan("held")[0]).values()) == {20}
    assert len({spec.backdrop for spec in plan("fixed")[0]} - {None}) == 1
    assert [spec.damage for spec in plan("continual")[0]] == [NOISE] * 200 + [FOG] * 200
    assert [spec.damage for spec in plan("back-to-clean")[0]] == [NOISE] * 200 + [Damage()] * 200
    assert 150 < sum(spec.damage == FOG for spec in plan("mixed")[0][:350]) < 200
    night = np.array([spec.damage.severity == 5 for spec in plan("day-night")[0]])
    assert np.sum(night[1:] & ~night[:-1]) == 4
    dusk = [spec.damage.severity for spec in plan("dusk")[0]]
    assert dusk == sorted(dusk) and (dusk[0], dusk[-1]) == (0, 5) and len(set(plan("dusk")[1])) == 1


def test_the_interval_covers_the_truth_though_frames_come_in_groups():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        sizes = random.integers(1, 40, 30)
        gains = random.choice([-100, 0, 100], 30, p=[0.15, 0.6, 0.25]).repeat(sizes)
        low, high = metrics.paired_interval(gains, np.arange(30).repeat(sizes))
        covered += low <= 10 <= high
    assert 930 < covered < 985


def test_the_interval_for_mean_recall_covers_the_truth_though_one_class_is_rare():
    random, covered = np.random.default_rng(0), 0
    weights = np.repeat([1 / 950, 1 / 50], [950, 50])
    for _ in range(1000):
        common = random.choice([-100, 0, 100], 950, p=[0.05, 0.8, 0.15])
        rare = random.choice([-100, 0, 100], 50, p=[0.4, 0.5, 0.1])
        low, high = metrics.paired_interval(np.r_[common, rare], np.arange(1000), weights)
        covered += low <= (10 - 30) / 2 <= high
    assert 930 < covered < 985


def test_a_gain_at_the_cost_of_a_rare_class_gets_a_warning(tmp_path, caplog):
    """The method always answers 0. Frozen misses a fifth of that class, and none of the other."""
    labels = np.repeat([0, 1], [90, 10])
    record = records.RunFiles(tmp_path / "run", 100).page_at(0, with_frozen=True)
    record["frozen_index"][72:] = record["rank"][:] = record["frozen_rank"][:] = 1
    trial = Trial("dominant", "fog", labels, np.arange(100), iter, "")
    found = metrics.compare("auto", [(trial, record)], 2)
    assert (found.gain, found.recall_gain) == pytest.approx((8, (20 - 100) / 2))
    warn_of_rare_classes([found, dataclasses.replace(found, recall_gain=1.0)])
    assert len(caplog.messages) == 1 and "mean recall moves by -40.0" in caplog.text


def test_a_shift_that_auto_took_for_usual_points_to_a_home(tmp_path, caplog):
    record = records.RunFiles(tmp_path / "run", 10).page_at(0, with_frozen=True)
    record["rank"][:] = record["frozen_rank"][:] = 1
    trial = Trial("recording", "fog:5", np.arange(10) % 2, np.arange(10), iter, "")
    found = dataclasses.replace(metrics.compare("auto", [(trial, record)], 2), shifted=0, active=0)
    changes = {"shifted": 0.5}, {"active": 0.5}, {"shift": "clean"}, {"method": "frozen"}
    warn_of_no_home([dataclasses.replace(found, **change) for change in changes])
    assert not caplog.messages
    warn_of_no_home([found, found])
    assert len(caplog.messages) == 1 and "noticed fog:5. " in caplog.text


def test_the_interval_is_the_paired_t_interval_on_many_single_frames():
    gains = np.random.default_rng(0).choice([-100, 0, 100], 500)
    expected = scipy.stats.ttest_1samp(gains, 0).confidence_interval()
    assert metrics.paired_interval(gains, np.arange(500)) == pytest.approx(expected, abs=0.02)
    assert metrics.student_t(4) == pytest.approx(scipy.stats.t.ppf(0.975, 4), rel=0.003)


@pytest.mark.parametrize(
    ("gain", "groups", "expected"),
    [
        (100, 20, "helps"),
        (-100, 20, "harms"),
        (100, 4, "too little data"),
        (0, 99, "too little data"),
    ],
)
def test_verdicts(gain, groups, expected):
    interval = metrics.paired_interval(np.full(10 * groups, gain), np.arange(groups).repeat(10))
    assert metrics.verdict(interval) == expected


def test_one_long_range_among_short_ones_is_too_little_data():
    groups = np.arange(9).repeat([1000] + [10] * 8)
    assert metrics.paired_interval(np.full(len(groups), 100), groups) is None


def test_linked_class_folders_count_and_earlier_plots_do_not(tmp_path):
    data = write_images(tmp_path / "data", [])
    for folder in (data / "1", tmp_path / "elsewhere", data / "evaluation"):
        write_images(folder, frames(2))
    (data / "evaluation" / "edge-tta-runs").mkdir()
    (data / "2").symlink_to(tmp_path / "elsewhere")
    (data / "1" / "loop").symlink_to(data)
    assert [sample.label for sample in images.from_folder(data, DIGITS)] == [1, 1, 2, 2]


def test_scores_match_a_case_worked_by_hand():
    confidence = np.array([0.95, 1.0, 0.55, 0.55])
    answers = {"index": np.array([0, 1, 0, 7]), "confidence": confidence}
    answers |= {
        "rank": np.array([1, 10, 1, 1]),
        "log_probability": np.log([0.95, 1e-9, 0.55, 0.55]),
    }
    scores = metrics.score(np.array([0, 0, 0, 7]), answers, 10)
    assert scores.forgetting["log_tlr"] == pytest.approx(3 / 4)
    assert scores.forgetting_by_class[0]["ctl"] == pytest.approx(1.5 / 3)
    assert (scores.accuracy, scores.confident_errors) == (75, 25)
    assert scores.recall == pytest.approx({0: 200 / 3, 7: 100})
    assert scores.mean_recall == pytest.approx(250 / 3)
    assert scores.calibration_error == pytest.approx((47.5 + 45) / 2)


@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("Tabby_Cat", 0),
        ("crane", 2),
        ("Crane", 1),
        ("lion", 5),
        ("cafe\u0301 au lait", 4),
        ("3", 3),
    ],
)
def test_a_class_is_found_as_people_spell_it(name, index):
    assert ANIMALS.find(name, "here") == index


def test_a_synonym_as_written_comes_before_a_label_in_another_case():
    classes = Classes(["Cardigan, Cardigan Welsh corgi", "cardigan"])
    assert [classes.find(name, "here") for name in ("Cardigan", "cardigan")] == [0, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("CRANE", "classes 1 and 2"), ("sea lino", "'sea lion'"), ("6", "6 classes")],
)
def test_a_name_that_fits_no_one_class_is_refused(name, message):
    with pytest.raises(EdgeTTAError, match=f"here: '{name}'.*{message}"):
        ANIMALS.find(name, "here")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("n00000001 cat\nn00000002 dog\n", None),
        ("n00000002 dog\nn00000001 cat\n", "'n00000002 dog' as class 0"),
        ("cat\n", "'dog' is the first that it lacks"),
        ("cat\ndog\nfox\nowl\n", "'fox' is the first too many"),
    ],
)
def test_a_class_file_must_match_the_model(lines, message, tmp_path):
    (path := tmp_path / "classes.txt").write_text(lines)
    if message is None:
        assert Classes(["cat", "dog"], path).find("n00000002", "here") == 1
    else:
        with pytest.raises(EdgeTTAError, match=message):
            Classes(["cat", "dog"], path)


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_table_reads_however_it_was_saved(delimiter, encoding, tmp_path):
    write_images(tmp_path / "a b", frames(3))
    with (tmp_path / "labels.csv").open("w", newline="", encoding=encoding) as file:
        rows = [
            ["My labels"],
            [],
            ["Class", "note", "Filename"],
            ["café au lait", "", "a b\\0.png"],
        ]
        rows += [["", "", "a b/1.png"], ["tabby, tabby cat", "x", "a b/2.png"], ["", "", ""]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    found = images.from_table(tmp_path / "labels.csv", ANIMALS, tmp_path)
    assert [(sample.file.name, sample.label) for sample in found] == [("0.png", 4), ("2.png", 0)]


def test_a_recording_is_scored_only_inside_its_ranges(renderer, tmp_path):
    video, ranges = write_video(tmp_path / "clip.avi", frames(50)), tmp_path / "ranges.csv"
    ranges.write_text("start;end;label\n0,5;0:01;3\n0:00:02;2.3;7\n")
    trial = Recording(video, ranges, DIGITS).trial(Damage(), renderer, None)
    assert trial.labels.tolist() == [-1] * 5 + [3] * 5 + [-1] * 10 + [7] * 3
    np.testing.assert_array_equal(list(trial.frames(20)), list(trial.frames(0))[20:])
    for row, message in [
        ("2,1,3", "no frame"),
        ("9,10,3", "lasts 5.0 s"),
        ("0,1,3", "overlaps"),
        ("x,1,3", "not a time"),
    ]:
        ranges.write_text(f"start,end,label\n0,0.5,1\n{row}\n")
        with pytest.raises(EdgeTTAError, match=f"line 3.*{message}"):
            Recording(video, ranges, DIGITS)


def test_a_corrected_label_is_scored_afresh(batch_bundle, renderer, tmp_path):
    video, ranges = write_video(tmp_path / "clip.avi", frames(10)), tmp_path / "ranges.csv"

    def evaluate(label, output):
        ranges.write_text(f"start,end,label\n0,1,{label}\n")
        trial = Recording(video, ranges, DIGITS).trial(Damage(), renderer, None)
        study = Study(Bundle.read(batch_bundle), tmp_path / output, Workers(threads=1))
        return study.run([trial], [runs.Method.parse("stats")], lambda *_: None)

    assert evaluate(3, "reused") != evaluate(7, "reused") == evaluate(7, "new")


def test_runs_are_computed_again_by_other_software(batch_bundle, samples, renderer, tmp_path):
    trials = list(image_trials("shuffled", samples, [NOISE], renderer, 4, 1))

    def frames_computed():
        study, seen = Study(Bundle.read(batch_bundle), tmp_path, Workers("cpu", 1)), []
        study.run(trials, [runs.Method.parse("stats")], lambda done, _: seen.append(done))
        return len(seen)

    assert [frames_computed(), frames_computed()] == [4, 0]
    for owner, name, value in [
        (software, "code_digest", lambda: "a later commit"),
        (onnxruntime, "__version__", "9.0"),
        (software, "_installed", lambda _: {"av": "99"}),
        (edge_tta.Model, "device", "webgpu"),
        (edge_tta.Model, "kernels", "triton"),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, value)
            assert frames_computed() == 4, name
    assert frames_computed() == 0


@pytest.mark.parametrize("file", ["methods/loop.py", "kernels/native/operators.c"])
def test_the_digest_of_the_code_follows_each_source_file(file, tmp_path, monkeypatch):
    here = software.code_digest.__wrapped__()
    for module, folder in ((edge_tta, tmp_path), (edge_tta.kernels, tmp_path / "kernels")):
        shutil.copytree(module.__path__[0], folder, dirs_exist_ok=True)
        monkeypatch.setattr(module, "__path__", [str(folder)])
    assert software.code_digest.__wrapped__() == here
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes() + b"\n")
    assert software.code_digest.__wrapped__() != here


def test_a_worker_with_other_software_writes_nothing(batch_bundle, samples, renderer, tmp_path):
    runner = runs.Runner(Bundle.read(batch_bundle), tmp_path, 1)
    trial = next(image_trials("shuffled", samples, [NOISE], renderer, 4, 1))
    cell = runner.cell(trial, runs.Method.parse("stats"), runner.software | {"numpy": "0.1"})
    with pytest.raises(EdgeTTAError, match=rf"differ in numpy: {np.__version__} against 0\.1"):
        runner.complete(cell, lambda _: None)
    assert not contents(tmp_path)


def test_the_first_folder_that_is_no_class_is_named(batch_bundle, tmp_path):
    for name in ("3", "cat", "dog"):
        write_images(tmp_path / name, frames(1))
    done = cli("eval", batch_bundle, tmp_path, "-o", tmp_path / "out")
    assert (
        done.returncode == 2 and "'cat' is not one of" in done.stderr and "dog" not in done.stderr
    )
    assert not (tmp_path / "out").exists()


def test_results_never_go_into_a_folder_of_the_users(batch_bundle, folder):
    before = contents(folder)
    done = cli("eval", batch_bundle, folder, "-o", folder)
    assert done.returncode == 2 and "holds no evaluation" in done.stderr
    assert contents(folder) == before
