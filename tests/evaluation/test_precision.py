"""edge-tta eval for detectors and multi-label heads, against pycocotools and plain loops."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import detectors
import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.cli.eval import evaluate
from edge_tta.evaluation import ranking, records, runs
from edge_tta.evaluation.coco_scores import Guesses, average_precision, match
from edge_tta.evaluation.data.classes import Classes, ClassFinder
from edge_tta.evaluation.data.objects import read_objects
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import image_trials
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.data.truth import Truth
from edge_tta.evaluation.precision import compare_precision
from edge_tta.evaluation.study import Study
from edge_tta.evaluation.sweep import Workers
from edge_tta.formats.bundle import Bundle
from labelled import CATEGORY_IDS, write_boxes, write_labelled
from support import frames, write_images

pytest.importorskip("pycocotools")

SCENES = [*detectors.scenes(16), *detectors.scenes(8, (150, 90), seed=1)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("boxes"), SCENES)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(bundle, data, plots=False, **options):
        with monkeypatch.context() as patch:
            if not plots:
                patch.setattr(Study, "write_plots", lambda *_: None)
            bundle = detectors.bundle(bundle) if isinstance(bundle, str) else bundle
            evaluate(bundle, data, tmp_path / "out", **{"threads": 1, "device": "cpu"} | options)
        return json.loads((tmp_path / "out" / "results.json").read_text())["results"]

    return run


def record_of(true, frozen, adapted):
    """From each frame's true classes, and each model's `Guesses` for it."""

    def frame(lists):
        return np.repeat(np.arange(len(lists)), [len(each) for each in lists])

    record = {name: np.zeros(len(true)) for name in ("shifted", "active", *records.COUNTS)}
    record |= {"true_frame": frame(true), "true_indices": np.concatenate(true)}
    for prefix, guesses in ("frozen_", frozen), ("", adapted):
        record[f"{prefix}frame"] = frame([each.indices for each in guesses])
        for name, column in zip(Guesses._fields, zip(*guesses, strict=True), strict=True):
            record[prefix + name] = np.concatenate(column)
    return record


def compared(record, task, groups=None):
    count = len(record["active"])
    groups = np.arange(count) if groups is None else groups
    return compare_precision("auto", [(Trial("", "", 0 * groups, groups, iter, ""), record)], task)


def labelled(present, scores):
    classes = np.arange(present.shape[1])
    pairs = zip(present, scores, strict=True)
    return [Guesses(classes, row, hits.astype(int), 0 * classes) for hits, row in pairs]


def heads(present, frozen, adapted):
    true = [np.flatnonzero(row) for row in present]
    return record_of(true, labelled(present, frozen), labelled(present, adapted))


def mean_ap(present, scores):
    """By the definition: the precision at each true label's score."""
    by_class = [
        np.mean([true[said >= score].mean() for score in said[true]])
        for true, said in zip(present.T, scores.T, strict=True)
        if true.any()
    ]
    return 100 * np.mean(by_class)


def test_ap_of_a_case_worked_by_hand():
    truth = Truth.of([[0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 90, 90]], [3, 5, 3], [0, 0, 1])
    boxes = np.array([[55, 55, 60, 60], [0, 0, 10, 8.1], [1, 1, 2, 2]])  # the first is in the crowd
    found = SimpleNamespace(boxes=boxes, scores=np.array([0.9, 0.5, 0.4]), indices=np.r_[3, 3, 7])
    assert average_precision([truth], [found]) == pytest.approx((70 / 2, 100 / 2))


@pytest.mark.parametrize("seed", range(3))
def test_a_weighting_of_the_frames_gives_what_pycocotools_gives_for_such_copies(seed):
    random, truths, found = np.random.default_rng(seed), [], []
    for count in random.integers(0, 7, 12):
        corners = random.uniform(0, 50, (count, 2))
        boxes = np.hstack([corners, corners + random.uniform(10, 30, (count, 2))])
        truths.append(Truth.of(boxes, random.integers(0, 4, count), random.random(count) < 0.15))
        picks = random.integers(0, count or 1, 2 * count)
        said = boxes[picks] + random.normal(0, 1.5, (len(picks), 4))
        indices = truths[-1].indices[picks] + (random.random(len(picks)) < 0.2)
        found.append(SimpleNamespace(boxes=said, scores=random.random(len(picks)), indices=indices))
    guesses = list(map(match, truths, found))
    record = record_of([truth.counted for truth in truths], guesses, guesses)
    whole = compared(record, "detect")
    assert (whole.adapted.ap, whole.adapted.ap50) == pytest.approx(average_precision(truths, found))
    assert 10 < whole.adapted.ap < whole.adapted.ap50 < 95

    weights, side = random.integers(0, 3, (2, 12)), ranking.Ranking([record], "", True)
    tables = np.array([side.by_class(np.arange(12), weights, at) for at in range(10)])
    for row, means in zip(weights, ranking.mean_over_classes(tables).T, strict=True):
        copies = np.repeat(np.arange(12), row)
        expected = average_precision([truths[at] for at in copies], [found[at] for at in copies])
        assert (means.mean(), means[0]) == pytest.approx(expected)


