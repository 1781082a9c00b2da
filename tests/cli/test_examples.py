"""The examples that take a detector."""

import runpy
import sys

import cv2
import numpy as np
import pytest

from detectors import bundle, scene
from support import ROOT, write_images

TRUTH = [{"red": (20, 40, 60, 80), "blue": (100, 50, 150, 100)}, {}, {"blue": (10, 60, 50, 110)}]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "in", map(scene, TRUTH))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / name))

    return run


def test_a_detectors_boxes_feed_a_classifier(example, batch_bundle, batch_model, capsys):
    left = example("detect_then_classify.py", bundle("yolox"), batch_bundle, "in")
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    truth = [(n, *each) for n, boxes in enumerate(TRUTH) for each in boxes.items()]
    camera = batch_model.adapter()
    for row, (number, label, box) in zip(rows, truth, strict=True):
        frame, x1, y1, x2, y2 = map(int, row[:5])
        assert (frame, row[5]) == (number, repr(label))
        assert (x1, y1, x2, y2) == pytest.approx(box, abs=3)
        assert row[6] == repr(camera(scene(TRUTH[number])[y1:y2, x1:x2]).label)
    assert left["classify"].stats.frames == 3
    example("detect_then_classify.py", bundle("yolox"), batch_bundle, "in", "--only", "red")
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_supervision_draws_each_box_where_it_is(example, tmp_path):
    example("with_supervision.py", bundle("yolox"), "in", "drawn")
    for path, boxes in zip(sorted((tmp_path / "drawn").iterdir()), TRUTH, strict=True):
        plain = cv2.imdecode(cv2.imencode(".jpg", scene(boxes))[1], cv2.IMREAD_COLOR)
        changed = cv2.absdiff(cv2.imread(str(path)), plain).max(axis=2) > 30
        assert changed.any() == bool(boxes)
        for x1, y1, x2, y2 in boxes.values():
            assert np.all(changed[y2 - 4 : y2 + 4, x1 + 4 : x2 - 4].any(axis=0)), "its lower edge"
            assert not changed[(y1 + y2) // 2, (x1 + x2) // 2]
    with pytest.raises(SystemExit):
        example("with_supervision.py", bundle("yolox"), "in", "drawn")  # it overwrites nothing
