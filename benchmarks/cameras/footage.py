"""The cameras: their footage, and a bundle with a head fitted on each."""

import csv
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from heads import cached_bundle, fitted

UNLABELLED = -1
STAY = 3  # frames for which one object is in view

# Each video, the second at which its later footage starts, and the step between frames.
VIDEOS = {"cars": ("car-detection", 14.5, 1), "people": ("one-by-one-person-detection", 70, 3)}
# Each backdrop, which half of the validation images pass over it, and their ImageNet classes.
OBJECTS = {
    "objects": (
        "car-detection.mp4",
        0,
        {
            "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
            "dog": range(151, 269),
            "reptile": range(25, 69),
            "bug": [*range(69, 80), *range(300, 327)],
            "food": [*range(924, 970), *range(987, 999)],
        },
    ),
    "animals": (
        "book.mkv",
        1,
        {
            "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
            "dog": range(151, 269),
            "primate": range(365, 385),
        },
    ),
}
CAMERAS = (*VIDEOS, *OBJECTS)


@dataclass(frozen=True)
class Footage:
    frames: np.ndarray  # at the camera's own size
    labels: np.ndarray


@functools.cache
def footage(camera: str, part: str, data: Path, cache: Path) -> Footage:
    """`part` is "earlier", which fits the head and leads in, or "later", which is scored."""
    frames, labels = (cache / f"{camera}-{part}-{kind}.npy" for kind in ("frames", "labels"))
    if not labels.exists():
        film = _video if camera in VIDEOS else _objects
        pictures, classes = zip(*film(camera, part, data), strict=True)
        np.save(frames, pictures)
        np.save(labels, classes)
    return Footage(np.load(frames, mmap_mode="r"), np.load(labels))


def classifier(model: str, camera: str, data: Path, cache: Path) -> Any:
    earlier = footage(camera, "earlier", data, cache)
    labelled = np.flatnonzero(earlier.labels != UNLABELLED)
    return fitted(model, (earlier.frames[at] for at in labelled), earlier.labels[labelled])


def bundle(model: str, camera: str, data: Path, cache: Path) -> Path:
    path = cache / f"{model}-{camera}.tta"
    return cached_bundle(path, lambda: classifier(model, camera, data, cache))


def decode(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    capture = cv2.VideoCapture(str(path))
    rate, number = capture.get(cv2.CAP_PROP_FPS), 0
    while (frame := capture.read()[1]) is not None:
        yield number / rate, frame
        number += 1


def _video(camera: str, part: str, data: Path) -> Iterator[tuple[np.ndarray, int]]:
    name, split, step = VIDEOS[camera]
    with (data / "videos" / f"{name}.csv").open(encoding="utf-8") as table:
        spans = [
            (float(row["start"]), float(row["end"]), int(row["label"] != "empty"))
            for row in csv.DictReader(table)
        ]
    for number, (time, frame) in enumerate(decode(data / "videos" / f"{name}.mp4")):
        if number % step == 0 and (time < split) == (part == "earlier"):
            yield frame, next((c for start, end, c in spans if start <= time <= end), UNLABELLED)


def _objects(camera: str, part: str, data: Path) -> Iterator[tuple[np.ndarray, int]]:
    """Photographs cross a real backdrop. Class 0 is the backdrop alone."""
    video, half, groups = OBJECTS[camera]
    backdrops = [frame for time, frame in decode(data / "videos" / video) if time < 3.6]
    backdrops = np.array_split(np.array(backdrops), 2)[part == "later"]
    lines = (data / "imagenet-classes.txt").read_text(encoding="utf-8").splitlines()
    index = {line.split()[0]: number for number, line in enumerate(lines)}
    if part == "earlier":
        files = [(file, file.name[:9]) for file in sorted((data / "calibration").glob("n*"))]
    else:
        files = [(f, f.parent.name) for f in sorted((data / "imagenet-val").glob("*/*"))[half::2]]
    random = np.random.default_rng(half)
    pools = [[file for file, name in files if index[name] in group] for group in groups.values()]
    pools = [random.permutation(np.array(pool)) for pool in pools]
    stay = 1 if part == "earlier" else STAY  # a head needs many different objects
    height, width = backdrops.shape[1:3]
    tall, wide = int(0.7 * height), int(0.6 * width)
    for turn in range(300 // (stay * (len(pools) + 1))):
        for label in random.permutation(len(pools) + 1):
            top, left = random.integers(height - tall), random.integers(width - wide - 8 * stay)
            if label:
                pool = pools[label - 1]
                photograph = cv2.resize(cv2.imread(str(pool[turn % len(pool)])), (wide, tall))
            for step in range(stay):
                frame = backdrops[random.integers(len(backdrops))].copy()
                if label:
                    frame[top : top + tall, left + 8 * step : left + 8 * step + wide] = photograph
                yield frame, int(label)