def test_map_follows_its_definition_where_scores_tie_and_long_curves_are_thinned():
    random = np.random.default_rng(0)
    present = random.random((1500, 3)) < [0.8, 0.1, 0]
    fine = present + random.normal(0, 1, present.shape)
    record = heads(present, fine.round(), fine)
    found = compared(record, "multilabel")
    expected = mean_ap(present, fine.round()), mean_ap(present, fine)
    assert (found.frozen.ap, found.adapted.ap) == pytest.approx(expected)
    thinned = ranking.Ranking([record], "", False).by_class(np.zeros(1500, int), np.ones((2, 1)))
    assert thinned.mean() == pytest.approx(expected[1], abs=0.1)


def test_the_interval_has_the_width_of_the_gains_spread_and_counts_images_not_frames():
    random = np.random.default_rng(0)

    def draw(images, skill):
        present = random.random((images, 3)) < [0.5, 0.3, 0.15]
        shared, *own = random.normal(0, 0.7, (3, *present.shape))
        return present, present + shared + own[0], skill * present + shared + own[1]

    null = [compared(heads(*draw(80, 1)), "multilabel") for _ in range(60)]
    assert sum(each.verdict != "too little data" for each in null) <= 6
    margin = np.mean([each.interval[1] - each.gain for each in null])
    assert margin == pytest.approx(2 * np.std([each.gain for each in null]), rel=0.25)

    better = draw(80, 3)
    once = compared(heads(*better), "multilabel")
    assert once.verdict == "helps"
    assert compared(heads(*draw(80, -1)), "multilabel").verdict == "harms"
    copies = np.repeat(np.arange(80), 5)
    held = compared(heads(*(each[copies] for each in better)), "multilabel", copies)
    assert held.interval == pytest.approx(once.interval)
    better[0][4:] = False
    assert compared(heads(*better), "multilabel").interval is None


