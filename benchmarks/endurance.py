"""A fixed camera that starts in bad conditions, and one that runs for a month.

    python benchmarks/endurance.py bad-start DATA CACHE
    python benchmarks/endurance.py month DATA CACHE

Both use the camera over whose backdrop six classes pass. Scores are mean recall.
"""

import argparse
import itertools
import mmap
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edge_tta
from cameras.footage import bundle, classifier, footage
from edge_tta.shifts import apply_shift
from heads import MODELS, as_input, cached_bundle, shrink
from tables import add_folders, kept, table

CAMERA = "objects"
BAD_FRAMES, GOOD_FRAMES = 100, 200
DAYS, HALF_DAY = 30, 200  # frames of each day, and of each night


def recall(answers: list[int], labels: np.ndarray) -> float:
    right = np.array(answers) == labels
    return 100 * float(np.mean([right[labels == each].mean() for each in np.unique(labels)]))


def resident_megabytes() -> float:
    """Without mapped files, which are mostly the footage."""
    _, resident, mapped = map(int, Path("/proc/self/statm").read_text().split()[:3])
    return (resident - mapped) * mmap.PAGESIZE / 1e6


def deployed(model: str, form: str, data: Path, cache: Path) -> Path:
    """An ONNX file with its BatchNorm folded away, in float or in INT8."""
    import torch
    from onnxruntime import quantization

    folded, quantised = (cache / f"{model}-{CAMERA}-{each}.onnx" for each in ("folded", "int8"))
    frames = footage(CAMERA, "earlier", data, cache).frames

    class Frames(quantization.CalibrationDataReader):
        feeds = ({"x": as_input(frame)} for frame in frames[::10])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    if not quantised.exists():
        module, example = classifier(model, CAMERA, data, cache), as_input(frames[0])
        with warnings.catch_warnings(action="ignore"):
            arguments = (torch.from_numpy(example),)
            torch.onnx.export(module, arguments, folded, dynamo=False, input_names=["x"])
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            folded, quantised, Frames(), per_channel=True, activation_type=unsigned
        )
    return quantised if form == "int8" else folded


def bad_start(model: str, form: str, shift: str, data: Path, cache: Path) -> list[Any]:
    """The frozen score on the clean frames, the gain, and when they were first called clean."""
    path = cache / f"{model}-{CAMERA}-{form}.tta"
    cached_bundle(path, lambda: deployed(model, form, data, cache))
    camera, later = (
        edge_tta.load(path, "cpu", threads=1).adapter(),
        footage(CAMERA, "later", data, cache),
    )
    random, results, verdicts = np.random.default_rng(0), [], []
    for frame in later.frames[GOOD_FRAMES:][:BAD_FRAMES]:
        camera(apply_shift(shrink(frame), shift, 5, random))
    for frame in later.frames[:GOOD_FRAMES]:
        results.append(camera(shrink(frame), with_frozen=True))
        verdicts.append(camera.stats.health.shifted)
    labels = later.labels[:GOOD_FRAMES]
    frozen = recall([each.frozen.index for each in results], labels)
    gain = recall([each.index for each in results], labels) - frozen
    return [frozen, gain, int(max(np.flatnonzero(verdicts), default=-1)) + 1]


def month(model: str, data: Path, cache: Path) -> dict[str, list[float]]:
    """Days take turns between the earlier and the later footage. All nights show the same."""
    cv2.setNumThreads(1)
    camera = edge_tta.load(bundle(model, CAMERA, data, cache), "cpu", threads=1).adapter()
    parts = [footage(CAMERA, part, data, cache) for part in ("earlier", "later")]
    pictures = [[*map(shrink, part.frames)] for part in parts]
    figures: dict[str, list[float]] = {key: [] for key in ("day", "night", "state", "memory")}
    for day in range(DAYS):
        order = (7 * day + np.arange(HALF_DAY)) % len(pictures[day % 2])
        results = [camera(pictures[day % 2][at], with_frozen=True) for at in order]
        labels = parts[day % 2].labels[order]
        answers = np.transpose([(each.index, each.frozen.index) for each in results])
        figures["day"].append(recall(answers[0], labels) - recall(answers[1], labels))
        random, scored = np.random.default_rng(0), day in (1, DAYS - 1)
        night = (apply_shift(each, "low_light", 5, random) for each in pictures[1][:HALF_DAY])
        results, labels = camera.batch(night, with_frozen=scored), parts[1].labels[:HALF_DAY]
        figures["night"].append(recall([each.index for each in results], labels))
        if scored:
            figures["frozen"] = [recall([each.frozen.index for each in results], labels)]
        figures["state"].append(len(camera.encode_state()) / 1e6)
        figures["memory"].append(resident_megabytes())
    return figures


def month_alone(model: str, data: Path, cache: Path) -> dict[str, list[float]]:
    """In a new process, whose memory holds neither an export nor another model's month."""
    bundle(model, CAMERA, data, cache)
    for part in ("earlier", "later"):
        footage(CAMERA, part, data, cache)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(month, model, data, cache).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trial", choices=("bad-start", "month"))
    add_folders(parser)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    args.cache.mkdir(parents=True, exist_ok=True)
    results, folders = args.cache / "results" / args.name / "endurance", (args.data, args.cache)
    rows = []
    if args.trial == "bad-start":
        for case in itertools.product(MODELS, ("folded", "int8")):
            starts = [
                kept(results / f"{'-'.join(case)}-{shift}.json", bad_start, *case, shift, *folders)
                for shift in ("low_light", "gaussian_noise")
            ]
            cells = (f"{gain:+.1f}, clean from {frame}" for _, gain, frame in starts)
            rows.append([", ".join(case), f"{starts[0][0]:.1f}", *cells])
        print(table("Model, Frozen, After darkness, After noise", rows))
        return
    for model in MODELS:
        found = kept(results / f"{model}-month.json", month_alone, model, *folders)
        ends = (
            f"{found[key][1]:.1f}, {found[key][-1]:.1f}" for key in ("night", "state", "memory")
        )
        rows.append([model, f"{min(found['day']):+.1f}", f"{found['frozen'][0]:.1f}", *ends])
    print(table("Model, Worst day, Frozen at night, Nights 2 and 30, State MB, Memory MB", rows))


if __name__ == "__main__":
    main()
