"""Shadow mode, and its sample of the frames where the two models differ."""

import csv
import os

import cv2
import numpy as np
import pytest

from edge_tta import EdgeTTAError, Health, Result
from edge_tta.service.feed import Answer
from edge_tta.service.sample import Sample
from running import records
from support import cli, contents, frames, write_images


def differing(number, frozen="cat", adapted="dog"):
    none = np.zeros(2)
    result = Result(1, adapted, 0.5, none, none, Result(0, frozen, 0.5, none, none))
    image = np.full((2, 2, 3), number % 256, np.uint8)
    return Answer(number, image, None, result, Health(None, None, True, "", ()), 0.0, None)


def offer(folder, numbers, size=5, seed=0):
    sample = Sample(folder, size, seed)
    with sample.held():
        for number in numbers:
            sample.offer(differing(number), "gate")
    return sample


def rows(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def pictures(folder):
    return {path.name for path in folder.glob("*.png")}


def test_shadow_mode_serves_frozen_logs_both_and_samples_differences(
    batch_bundle, batch_model, tmp_path
):
    images, kept = write_images(tmp_path / "images", frames(60)), tmp_path / "kept"
    flags = "--shadow --method tent --window 1 --lr 0.1 --jsonl - --sample-size 6 --threads 1"
    done = cli("run", batch_bundle, images, *flags.split(), "--sample", kept)
    lines = records(done.stdout)
    for answers, camera in [
        (lines, batch_model.adapter("frozen")),
        ([line["adapted"] for line in lines], batch_model.adapter("tent", window=1, lr=0.1)),
    ]:
        assert [(answer["index"], answer["confidence"]) for answer in answers] == [
            (result.index, pytest.approx(result.confidence, abs=1e-5))
            for result in map(camera, frames(60))
        ]
    differences = [line for line in lines if line["index"] != line["adapted"]["index"]]
    assert len(differences) > 6 and f"differed on {len(differences)} frames" in done.stderr
    assert len(rows(kept)) == 6 and {row["file"] for row in rows(kept)} == pictures(kept)
    for row in rows(kept):
        line = lines[int(row["frame"])]
        assert line in differences and row["label"] == ""
        assert (row["frozen"], row["adapted"]) == (line["label"], line["adapted"]["label"])
        np.testing.assert_array_equal(
            cv2.imread(str(kept / row["file"])), frames(60)[line["frame"]]
        )

    table = kept / "labels.csv"
    table.write_bytes(table.read_bytes().replace(b'.png","",', b'.png","3",', 4))
    done = cli(
        "eval", batch_bundle, table, "--method", "stats", "--threads", 1, "-o", tmp_path / "e"
    )
    assert done.returncode == 0, done.stderr


def test_the_sample_is_bounded_and_uniform_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    kept = []
    for trial in range(8):
        folder = tmp_path / str(trial)
        for run, numbers in enumerate([range(100), range(100, 110), range(110, 400)]):
            offer(folder, numbers, size=20, seed=10 * trial + run)
            assert len(pictures(folder)) == len(rows(folder)) == 20
        kept += [int(row["frame"]) for row in rows(folder)]
    quarters = np.histogram(kept, bins=4, range=(0, 400))[0]
    assert ((quarters - 40) ** 2 / 40).sum() < 16.3  # chi-squared at p = 0.001


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252")])
def test_labels_given_meanwhile_are_never_lost(delimiter, encoding, tmp_path):
    sample = Sample(tmp_path, 5, seed=0)
    with sample.held():
        for number in range(5):
            sample.offer(differing(number), "gate")
        edited = [{**row, "label": "Käfer", "note": "blurred"} for row in rows(tmp_path)[:3]]
        with (tmp_path / "labels.csv").open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(file, edited[0].keys(), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(edited)
        for number in range(5, 200):
            sample.offer(differing(number), "gate")
    assert rows(tmp_path)[:3] == edited
    assert {row["file"] for row in rows(tmp_path)} == pictures(tmp_path)
    assert len(pictures(tmp_path)) == 5 and int(rows(tmp_path)[-1]["frame"]) > 5


@pytest.mark.parametrize(
    ("remarks", "message"),
    [
        ({2: '"blurred'}, "line 4: a cell starts with a quotation mark"),
        ({2: '"blurred', 7: 'a pipe of 5"'}, "line 4: a cell starts with a quotation mark"),
        ({4: "dim, wet"}, "line 6: a cell has no heading"),
    ],
)
def test_a_table_in_doubt_stops_the_sampling_and_loses_nothing(remarks, message, tmp_path, caplog):
    sample = offer(tmp_path, range(10), size=10)
    lines = [
        f"{row['file']},dog,cat,dog,{remarks.get(n, '')}" for n, row in enumerate(rows(tmp_path))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,frozen,adapted,remark", *lines]))
    before = contents(tmp_path)
    for number in range(10, 60):
        sample.offer(differing(number), "gate")
    assert message in caplog.text
    with pytest.raises(EdgeTTAError, match=message):
        offer(tmp_path, range(50), size=10)
    assert contents(tmp_path) == before


def test_headings_may_change_case_but_not_place(tmp_path):
    table = offer(tmp_path, range(3)).folder / "labels.csv"
    edited = table.read_bytes().replace(b'"label"', b'"Label"').replace(b'png","",', b'png","cat",')
    table.write_bytes(edited)
    offer(tmp_path, range(3, 30), size=3, seed=1)
    assert len(pictures(tmp_path)) == 3 and table.read_bytes() == edited
    table.write_bytes(b"My labels\n" + edited[3:])
    with pytest.raises(EdgeTTAError, match="line 1: there is text above the header"):
        offer(tmp_path, range(1))


def test_a_sample_is_for_its_owner_alone(tmp_path):
    folder = offer(tmp_path / "kept", range(3)).folder
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    (folder / "labels.csv").chmod(0o664)
    offer(folder, range(3, 5), seed=1)
    assert len(rows(folder)) == 5 and (folder / "labels.csv").stat().st_mode & 0o777 == 0o664


def test_cells_stay_text_in_a_spreadsheet(tmp_path):
    sample = Sample(tmp_path, 5)
    with sample.held():
        for number in range(2):  # the second writes the first's row again
            sample.offer(differing(number, frozen="=1+1", adapted='a,"b"\nc'), " @SUM(1)")
    cells = {(row["frozen"], row["adapted"], row["source"]) for row in rows(tmp_path)}
    assert cells == {("'=1+1", 'a,"b"\nc', "' @SUM(1)")}


def test_a_folder_that_the_sample_would_harm_is_refused(tmp_path):
    offer(tmp_path / "larger", range(5))
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "labels.csv").write_text("file,label\ncat.jpg,cat\n")
    before = contents(tmp_path)
    for name, message in [("larger", "Raise --sample-size"), ("other", "neither empty nor a")]:
        with pytest.raises(EdgeTTAError, match=message):
            offer(tmp_path / name, range(50), size=2)
    assert contents(tmp_path) == before


def test_a_full_disk_costs_the_sample_nothing(tmp_path, monkeypatch, caplog):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    offer(tmp_path, range(5))
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full_disk)
    assert offer(tmp_path, range(50), seed=1).failures.count > 1
    assert contents(tmp_path) == before and caplog.text.count("No space left") == 1