def test_a_detector_scores_as_in_a_plain_loop_with_pycocotools(root, run, tmp_path, capsys):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    methods = ["frozen", "auto:threshold=0.85"]
    every, red = run("yolox", root / "coco.json", plots=True, method=methods)
    assert f"{every['frozen']['ap']:.1f}" in capsys.readouterr().out
    assert cv2.imread(str(tmp_path / "out" / "shuffled-clean.png")).std() > 10
    assert red["frozen"]["by_class"] == pytest.approx({"0": 100, "1": 0, "2": 0})

    model = edge_tta.load(detectors.bundle("yolox"), "cpu", threads=1)
    camera = model.adapter("frozen", threshold=0.01)
    said = [
        {"image_id": at, "category_id": CATEGORY_IDS[label], "score": score}
        | {"bbox": [*box[:2], *(box[2:] - box[:2])]}
        for at, result in enumerate(camera(frame) for frame, _ in SCENES)
        for box, label, score in zip(result.boxes, result.labels, result.scores, strict=True)
    ]
    truth = COCO(root / "coco.json")
    oracle = COCOeval(truth, truth.loadRes(said), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    # Each class's scores tie, and so the order of the frames moves AP a little.
    assert every["frozen"]["ap"] == pytest.approx(100 * oracle.stats[0], abs=1.5)
    assert every["frozen"]["ap50"] == pytest.approx(100 * oracle.stats[1])
    assert every["objects"] == len(truth.anns) and every["gain"] == 0
    assert run("yolox", root / "images", method=["frozen"])[0]["frozen"]["ap50"] > 99


def test_each_stream_and_a_region_keep_a_good_detector_right(root, run):
    options = {"method": ["frozen"], "shift": ["jpeg:1"], "frames": 60}
    streams = run("yolox", root, stream=["shuffled,held,dusk,forgetting"], orders=2, **options)
    assert [each["frames"] for each in streams] == [120, 120, 120, 60]
    (part,) = run("yolox", root, roi="20,10,70,100", **options)
    assert min(each["frozen"]["ap50"] for each in [*streams, part]) > 90
    assert part["objects"] < streams[0]["objects"] / 2
    (mixed,) = run("yolox", root, method=["frozen"], stream=["mixed"], frames=4)
    assert mixed["shift"].count("+") == 13 and "elastic" not in mixed["shift"]


def test_a_multilabel_head_scores_as_in_a_plain_loop(root, run, tmp_path):
    bundle, options = detectors.bundle("multilabel"), {"method": ["stats"], "shift": ["contrast"]}
    (found,) = run(bundle, root / "tags.csv", plots=True, **options)
    assert run(bundle, root / "coco.json", **options) == [found]
    samples = read_objects(root, None, ClassFinder(Classes(detectors.LABELS)), "multilabel")
    renderer = Renderer(Bundle.read(bundle).manifest.preprocessing)
    (trial,) = image_trials("shuffled", samples, [Damage("contrast", 5.0)], renderer, None, 1)
    present = np.array([[c in SCENES[at][1] for c in detectors.LABELS] for at in trial.groups])
    model = edge_tta.load(bundle, "cpu", threads=1)
    for side, camera in ("frozen", model.adapter("frozen")), ("adapted", model.adapter("stats")):
        logits = np.array([camera(picture).logits for picture in trial.frames(0)])
        assert found[side]["ap"] == pytest.approx(mean_ap(present, logits))
    assert found["frozen"]["ap"] < 90 and found["measure"] == "mAP"


def test_a_stopped_run_of_a_detector_carries_on_to_the_same_result(root, tmp_path, monkeypatch):
    bundle = Bundle.read(detectors.bundle("yolox"))
    samples = read_objects(root, None, ClassFinder(Classes(detectors.LABELS)), "detect")
    renderer = Renderer(bundle.manifest.preprocessing)
    trials = list(image_trials("shuffled", samples, [Damage("fog", 2)], renderer, 30, 1))

    def play(name, stop_at=None):
        def progress(done, total):
            if done == stop_at:
                raise KeyboardInterrupt

        study = Study(bundle, tmp_path / name, Workers("cpu", threads=1))
        return study.run(trials, [runs.Method.parse("stats")], progress)

    whole = play("whole")
    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(records, "LISTED_PAGE_FRAMES", 8)
    for stop_at in 11, 16:
        with pytest.raises(KeyboardInterrupt):
            play("stopped", stop_at)
    assert play("stopped") == whole and whole[0].frozen.ap > 0


def test_a_corrected_box_makes_a_run_stale(run, tmp_path):
    root = write_boxes(tmp_path / "set", [(detectors.scene({"red": (40, 30, 120, 90)}), {})])
    for line, ap50 in ("2 0.1 0.1 0.2 0.2", 0), ("2 0.5 0.5 0.5 0.5", 100):
        (root / "labels" / "0.txt").write_text(line)
        assert run("yolox", root)[0]["frozen"]["ap50"] == ap50


def test_a_classifier_is_shown_the_region(batch_bundle, batch_model, run, tmp_path):
    folder = write_labelled(tmp_path / "photos", batch_model, frames(20))
    for file, around in zip(sorted(folder.rglob("*.png")), frames(20, 1, 40), strict=True):
        around[20:36, 5:21] = cv2.imread(str(file))
        write_images(file.parent, [around], file.name)
    whole, part = (run(batch_bundle, folder, roi=roi)[0]["frozen"] for roi in (None, "5,20,16,16"))
    assert whole["accuracy"] < 60 and part["accuracy"] == 100


@pytest.mark.parametrize(
    ("kind", "data", "options", "message"),
    [
        ("raw", "", {}, "task is raw.*with_frozen"),
        ("yolox", "", {"method": ["tent"]}, "Choose from auto, stats, frozen"),
        ("yolox", "", {"stream": ["few"]}, "needs one class.*Choose from shuffled, held"),
        ("multilabel", "", {"stream": ["ccc-hard"]}, "needs one class"),
        ("yolox", "", {"stream": ["forgetting-paused"]}, "needs one class"),
        ("yolox", "", {"shift": ["elastic:2"]}, "away from their boxes"),
        ("yolox", "", {"roi": "0,0,100,100"}, "outside the 90 x 150 frame"),
        ("yolox", "", {"roi": "0,0,1,1"}, "No labelled object is in view"),
        ("yolox", "tags.csv", {}, "Give a COCO JSON file, or a folder"),
        ("yolox", "data.yaml", {}, "found from there"),
    ],
)
def test_what_has_no_meaning_is_refused(root, run, kind, data, options, message):
    with pytest.raises(EdgeTTAError, match=message):
        run(kind, root / data, **options)


def test_an_image_that_was_turned_after_it_was_labelled_is_refused(run, tmp_path):
    root = write_boxes(tmp_path / "set", SCENES[:2])
    write_images(root / "images", [np.rot90(SCENES[0][0])])
    with pytest.raises(EdgeTTAError, match=r"0\.png is 120 x 160, but its labels"):
        run("yolox", root / "coco.json")
