"""Where a frame's time goes, and where the process's memory."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import GRAPHS, Tensor
from edge_tta.runtime.reference import frozen_reference, plain_session

WARM_UP_FRAMES = 3
OPERATOR_RUNS = 5
STAGES = ("preprocess", "forward", "backward", "moments", "kernels", "total")
MB = 1 << 20


@dataclass(frozen=True)
class StageTime:
    frames: int  # those in which the stage ran; the percentiles are over these
    p50_ms: float
    p99_ms: float
    mean_ms: float  # over all frames, so that the stages add up to the total


@dataclass(frozen=True)
class OperatorCost:
    """All nodes of one type, in one run of a graph as ONNX Runtime has optimised it."""

    graph: str
    operator: str
    nodes: int
    ms: float
    written_mb: float


def time_stages(camera: Adapter, frames: Iterable[np.ndarray]) -> dict[str, StageTime]:
    """Feed the adapter every frame. The first few allocate memory, and are left out."""
    spent, camera.timed = camera.engine.stopwatch.nanoseconds, True
    rows = []
    for frame in frames:
        spent.clear()
        start = time.perf_counter_ns()
        camera(frame)
        total = time.perf_counter_ns() - start
        spent.update(kernels=total - spent.total(), total=total)
        rows.append([spent[stage] / 1e6 for stage in STAGES])
    if len(rows) <= WARM_UP_FRAMES:
        raise EdgeTTAError(
            f"The source has {len(rows)} frames, and the first {WARM_UP_FRAMES} only warm up. "
            "Give a longer one, or none."
        )
    columns = np.transpose(rows[WARM_UP_FRAMES:])
    return {stage: _summarise(times) for stage, times in zip(STAGES, columns, strict=True)}


def frozen_frame_ms(camera: Adapter, stages: dict[str, StageTime]) -> float:
    """What these frames would take without adaptation: preprocessing and a frozen pass."""
    reference = frozen_reference(camera.engine, camera.source.affine)
    return round(stages["preprocess"].p50_ms + 1000 * reference.seconds, 3)


def time_operators(camera: Adapter, graphs: Iterable[str]) -> list[OperatorCost]:
    """From ONNX Runtime's own profiler, with the slowest of each graph first."""
    engine = camera.engine
    values: dict[str, np.ndarray] = {}
    costs = []
    for name in sorted({"forward", *graphs} & {*GRAPHS}, key=GRAPHS.index):
        graph = engine.graphs[name]
        with tempfile.TemporaryDirectory() as folder:
            session = plain_session(engine, name, str(Path(folder, name)))
            values |= {t.name: _example(camera, t) for t in graph.inputs if t.name not in values}
            names = [t.name for t in graph.outputs]
            for _ in range(OPERATOR_RUNS):
                outputs = session.run(names, {t.name: values[t.name] for t in graph.inputs})
            values.update(zip(names, outputs, strict=True))
            costs += _read_profile(name, Path(session.end_profiling()))
    return costs


def saved_mb(camera: Adapter) -> float:
    """The activations that a frame keeps from its forward pass until it has been learned from."""
    outputs = camera.engine.graphs["forward"].outputs
    return round(sum(t.nbytes for t in outputs if t.role == "saved") / MB, 1)


def peak_memory_mb() -> float | None:
    """The peak resident size, on Linux. getrusage would include the parent's from before exec."""
    return _status_mb("VmHWM")


def resident_mb() -> float | None:
    return _status_mb("VmRSS")


def _example(camera: Adapter, tensor: Tensor) -> np.ndarray:
    if tensor.role == "weight":
        values = camera.engine.weights[tensor.name].host
    elif tensor.role == "affine":
        values = camera.source.affine.read()
    else:
        values = np.random.default_rng(0).random(tensor.size)
    return np.asarray(values, tensor.dtype).reshape(tensor.shape)


def _status_mb(field: str) -> float | None:
    status = Path("/proc/self/status")
    match = re.search(rf"{field}:\s+(\d+)", status.read_text()) if status.exists() else None
    return round(int(match[1]) / 1024, 1) if match else None


def _read_profile(graph: str, path: Path) -> list[OperatorCost]:
    runs = defaultdict(list)
    for event in json.loads(path.read_text(encoding="utf-8", errors="replace"), strict=False):
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            runs[event["args"]["op_name"], event["name"]].append(event)
    nodes = defaultdict(list)
    for (operator, _), events in runs.items():
        ms = statistics.median(event["dur"] for event in events) / 1000
        nodes[operator].append((ms, int(events[0]["args"].get("output_size", 0)) / MB))
    costs = [
        OperatorCost(graph, operator, len(rows), *np.sum(rows, axis=0).round(3).tolist())
        for operator, rows in nodes.items()
    ]
    return sorted(costs, key=lambda cost: -cost.ms)


def _summarise(times: np.ndarray) -> StageTime:
    ran = times[times > 0]
    p50, p99 = np.percentile(ran, (50, 99)) if ran.size else (0, 0)
    return StageTime(ran.size, *(round(float(value), 3) for value in (p50, p99, times.mean())))
