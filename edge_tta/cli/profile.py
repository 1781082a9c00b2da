"""edge-tta profile"""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

import edge_tta
from edge_tta import profiling
from edge_tta.methods.parts.counters import totals
from edge_tta.sources import Region, ValueRange, open_source, source_name
from edge_tta.synthetic import synthetic_frames

from . import options, terminal

SMALLEST_SHOWN = 0.005  # of a frozen frame; JSON has every operator


def profile(
    bundle: options.BundlePath,
    source: Annotated[
        str | None, typer.Argument(help=f"{options.SOURCE_HELP} Default: synthetic 640x480 frames.")
    ] = None,
    method: options.MethodWithOptions = "auto",
    frames: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to time.")] = 100,
    roi: options.Roi = None,
    value_range: options.Range = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    kernels: options.Kernels = "auto",
    cuda_graphs: options.CudaGraphs = True,
    threads: options.Threads = None,
    window: options.Window = None,
    lr: options.LearningRate = None,
    reset: options.Reset = None,
    budget: options.Budget = None,
) -> None:
    """Show where time and memory go, by stage and by operator, beside frozen inference.

    Example: edge-tta profile resnet18.tta street.mp4 --method tent --json
    """
    given_range, region = ValueRange.parse(value_range), Region.parse(roi)
    method, settings = options.method_and_options(
        method, window=window, lr=lr, reset=reset, budget=budget
    )
    resident = {"libraries": profiling.resident_mb()}
    model = edge_tta.load(bundle, device, kernels, threads, cuda_graphs=cuda_graphs)
    resident["forward graph"] = profiling.resident_mb()
    stream = open_source(source, given_range) if source else None
    images = (f.image for f in stream.frames) if stream else synthetic_frames(480, 640)
    if region:
        name = source_name(source) if source else "the synthetic source"
        images = (region.crop(image, name) for image in images)
    camera = model.adapter(method, **settings)
    resident["other graphs and state"] = profiling.resident_mb()
    total = profiling.WARM_UP_FRAMES + frames
    with terminal.progress("Frames") as report:

        def reported() -> Iterator[np.ndarray]:
            for done, image in enumerate(itertools.islice(images, total)):
                report(done, total)
                yield image

        stages = profiling.time_stages(camera, reported())
    # Before the sessions that only measure are opened.
    peak = resident["frames, activations and scratch"] = profiling.peak_memory_mb()
    memory = _growth(resident)
    frozen_ms = profiling.frozen_frame_ms(camera, stages)
    operators = profiling.time_operators(camera, (n for n, s in stages.items() if s.frames))

    facts = {
        "task": model.task,
        "method": method,
        "device": model.device,
        "kernels": model.kernels,
        "source": "synthetic" if source is None else "given",
        "peak_memory_mb": peak,
        "saved_activations_mb": profiling.saved_mb(camera),
        "frozen_ms": frozen_ms,
    }
    stats = totals(camera.stats)
    if as_json:
        times = {name: _with_ratio(s, s.mean_ms / frozen_ms) for name, s in stages.items()}
        costs = [_with_ratio(cost, cost.ms / frozen_ms) for cost in operators]
        details = {"stats": stats, "stages": times, "memory_mb": memory, "operators": costs}
        print(json.dumps({**facts, **details}, indent=2))
        return
    terminal.print_table(
        (
            (name, s.frames, *_cells(s.p50_ms, s.p99_ms, s.mean_ms, s.mean_ms / frozen_ms))
            for name, s in stages.items()
        ),
        header=("stage", "frames", "p50 ms", "p99 ms", "mean ms", "x frozen"),
    )
    print()
    terminal.print_table(
        (
            (c.graph, c.operator, c.nodes, *_cells(c.ms, c.ms / frozen_ms, c.written_mb))
            for c in operators
            if c.ms >= SMALLEST_SHOWN * frozen_ms
        ),
        header=("graph", "operator", "nodes", "ms a pass", "x frozen", "MB written"),
    )
    print()
    if memory:
        terminal.print_table(memory.items(), header=("memory", "MB"))
        print()
    terminal.print_table((name.replace("_", " "), v) for name, v in {**facts, **stats}.items())


def _growth(resident: dict[str, float | None]) -> dict[str, float]:
    """What each step added. Empty where the system doesn't say."""
    known = {name: size for name, size in resident.items() if size is not None}
    return dict(zip(known, np.diff([0, *known.values()]).round(1).tolist(), strict=True))


def _with_ratio(
    record: profiling.StageTime | profiling.OperatorCost, ratio: float
) -> dict[str, object]:
    return {**dataclasses.asdict(record), "x_frozen": round(ratio, 3)}


def _cells(*numbers: float) -> list[str]:
    return [f"{number:.2f}" for number in numbers]
