"""Run after try_it.py, in its folder: use the dependencies that it leaves out."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import edge_tta  # first, since it turns ONNX Runtime's telemetry off

# isort: split
import PIL.Image
import typer.main

from edge_tta.cli.commands import app

NAMES = "rouge", "vert", "bleu pâle"


def succeed(line):
    program = Path(sys.executable).with_name("edge-tta")
    done = subprocess.run([program, *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


assert succeed("--version").split() == ["edge-tta", edge_tta.__version__]
assert "export" in succeed("--help")
for name in typer.main.get_command(app).commands:
    with redirect_stdout(io.StringIO()) as shown:
        app([name, "--help"], standalone_mode=False)
    assert "Example" in shown.getvalue(), name

Path("data.yaml").write_text(f"names: [{', '.join(NAMES)}]\n", encoding="cp1252")
succeed("export tiny.onnx -o named.tta --mean 0 --std 1 --labels data.yaml")
Path("pictures").mkdir()
for number, colour in enumerate(["red", "lime", "blue"]):
    PIL.Image.new("RGB", (12, 12), colour).save(f"pictures/{number}.tiff")
answers = succeed("run named.tta pictures --serve 0 --jsonl -")
assert tuple(json.loads(line)["label"] for line in answers.splitlines()) == NAMES
