"""`edge-tta doctor` on this machine, on a broken one, and its advice for others."""

import os
import re

import pytest

from edge_tta.runtime.installed import Installed
from gpus import has_webgpu
from support import cli


def test_doctor_tries_each_device():
    run = cli("doctor", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert re.search(r"onnxruntime(-gpu)? +1\.\d+", run.stdout)
    assert re.search(r"cpu +works, with numpy kernels", run.stdout)
    assert re.search(r"cuda +Cannot use cuda: .*NVIDIA driver", run.stdout)
    assert not has_webgpu or re.search(r"webgpu +works", run.stdout)
    assert run.returncode == ("Clashes" in run.stdout)


def test_doctor_starts_when_the_runtime_is_broken(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('built for NumPy 1')")
    for name in ("onnxruntime_gpu", "onnxruntime"):
        (tmp_path / f"{name}-1.23.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.23.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.23")
    run = cli("doctor", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert run.returncode == 1 and not run.stderr
    assert re.search(r"cpu +fails.*built for NumPy 1", run.stdout)
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install" in run.stdout


@pytest.mark.parametrize(
    ("installed", "commands"),
    [
        (Installed({"onnxruntime": "1.23", "cuda-bindings": "13.0"}), []),
        (Installed({"onnxruntime-gpu": "1.30", "cuda-bindings": "12.9"}, 13000, 13), []),
        (
            Installed({"onnxruntime-gpu": "1.23", "cuda-bindings": "13.0"}, 12060, jetson=True),
            ["pip install 'cuda-bindings==12.*'"],
        ),
        (
            Installed({"onnxruntime-gpu": "1.30", "cuda-bindings": "12.9"}, 12080, 13),
            ["pip install 'onnxruntime-gpu[cuda,cudnn]<1.27'"],
        ),
        (
            Installed({"onnxruntime": "1.30"}, 13000),
            [
                "pip install 'cuda-bindings==13.*'",
                "pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'",
            ],
        ),
        (
            Installed({"opencv-python": "4.9", "opencv-python-headless": "4.9"}),
            ["pip uninstall -y opencv-python-headless opencv-python && pip install opencv-python"],
        ),
    ],
)
def test_each_finding_has_its_command(installed, commands):
    assert [finding.command for finding in installed.clashes() + installed.gaps()] == commands
