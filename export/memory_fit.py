"""Picks the fastest memory plan whose bundle runs within a limit.

Each is built and measured in a process of its own. Counting tensors would miss what ONNX Runtime's
arenas and layouts add, which can outweigh what a plan saves.
"""

from __future__ import annotations

import json
import logging
import math
import numbers
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.bundle import Bundle
from edge_tta.profiling import peak_memory_mb
from edge_tta.runtime.engine import Engine

from .backward.memory_plan import Choose, Plan

log = logging.getLogger("edge_tta")

MOST_TRIES = 6
SLACK = 1.01  # two measurements of one bundle differ by less
# For a model without a softmax, on which no method steps at every frame.
_ONE_STEP = """
import json, edge_tta, edge_tta.cli.commands
from edge_tta.profiling import peak_memory_mb
from edge_tta.synthetic import synthetic_frames

model = edge_tta.load(".", "cpu")
model.adapter("stats")(next(synthetic_frames(720, 1280)))
with model.engine.workspace() as workspace:
    for _ in range(3):
        workspace.backward(workspace.forward(model.source.affine))
print(json.dumps({"peak_memory_mb": peak_memory_mb()}))
"""


def check_limit(megabytes: object, for_gpu: bool = False) -> None:
    is_number = isinstance(megabytes, numbers.Real) and not isinstance(megabytes, bool)
    if not (is_number and 0 < megabytes < math.inf):  # type: ignore[operator]
        raise EdgeTTAError(f"memory must be a number of megabytes above 0, not {megabytes!r}.")
    if peak_memory_mb() is None:
        raise EdgeTTAError("--memory can measure a bundle only on Linux. Export there.")
    if for_gpu:
        log.warning(
            "--memory limits a process that runs on this machine's CPU. It does not limit a GPU's "
            "memory, or count its libraries: check those with `edge-tta profile` on the device."
        )


def fit_memory(build: Callable[[Choose], Engine], megabytes: float) -> Engine:
    """`build` writes the bundle afresh each time."""
    peaks: list[float] = []
    tries = MOST_TRIES

    def choose(plans: Iterator[Plan]) -> Plan:
        nonlocal tries
        listed = list(plans)
        tries = min(len(listed), MOST_TRIES)
        return listed[round(np.linspace(0, len(listed) - 1, tries)[len(peaks)])]

    while len(peaks) < tries:
        engine = build(choose)
        peaks.append(measure_peak(engine.bundle.folder))
        log.info("Memory plan %d of %d peaks at %.0f MB.", len(peaks), tries, peaks[-1])
        if peaks[-1] <= megabytes:
            return engine
    least = math.ceil(SLACK * min(peaks))
    raise EdgeTTAError(
        f"No memory plan fits in {megabytes:g} MB. The smallest needs --memory {least}. "
        "For less, use a smaller model or --size."
    )


def measure_peak(bundle: Path) -> float:
    """In MB, for a process that learns from every frame on this machine's CPU."""
    options = "--method", "tent", "--window", "1", "--frames", "1", "--device", "cpu", "--json"
    command = [sys.executable, "-m", "edge_tta", "profile", ".", *options]
    if not Bundle.read(bundle).manifest.has_softmax:
        command = [sys.executable, "-c", _ONE_STEP]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=bundle)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise EdgeTTAError(f"Cannot measure the bundle's memory ({reason}). Leave out --memory.")
    return float(json.loads(done.stdout)["peak_memory_mb"])
