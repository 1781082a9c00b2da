"""What `auto` gains on varied streams, where the scene keeps changing.

    python benchmarks/varied.py DATA CACHE [--name NAME] [--scale 0.5]

Streams are made here from the second half of DATA/imagenet-val, and only the public interface is
used, so an earlier release can be measured on the same frames. Each cell is the gain, half of its
95% interval, and the frozen model's score.
"""

import argparse
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

import edge_tta
from edge_tta.shifts import apply_shift
from heads import SIDE, cached_bundle, fitted, shrink
from tables import add_folders, kept, table

SOURCES = {
    "timm": "timm:resnet18.a1_in1k",
    "microsoft": "hf:microsoft/resnet-18",
    "ViT": "hf:google/vit-base-patch16-224",
}
SHIFTS = "gaussian_noise", "contrast", "defocus_blur", "pixelate", "jpeg"
HELD_FRAMES, SHAKE = 20, 12  # for each object; pixels
COMMON_SHARE = 0.95
VIT_FRAMES = 200  # a pass takes ten times a ResNet's
# ImageNet's classes in six groups. A later group takes its classes from the earlier ones.
SIX = {
    "thing": "0-999",
    "other animal": "0-397",
    "bird": "7-24 80-100 127-146",
    "dog": "151-268",
    "other mammal": "101-106 147-150 269-299 330-388",
    "food or plant": "924-969 984-998",
}


@dataclass(frozen=True)
class Stream:
    kind: str  # "shuffled", "held", "six" or "dominant"; the last two have six classes
    shift: str  # "clean", NAME or NAME:SEVERITY
    frames: int

    @property
    def six_classes(self) -> bool:
        return self.kind in ("six", "dominant")

    @property
    def key(self) -> str:
        return f"{self.kind}-{self.shift.replace(':', '_')}-{self.frames}"


SHUFFLED = {shift: Stream("shuffled", shift, 400) for shift in ("clean", *SHIFTS)}
ROWS = {
    **{f"`{shift}`": [stream] for shift, stream in SHUFFLED.items()},
    "Mean of the five shifts": [SHUFFLED[shift] for shift in SHIFTS],
    "Held objects, `pixelate`": [Stream("held", "pixelate", 1000)],
    "Six classes, two shifts": [Stream("six", s, 400) for s in ("gaussian_noise", "pixelate")],
    "One class in 95%, `gaussian_noise:2`": [Stream("dominant", "gaussian_noise:2", 600)],
}


def classes_of(names: Sequence[str], data: Path, six: bool) -> np.ndarray:
    """`names` start with a WordNet id."""
    lines = (data / "imagenet-classes.txt").read_text(encoding="utf-8").splitlines()
    index = {line.split()[0]: number for number, line in enumerate(lines)}
    group = np.arange(len(lines))
    for number, ranges in enumerate(SIX.values() if six else ()):
        for first, last in re.findall(r"(\d+)-(\d+)", ranges):
            group[int(first) : int(last) + 1] = number
    return group[[index[name[:9]] for name in names]]


def bundle(model: str, six_classes: bool, data: Path, cache: Path) -> Path:
    if six_classes:
        files = sorted((data / "calibration").glob("n*"))[::2]
        labels = classes_of([file.name for file in files], data, six=True)
        frames = (cv2.imread(str(file)) for file in files)
        return cached_bundle(cache / f"{model}-six.tta", lambda: fitted(model, frames, labels))
    path = cache / f"{model}-imagenet.tta"
    if not path.exists():
        from edge_tta.export import export

        export(SOURCES[model], path, crop=1)
    return path


