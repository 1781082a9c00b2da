"""What a long-lived process costs, how soon it answers, and how export scales. For Linux.

    python benchmarks/footprint.py start BUNDLE     import to first answer
    python benchmarks/footprint.py cameras BUNDLE   memory for each further camera
    python benchmarks/footprint.py idle BUNDLE      processor time between frames
    python benchmarks/footprint.py flat             memory over 100,000 frames of a small model
    python benchmarks/footprint.py export           time and memory, ResNet-18 to ResNet-152

Each figure comes from a fresh process, so imports are inside the functions.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

CAMERAS = 8
RESNETS = "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"


def in_fresh_process(function: Callable, *arguments: object) -> object:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def frames(side: int) -> Iterator:
    import cv2
    import numpy as np

    random = np.random.default_rng(0)
    while True:
        yield cv2.resize(random.integers(0, 256, (8, 8, 3), np.uint8), (side, side))


def first_answer(bundle: Path) -> float:
    start = time.perf_counter()
    import edge_tta

    edge_tta.load(bundle).adapter().predict(next(frames(1080)))
    return time.perf_counter() - start


def learner(model: object) -> object:
    """`auto`, made to take a backward pass on frames that it would otherwise turn away."""
    return model.adapter(always=True, entropy_limit=20, eps=2)


def cameras(bundle: Path) -> dict:
    import edge_tta
    from edge_tta.profiling import peak_memory_mb

    model, stream, peaks, kept = edge_tta.load(bundle), frames(224), [], []
    for _ in range(CAMERAS):
        kept.append(learner(model))
        while not kept[-1].stats.backward_passes:
            kept[-1](next(stream))
        peaks.append(peak_memory_mb())
    return {"peak_mb": peaks, "mb_a_camera": (peaks[-1] - peaks[0]) / (CAMERAS - 1)}


def idle(bundle: Path) -> dict:
    import edge_tta

    camera, stream, between = edge_tta.load(bundle).adapter("tent", window=1), frames(224), []
    for _ in range(10):
        camera(next(stream))
        start = time.process_time()
        time.sleep(1)
        between.append(1000 * (time.process_time() - start))
    return {"median_cpu_ms_a_second": statistics.median(between), "most": max(between)}


def export_small(bundle: Path) -> None:
    from torch import nn

    from edge_tta.export import export

    layers = (nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
    head = nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 10)
    export(nn.Sequential(*layers, *head).eval(), bundle, size=16, preset="imagenet")


def flat(bundle: Path) -> dict:
    import edge_tta
    from edge_tta.profiling import resident_mb

    camera, stream, sizes = learner(edge_tta.load(bundle, threads=1)), frames(16), {}
    for count in range(1, 100_001):
        camera(next(stream))
        if count in (1_000, 10_000, 50_000, 100_000):
            sizes[count] = resident_mb()
    return {"resident_mb": sizes, "backward_passes": camera.stats.backward_passes}


def export_cost(name: str, bundle: Path) -> dict:
    import timm
    import torch

    from edge_tta.export import export
    from edge_tta.profiling import peak_memory_mb, resident_mb

    torch.set_num_threads(1)
    before, module = resident_mb(), timm.create_model(name).eval()
    start = time.process_time()
    export(module, bundle, preset="imagenet")
    return {
        "weights_mb": round(sum(p.nbytes for p in module.parameters()) / 2**20),
        "convolutions": sum(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()),
        "cpu_seconds": round(time.process_time() - start, 1),
        "peak_mb_over_imports": round(peak_memory_mb() - before),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", choices=["start", "cameras", "idle", "flat", "export"])
    parser.add_argument("bundle", nargs="?", type=Path)
    args = parser.parse_args()
    if (args.bundle is None) != (args.figure in ("flat", "export")):
        parser.error("start, cameras and idle take a bundle, and the others none")

    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "model.tta")
        if args.figure == "start":
            seconds = [in_fresh_process(first_answer, args.bundle) for _ in range(5)]
            result = {"median_seconds": statistics.median(seconds), "most": max(seconds)}
        elif args.figure == "flat":
            in_fresh_process(export_small, made)
            result = in_fresh_process(flat, made)
        elif args.figure == "export":
            result = {name: in_fresh_process(export_cost, name, made) for name in RESNETS}
        else:
            result = in_fresh_process({"cameras": cameras, "idle": idle}[args.figure], args.bundle)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
