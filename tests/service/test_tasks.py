"""`run` and `profile` on a detector, a multi-label model and a raw one."""

import csv
import dataclasses
import json

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from servers import Mosquitto

import edge_tta
from detectors import SCORES, SIZE, bundle, scene
from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.service import report
from edge_tta.service.answers import as_json, in_words
from edge_tta.service.dashboard import Dashboard
from edge_tta.service.feed import Feed
from edge_tta.service.runner import Runner
from edge_tta.service.sample import Sample
from edge_tta.service.stop import Stop
from edge_tta.sources import Region, SourceFrame, Stream
from running import PATIENCE, records, wait_for
from support import write_images

RED, MOVED, BLUE = (50, 30, 80, 60), (60, 70, 90, 100), (110, 50, 150, 90)
TRUTH = [{}, {"red": RED}, {"red": MOVED}, {"red": MOVED, "blue": BLUE}, {}, {}]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Gives what it printed."""
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "in", map(scene, TRUTH))

    def run(kind, flags="", method="frozen", command="run"):
        arguments = str(bundle(kind)), "in", "--method", method, "--threads", "1", *flags.split()
        capfd.readouterr()
        app([command, *arguments], standalone_mode=False)
        return capfd.readouterr().out

    return run


def cells(printed, column):
    return [line.split("\t")[column] for line in printed.splitlines()]


@pytest.mark.parametrize("roi", ["all", "40,20,116,90"])
def test_boxes_are_in_the_whole_frames_pixels(roi, run):
    lines = records(run("yolox", f"--jsonl - --shadow --top 3 --roi {roi}"))
    for line, truth in zip(lines, TRUTH, strict=True):
        for answer in line, line["adapted"]:
            assert answer["answered"] and answer["label"] == next(iter(truth), "")
            boxes = {each["label"]: each["box"] for each in answer["found"]}
            assert boxes == {label: pytest.approx(box, abs=2.5) for label, box in truth.items()}
            assert [each["label"] for each in answer["top"]] == list(truth)
    assert [each["confidence"] for each in lines[3]["found"]] == pytest.approx(
        SCORES[::2], abs=0.01
    )


def test_a_person_reads_what_was_found(run):
    assert cells(run("yolox"), 1)[:4] == ["nothing", "1 red", "1 red", "1 red, 1 blue"]
    assert cells(run("yolox", method="frozen:threshold=0.8"), 1)[3] == "1 red"
    labels = cells(run("multilabel", "--shadow"), 2)
    assert labels[:2] == ["nothing", "red"] and set(labels[3].split(", ")) == {"red", "blue"}
    assert cells(run("raw"), 1)[0].startswith("masks [1, 3, 64, 96] mean 0, boxes [3, 4] mean")


def test_labels_have_no_boxes_and_top_goes_below_the_threshold(run):
    for line, truth in zip(records(run("multilabel", "--jsonl - --top 3")), TRUTH, strict=True):
        assert {each["label"] for each in line["found"]} == truth.keys() and line["answered"]
        assert len(line["top"]) == 3 and line["top"][: len(truth)] == line["found"]


def test_raw_outputs_are_given_whole_or_summed_up(run):
    outputs = records(run("raw", "--jsonl -"))[3]["outputs"]
    expected = edge_tta.load(bundle("raw"), threads=1).adapter("frozen")(scene(TRUTH[3])).outputs
    boxes = np.reshape(outputs["boxes"]["values"], outputs["boxes"]["shape"])
    np.testing.assert_allclose(boxes, expected["boxes"], rtol=1e-5)
    mean = pytest.approx(expected["masks"].mean())
    assert outputs["masks"] == {"shape": [1, 3, *SIZE], "min": 0, "mean": mean, "max": 1}
    with pytest.raises(EdgeTTAError, match="Leave out --top"):
        run("raw", "--top 2")


def test_raw_outputs_of_any_type_and_size_stay_valid_json():
    outputs = {
        "none": np.zeros((0, 6), np.float32),
        "ids": np.array([123456789]),
        "mask": np.ones(5000, bool),
        "odd": np.array([np.inf, 0.1], np.float32),
    }
    result = edge_tta.Result(-1, "", 0.0, np.zeros(0), np.zeros(0), outputs=outputs)
    shown = json.loads(json.dumps(as_json(result, "raw"), allow_nan=False))["outputs"]
    assert [shown[name].get("values") for name in outputs] == [[], [123456789], None, [None, 0.1]]
    assert shown["mask"]["mean"] == 1 and in_words(result, "raw").startswith("none [0, 6], ids")


def test_the_broker_hears_of_each_change_that_matters_to_the_task(run, tmp_path, monkeypatch):
    monkeypatch.setattr("edge_tta.service.mqtt.broker.LAST_WORDS", PATIENCE)
    changes = {"yolox": [0, 1, 3, 4], "multilabel": [0, 1, 3, 4], "raw": [0, 1, 2, 3, 4]}
    with Mosquitto(tmp_path) as broker, broker.listener() as heard:
        for kind in changes:
            run(kind, f"--mqtt {broker.url} --name {kind}")
        wait_for(lambda: heard.count(("site/availability", "offline")) == 3)
    for kind, numbers in changes.items():
        assert [line["frame"] for topic, line in heard if topic == f"site/{kind}/answer"] == numbers


@pytest.mark.parametrize("kind", ["yolox", "multilabel", "raw"])
def test_auto_runs_with_a_page_and_a_state_and_is_profiled(kind, run):
    assert len(run(kind, "--serve 0 --shadow --state s --sample kept", "auto").splitlines()) == 6
    facts = json.loads(run(kind, "--json --roi 0,0,99,99", "auto", "profile"))
    assert facts["task"] == edge_tta.load(bundle(kind)).task
    assert facts["stages"]["forward"]["frames"] == 3


def test_shadow_mode_counts_and_samples_the_frames_whose_counts_differ(tmp_path, monkeypatch):
    model = edge_tta.load(bundle("yolox"), threads=1)
    camera, frozen = model.adapter("frozen", threshold=0.8), model.adapter("frozen")
    predict = camera.predict  # it stands for an adapted model that has lost the blue box
    monkeypatch.setattr(
        camera,
        "predict",
        lambda image, **_: dataclasses.replace(predict(image), frozen=frozen(image), adapted=True),
    )
    images = (SourceFrame(scene(truth)) for truth in TRUTH[:4])
    feed = Feed("gate", Stream(images, None), camera, None, Region(40, 20, 116, 90))
    dashboard, sample, seen = Dashboard([feed], {"serving": "frozen"}, {}), Sample(tmp_path, 9), []

    def scrape(*_):
        families = text_string_to_metric_families(dashboard.metrics.render().decode())
        seen.append({(s.name, s.labels.get("label")): s.value for f in families for s in f.samples})

    with sample.held():
        Runner([feed], scrape, Stop(), True, None, sample, dashboard).run()
    assert "differed on 1 frames" in "".join(report.summary(feed, compared=True))
    found = [{label for name, label in each if name == "edge_tta_found"} for each in seen]
    assert found == [set(truth) for truth in TRUTH[:4]]
    assert seen[-1]["edge_tta_failed_frames_total", None] == 0, "no box is an answer"
    (row,) = csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert (row["frozen"], row["adapted"]) == ("1 red, 1 blue", "1 red")
    kept = cv2.imread(str(tmp_path / row["file"]))
    np.testing.assert_array_equal(kept, scene(TRUTH[3])[20:110, 40:156])
    latest = json.loads(dashboard.status("day"))["sources"][0]["latest"]
    assert (latest["served"], latest["region"]) == ("frozen", [40, 20, 116, 90])
    assert latest["frozen"]["found"][1]["box"] == pytest.approx(BLUE, abs=2.5)
