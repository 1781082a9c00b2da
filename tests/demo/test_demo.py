"""The demo and the example."""

import subprocess
import sys

from edge_tta.sources import open_source
from support import ROOT, cli, frames, imported_packages, write_video


def test_the_demo_needs_no_input_and_no_display(batch_bundle, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    video = tmp_path / "out.mp4"
    arguments = "--bundle", batch_bundle, "--shift", "contrast", "--max-frames", 80, "-o", video
    done = cli("demo", *arguments, python=["-X", "importtime"])
    assert done.returncode == 0, done.stderr
    assert not imported_packages(done.stderr) & {"torch", "onnx"}
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[-2][:3] == ["clean", "9", "100.0%"] and rows[-1][:3] == ["contrast", "5", "65"]
    assert len(list(open_source(str(video)).frames)) == 80
    assert list(tmp_path.iterdir()) == [video]


def test_the_example_records_both_answers(batch_bundle, tmp_path):
    clip, video = write_video(tmp_path / "clip.avi", frames(15)), tmp_path / "out.mp4"
    command = [sys.executable, ROOT / "examples" / "camera_stream.py", batch_bundle, clip]
    done = subprocess.run([*command, "-o", video], capture_output=True, text=True, check=True)
    assert done.stdout.count("\tadapted\t") == done.stdout.count("\tfrozen\t") == 15
    assert len(list(open_source(str(video)).frames)) == 15
