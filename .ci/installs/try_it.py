"""Run by an environment that holds a plain install: export a classifier and adapt it on a video."""

import importlib.resources
import importlib.util
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import edge_tta  # first, since it turns ONNX Runtime's telemetry off

# isort: split
import av
import cv2
import numpy as np
import onnx
import onnx.parser
import onnxruntime
from safetensors.numpy import load_file

from edge_tta.kernels import native

FRAMES = 12
RATE = 0.5
MODEL = """
<ir_version: 8, opset_import: ["": 18]>
tiny (float[1, 3, 8, 8] image) => (float[1, 3] logits)
<float[3] scale = {1, 2, 3}, float[3] shift = {0, 0, 0},
 float[3] mean = {0, 0, 0}, float[3] variance = {1, 1, 1},
 float[3, 3, 1, 1] identity = {1, 0, 0, 0, 1, 0, 0, 0, 1}>
{
    normalised = BatchNormalization(image, scale, shift, mean, variance)
    mixed = Conv(normalised, identity)
    pooled = GlobalAveragePool(mixed)
    logits = Flatten(pooled)
}
"""
SCALE = np.array([1, 2, 3])
RGB = np.array([200, 60, 30])


def command(line):
    program = Path(sys.executable).with_name("edge-tta")
    return subprocess.run([program, *line.split()], capture_output=True, text=True)


def succeed(line):
    done = command(line)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_contents():
    assert Path(edge_tta.__file__).is_relative_to(sys.prefix), "this must test the installed copy"
    assert not any(map(importlib.util.find_spec, ("torch", "triton"))), "a plain install is small"
    package = importlib.resources.files("edge_tta")
    photograph = "methods/auto/fixed_camera/photographs/cat.jpg"
    for name in "py.typed", "service/page.html", "kernels/triton_programs.py", photograph:
        assert (package / name).is_file(), f"{name} was not shipped"
    if native.is_supported() and shutil.which("cc"):
        for library in native.sources():
            onnxruntime.SessionOptions().register_custom_ops_library(str(library))


def check_a_video():
    onnx.save(onnx.parser.parse_model(MODEL), "tiny.onnx")
    video = cv2.VideoWriter("red.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (48, 32))
    for _ in range(FRAMES):
        video.write(np.full((32, 48, 3), RGB[::-1], np.uint8))
    video.release()

    succeed("export tiny.onnx -o tiny.tta --mean 0 --std 1")
    answers = succeed("run tiny.tta red.mp4 --method tent --window 4 --state red.state --jsonl -")
    answers = [json.loads(line) for line in answers.splitlines()]
    assert len(answers) == FRAMES and answers[0]["index"] == 0, "the first class is red"
    theta = load_file("red.state")["parameters.theta"]
    assert np.isfinite(theta).all() and theta[3] > 0, "Tent must raise the winner's shift"


def check_a_step():
    """Against the entropy's gradient, which this model has in closed form."""
    pixel = RGB / 255 / np.sqrt(1 + 1e-5)
    log_p = SCALE * pixel - np.logaddexp.reduce(SCALE * pixel)
    slope = -np.exp(log_p) * (log_p - np.exp(log_p) @ log_p)

    camera = edge_tta.load("tiny.tta").adapter("tent", window=1, lr=RATE)
    before = camera.parameters
    camera(np.full((32, 48, 3), RGB[::-1], np.uint8))
    expected = RATE * np.concatenate([slope * pixel, slope])
    np.testing.assert_allclose(before - camera.parameters, expected, atol=1e-5)


def check_missing_extras():
    for line, extra in [
        ("export timm:resnet18 -o other.tta", "torch"),
        ("export tiny.onnx -o other.tta --target sm_87", "triton"),
        ("demo --bundle tiny.tta", "demo"),
        ("run tiny.tta red.mp4 --device webgpu", "webgpu"),
    ]:
        done = command(line)
        assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr, done.stderr


check_contents()
check_a_video()
check_a_step()
if "--extras" in sys.argv:
    check_missing_extras()
print(
    f"Exported and adapted on {platform.machine()}, with Python {platform.python_version()}, "
    f"NumPy {np.__version__}, ONNX Runtime {onnxruntime.__version__}, "
    f"OpenCV {cv2.__version__} and PyAV {av.__version__}."
)
