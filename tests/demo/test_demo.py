"""The demo and the example."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import detectors
import edge_tta
from edge_tta.cli.demo import demo
from edge_tta.demo import drawing
from edge_tta.demo.agreement import agreement
from edge_tta.demo.comparison import Comparison
from edge_tta.sources import open_source
from support import ROOT, cli, frames, imported_packages, write_images, write_video


def test_the_demo_needs_no_input_and_no_display(batch_bundle, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    video = tmp_path / "out.mp4"
    arguments = "--bundle", batch_bundle, "--shift", "contrast", "--max-frames", 80, "-o", video
    done = cli("demo", *arguments, python=["-X", "importtime"])
    assert done.returncode == 0, done.stderr
    assert not imported_packages(done.stderr) & {"torch", "onnx"}
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[-4][:3] == ["clean", "16", "100.0%"] and rows[-3][:3] == ["contrast", "5", "52"]
    assert rows[-2][:4] == ["clean", "again", "12", "100.0%"] and rows[-1][0] == "Gain"
    assert len(list(open_source(str(video)).frames)) == 80
    assert list(tmp_path.iterdir()) == [video]


def comparison(kind, shift="contrast"):
    model = edge_tta.load(detectors.bundle(kind), "cpu", threads=1)
    return Comparison(model, "frozen", shift, 5, 10)


def coloured(canvas, column, colour, below=False):
    """Where a panel's picture, or its caption, has that colour."""
    top, height = (drawing.PICTURE_TOP + drawing.PANEL, 80) if below else (drawing.PICTURE_TOP, 314)
    left = drawing.MARGIN + column * (drawing.PANEL + drawing.MARGIN)
    area = canvas[top : top + height, left : left + drawing.PANEL].astype(int)
    return np.nonzero((np.abs(area - colour) < 25).all(axis=2))


def test_boxes_are_drawn_on_their_objects_on_both_sides():
    played, frame = comparison("yolox"), detectors.scene({"blue": (40, 30, 100, 90)}, (160, 160))
    shown = played.step(frame)
    assert shown.clean.shape == (64, 64, 3)  # without the bars
    for column in 1, 2:
        rows, columns = coloured(drawing.draw(played, shown), column, drawing.RIGHT)
        corners = np.array([columns.min(), columns.max(), rows.max()]) * 160 / drawing.PANEL
        np.testing.assert_allclose(corners, [40, 100, 90], atol=3)


def test_labels_are_listed_until_the_shift_hides_them():
    played, frame = comparison("multilabel"), detectors.scene({"blue": (40, 30, 100, 90)})
    canvases = [drawing.draw(played, played.step(frame)) for _ in range(10)]
    listed = [coloured(c, 2, drawing.RIGHT, True)[0].size > 0 for c in canvases]
    assert listed == [True] * 2 + [False] * 6 + [True] * 2
    rows = [(phase.name, *scores) for phase, *scores in played.summary()]
    assert rows == [("clean", 2, 1, 1), ("contrast 5", 6, 0, 0), ("clean again", 2, 1, 1)]


@pytest.mark.parametrize("length, severity", [(1, 5), (2, 1), (41, 5), (100, 3), (20, 0)])
def test_the_shifts_phase_has_every_frame_that_it_touched(batch_model, length, severity):
    played, frame = Comparison(batch_model, "frozen", "contrast", severity, length), frames(1)[0]
    shown = [played.step(frame) for _ in range(length)]
    touched = [not np.array_equal(each.clean, each.shifted) for each in shown]
    assert touched == [phase.shifted for phase, count, *_ in played.summary() for _ in range(count)]


def test_agreement_is_the_f1_of_boxes_that_overlap_and_share_a_class():
    def result(*rows):
        table = np.reshape(rows, (-1, 5))
        return SimpleNamespace(indices=table[:, 0], boxes=table[:, 1:])

    reference = result([0, 0, 0, 10, 10], [1, 20, 20, 30, 30])
    twice, off, other = [0, 0, 0, 10, 8], [1, 24, 20, 34, 30], [2, 20, 20, 30, 30]
    assert agreement(result(twice, twice, off, other), reference) == 2 * 1 / (4 + 2)
    assert (agreement(result(), reference), agreement(result(), result())) == (0, 1)


def test_the_command_plays_a_detector_and_refuses_what_it_cannot_draw(tmp_path, capsys):
    images = write_images(tmp_path / "images", [frame for frame, _ in detectors.scenes(6)])
    options = {"output": tmp_path / "out.avi", "show": False}
    demo(str(images), detectors.bundle("yolox"), **options)
    assert "boxes" in capsys.readouterr().out
    assert len(list(open_source(str(options["output"])).frames)) == 6
    with pytest.raises(edge_tta.EdgeTTAError, match=r"task is raw.*result\.outputs"):
        demo(str(images), detectors.bundle("raw"), **options)
    with pytest.raises(edge_tta.EdgeTTAError, match="away from their boxes"):
        comparison("yolox", "elastic")


def test_the_example_records_both_answers(batch_bundle, tmp_path):
    clip, video = write_video(tmp_path / "clip.avi", frames(15)), tmp_path / "out.mp4"
    command = [sys.executable, ROOT / "examples" / "camera_stream.py", batch_bundle, clip]
    done = subprocess.run([*command, "-o", video], capture_output=True, text=True, check=True)
    assert done.stdout.count("\tadapted\t") == done.stdout.count("\tfrozen\t") == 15
    assert len(list(open_source(str(video)).frames)) == 15