def plan(stream: Stream, data: Path) -> tuple[list[Path], np.ndarray]:
    """Each frame's photograph and class."""
    files = sorted((data / "imagenet-val").glob("*/*"))[1::2]
    labels = classes_of([file.parent.name for file in files], data, stream.six_classes)
    random = np.random.default_rng(zlib.crc32(stream.shift.encode()))
    order = random.permutation(len(files))
    if stream.kind == "dominant":
        common = random.random(stream.frames) < COMMON_SHARE
        picks = np.empty(stream.frames, int)
        picks[common] = np.resize(order[labels[order] == 0], common.sum())
        picks[~common] = np.resize(order[labels[order] != 0], (~common).sum())
    else:
        picks = np.resize(order.repeat(HELD_FRAMES if stream.kind == "held" else 1), stream.frames)
    return [files[at] for at in picks], labels[picks]


def frames(stream: Stream, files: Sequence[Path]) -> Iterator[np.ndarray]:
    """A photograph that has been seen before is cropped anew, as by a shaking camera."""
    name, _, severity = stream.shift.partition(":")
    random, seen = np.random.default_rng(0), set()
    for file in files:
        picture = cv2.imread(str(file))
        if file in seen:
            top, left = random.integers(SHAKE, size=2)
            picture = shrink(picture)[top : top + SIDE - SHAKE, left : left + SIDE - SHAKE]
        seen.add(file)
        picture = shrink(picture)
        if name != "clean":
            picture = apply_shift(picture, name, float(severity or 5), random)
        yield picture


def play(path: Path, stream: Stream, data: Path, method: str = "auto", **options: int) -> dict:
    camera = edge_tta.load(path, device="cpu", threads=1).adapter(method, **options)
    files, labels = plan(stream, data)
    # `auto` runs the frozen model anyway, so its answer comes free.
    results = [camera(frame, with_frozen=method == "auto") for frame in frames(stream, files)]
    return {
        "photographs": [f"{file.parent.name}/{file.name}" for file in files],
        "labels": labels.tolist(),
        "answers": [result.index for result in results],
        "frozen": [result.frozen and result.frozen.index for result in results],
        "passes": [camera.stats.forward_passes, camera.stats.backward_passes],
    }


def gain(records: Sequence[dict], by_class: bool = False) -> tuple[float, float, float]:
    """The frozen model's score, the gain, and half of its 95% interval, in points.

    Scores are top-1 or mean recall. The frames of one photograph count as one sample.
    """
    photographs, labels, answers, frozen = (
        np.concatenate([record[key] for record in records])
        for key in ("photographs", "labels", "answers", "frozen")
    )
    weights = 1 / np.bincount(labels)[labels] if by_class else np.ones(len(labels))
    weights *= 100 / weights.sum()
    change = (answers == labels).astype(int) - (frozen == labels)
    residuals = weights * (change - np.average(change, weights=weights))
    sums = np.bincount(np.unique(photographs, return_inverse=True)[1], residuals)
    return weights @ (frozen == labels), weights @ change, 1.96 * float(np.linalg.norm(sums))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_folders(parser)
    parser.add_argument("--models", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--scale", type=float, default=1, help="of every stream's length")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)

    def record(model: str, stream: Stream) -> dict:
        stream = replace(stream, frames=round(args.scale * stream.frames))
        path = bundle(model, stream.six_classes, args.data, args.cache)
        file = args.cache / "results" / args.name / "varied" / f"{model}-{stream.key}.json"
        return kept(file, play, path, stream, args.data)

    rows = {title: [title] for title in ROWS}
    for model, (title, streams) in itertools.product(args.models, ROWS.items()):
        if model == "ViT":
            noise = SHUFFLED["gaussian_noise"]
            streams = [replace(noise, frames=VIT_FRAMES)] if streams == [noise] else []
        cell = ""
        if records := [record(model, stream) for stream in streams]:
            frozen, points, margin = gain(records, by_class=streams[0].kind == "six")
            cell = f"{points:+.1f} ±{margin:.1f} ({frozen:.1f})"
        rows[title].append(cell)
    print(table(", ".join(["Stream", *args.models]), rows.values()))


if __name__ == "__main__":
    main()
