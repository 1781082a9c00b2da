"""What adapting wins for detectors, raw outputs and independent labels.

    python benchmarks/other_tasks.py photographs DATA CACHE [--models yolox] [--shifts jpeg:3]
    python benchmarks/other_tasks.py videos DATA CACHE
    python benchmarks/other_tasks.py pedestrians DATA CACHE

Photographs are DATA/coco/val, from a cold start, with DATA/coco/train as calibration and home. A
video plays clean, and then later frames under a shift; the frozen model's boxes on those frames
before the shift are the truth. Scores are AP50, or mean average precision for labels.
"""

import argparse
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edge_tta
from cameras.faults import PAIRED_SHIFTS, at_width, damaged, swayed
from cameras.footage import VIDEOS, decode, footage
from cameras.report import TUNING_SHIFTS
from cameras.video_codec import CODED_SHIFTS, SENSOR_SHIFTS, SUFFIX, VideoCodec
from edge_tta.evaluation.coco_scores import LEAST_SCORE, average_precision, match
from edge_tta.evaluation.data.truth import Truth
from edge_tta.export import export
from edge_tta.methods.parts.scorer import plain_score
from edge_tta.tasks import task_of
from edge_tta.tasks.detect import Detect
from heads import MODELS, cached_bundle, fitted
from tables import add_folders, kept, table

TITLES = {
    "yolox": "YOLOX-nano",
    "yolox-raw": "YOLOX-nano as `raw`",
    "detr": "DETR",
    **{name: f"Labels on {name}" for name in MODELS},
}
DETR_SIZE, DETR_FRAMES, DETR_CALIBRATION = (320, 416), 120, 64  # a pass takes half a second
SURE = 0.3  # the score from which one of the frozen model's boxes counts as true
FEWEST_EXAMPLES = 6  # of a class in coco/train, for a head to have it
LEAD_IN, SHIFTED, AFTER = 150, 600, 30  # a video's frames
EVERY = 3  # of those, one in so many is scored
STRANGERS = "unseen objects"  # a camera whose home holds none of its subjects
HELD_OUT = "held-out camera"  # a person signs, and never leaves the view
STEADY, SWAYING = PEDESTRIANS = "steady", "swaying"  # one camera, on which only people count
MODERATE = 3  # a severity at which the frozen model still has something to lose
CODED_ROWS = {
    "in H.264": CODED_SHIFTS,
    "with a sensor's faults": SENSOR_SHIFTS,
    "with paired faults": PAIRED_SHIFTS,
}
CAMERA_HEADS = (
    "Camera, Frozen, Adapted, Won back, In the first half, Worst, F1, Worst F1, Changed after"
)


class Bench:
    def __init__(self, data: Path, cache: Path) -> None:
        self.data, self.cache, self.coco = data, cache, data / "coco"
        self._listing = json.loads((self.coco / "val.json").read_bytes())
        self._ids = np.array([category["id"] for category in self._listing["categories"]])
        self.model = functools.lru_cache(2)(self._load)

    def photographs(self, name: str, shift: str) -> list[float]:
        """The frozen model's score and the gain, over all and over the half kept out of tuning."""
        images, truths = self.validation
        order = [*range(len(images))] * 2
        order = order[:DETR_FRAMES] if name == "detr" else order
        camera = self._adapter(name)
        answers = []
        for number, at in enumerate(order):
            result = camera(damaged(images[at], shift, number), with_frozen=True)
            answers.append([self._read(name, e, images[at]) for e in (result.frozen, result)])
        score = self._label_score if name in MODELS else ap50
        if name == "detr":  # which numbers its classes by COCO's ids
            truths = [Truth.of(each.boxes, self._ids[each.indices]) for each in truths]
        figures = []
        for part in (slice(None), slice(1, None, 2)):
            truth = [truths[at] for at in order[part]]
            frozen, adapted = (score(truth, each) for each in zip(*answers[part], strict=True))
            figures += [frozen, adapted - frozen]
        return figures

    def video(self, name: str, camera_name: str, shift: str) -> list[float]:
        """Scores when clean, frozen and adapted: over the shift, then over its first half. Last
        come the gain in F1, and the count of clean answers that were changed after it.
        """
        width = self.model(name).source.manifest.preprocessing.width
        earlier, later = self._footage(camera_name)
        camera, frozen = self._adapter(name), self._adapter(name, "frozen")
        for at in np.linspace(0, len(earlier) - 1, LEAD_IN).astype(int):
            camera(at_width(earlier[at], width))

        def read(result: edge_tta.Result, frame: np.ndarray) -> edge_tta.Result:
            result = self._read(name, result, frame)
            return _people_in(result, name) if camera_name in PEDESTRIANS else result

        frames, random = [at_width(frame, width) for frame in later], np.random.default_rng(0)
        if camera_name == SWAYING:
            frames = [swayed(frame, random) for frame in frames]
        clean = functools.cache(lambda at: read(frozen(frames[at]), frames[at]))
        rows, codec = [], VideoCodec() if shift.endswith(SUFFIX) else np.asarray
        for number in range(SHIFTED + AFTER):
            at, scored = number % len(frames), number % EVERY == 0
            frame = codec(damaged(frames[at], shift, number)) if number < SHIFTED else frames[at]
            result = camera(frame, with_frozen=scored)
            if scored:
                sure = clean(at).scores >= SURE
                truth = Truth.of(clean(at).boxes[sure], clean(at).indices[sure])
                rows.append((truth, clean(at), read(result.frozen, frame), read(result, frame)))
        figures: list[float] = []
        for count in (SHIFTED // EVERY, SHIFTED // EVERY // 2):
            truths, *answers = zip(*rows[:count], strict=True)
            figures += [ap50(truths, each) for each in answers]
        truths, _, *answers = zip(*rows[: SHIFTED // EVERY], strict=True)
        figures.append(f1(truths, answers[1]) - f1(truths, answers[0]))
        after = rows[SHIFTED // EVERY :]
        return [*figures, sum(row[2].scores.tolist() != row[3].scores.tolist() for row in after)]

    def _footage(self, camera: str) -> list[Sequence[np.ndarray]]:
        """Earlier and later frames. STRANGERS sees an empty road, and then photographs cross it."""
        if camera in (HELD_OUT, *PEDESTRIANS):
            file = self.data / "videos" / ("book.mkv" if camera == HELD_OUT else "vtest.avi")
            if not (frames := [frame for _, frame in decode(file)]):
                raise SystemExit(f"Cannot read {file}. docs/results.md says what DATA must hold.")
            return [frames[: len(frames) // 2], frames[len(frames) // 2 :]]
        video = "cars" if camera == STRANGERS else camera
        parts = [footage(video, part, self.data, self.cache) for part in ("earlier", "later")]
        if camera != STRANGERS:
            return [part.frames for part in parts]
        earlier, roads = (part.frames[part.labels == 0] for part in parts)
        random, later = np.random.default_rng(0), []
        for road, image in zip(itertools.cycle(roads), self.validation[0][1::2]):
            zoom = min(np.multiply(road.shape[:2], (0.8, 0.55)) / image.shape[:2])
            height, width = (patch := cv2.resize(image, None, fx=zoom, fy=zoom)).shape[:2]
            top, left = random.integers(np.subtract(road.shape[:2], (height, width)))
            later.append(road.copy())
            later[-1][top : top + height, left : left + width] = patch
        return [earlier, [*later, roads[0]]]  # not a multiple of EVERY, so each gets scored

    def _adapter(self, name: str, method: str = "auto") -> edge_tta.Adapter:
        return self.model(name).adapter(
            method, threshold=None if name == "yolox-raw" else LEAST_SCORE
        )

    def _load(self, name: str) -> edge_tta.Model:
        path, train = self.cache / f"{name}-coco.tta", self.coco / "train"
        if name in MODELS:
            cached_bundle(path, lambda: self._labeller(name), task="multilabel", calibrate=train)
        elif name == "detr" and not path.exists():
            some = self._training[:DETR_CALIBRATION]
            export("hf:facebook/detr-resnet-50", path, size=DETR_SIZE, calibrate=some)
        elif not path.exists():
            task = "raw" if name == "yolox-raw" else "detect"
            source = self.data / "onnx" / "yolox_nano.onnx"
            export(source, path, task=task, decoder="yolox", calibrate=train, home=train)
        return edge_tta.load(path, device="cpu", threads=1)

    def _read(self, name: str, result: edge_tta.Result, frame: np.ndarray) -> edge_tta.Result:
        """Raw outputs are decoded into boxes."""
        if name != "yolox-raw":
            return result
        (table,) = result.outputs.values()
        task = task_of(self.model("yolox").engine)
        return task.result(plain_score(table.ravel()), frame.shape[1::-1], LEAST_SCORE)

    @functools.cached_property
    def _training(self) -> list[np.ndarray]:
        return [cv2.imread(str(file)) for file in sorted((self.coco / "train").iterdir())]

    @functools.cached_property
    def validation(self) -> tuple[list[np.ndarray], list[Truth]]:
        """Its classes are numbered from 0 in the order of COCO's ids."""
        listing, ids, images, truths = self._listing, self._ids.tolist(), [], []
        for image in listing["images"]:
            found = [each for each in listing["annotations"] if each["image_id"] == image["id"]]
            boxes = np.reshape([each["bbox"] for each in found], (-1, 4))
            boxes[:, 2:] += boxes[:, :2]
            truths.append(Truth.of(boxes, [ids.index(each["category_id"]) for each in found]))
            images.append(cv2.imread(str(self.coco / "val" / image["file_name"])))
        return images, truths

    @functools.cached_property
    def _present(self) -> tuple[np.ndarray, np.ndarray]:
        """The commoner classes, and which are in each training image, as YOLOX labels them."""
        detector = self.model("yolox").adapter("frozen", threshold=SURE)
        present = np.array([each.probabilities > 0 for each in detector.batch(self._training)])
        classes = np.flatnonzero(present.sum(axis=0) >= FEWEST_EXAMPLES)
        return classes, present[:, classes]

    def _labeller(self, name: str) -> Any:
        import torch

        class Sigmoids(torch.nn.Sequential):
            def forward(self, image: torch.Tensor) -> torch.Tensor:
                output = self[0](image)
                return getattr(output, "logits", output).sigmoid()

        return Sigmoids(fitted(name, self._training, self._present[1])).eval()

    def _label_score(self, truths: Sequence[Truth], results: Sequence[edge_tta.Result]) -> float:
        present = np.array([np.isin(self._present[0], truth.indices) for truth in truths])
        order = np.argsort([-result.logits for result in results], axis=0)
        hits = np.take_along_axis(present, order, axis=0)[:, present.any(axis=0)]
        precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
        return 100 * float(((precision * hits).sum(axis=0) / hits.sum(axis=0)).mean())


def _people_in(result: edge_tta.Result, name: str) -> edge_tta.Result:
    """Parked cars are part of the backdrop, and would hide a loss of what moves."""
    rows = result.indices == (1 if name == "detr" else 0)  # DETR numbers classes by COCO's ids
    return replace(result, **{n: getattr(result, n)[rows] for n in ("boxes", "scores", "indices")})


def ap50(truths: Sequence[Truth], results: Sequence[edge_tta.Result]) -> float:
    return average_precision(truths, results).ap50


def f1(truths: Sequence[Truth], results: Sequence[edge_tta.Result]) -> float:
    """Over all boxes that pass the default threshold, whatever their class."""
    guesses = map(match, truths, results)
    hits = np.concatenate([e.hits[e.scores >= Detect.default_threshold] & 1 for e in guesses])
    return 200 * float(hits.sum()) / (len(hits) + sum(len(truth.indices) for truth in truths))


def photographs(measure: Callable[..., Any], models: list[str], shifts: list[str]) -> str:
    columns = [{shift: measure(name, shift) for shift in shifts} for name in models]
    rows = [
        [f"`{shift}`", *("{1:+.1f} ({0:.1f})".format(*each[shift]) for each in columns)]
        for shift in shifts
    ]
    severe = [shift for shift in shifts if shift in TUNING_SHIFTS]
    for title, at in ((f"Mean of the first {len(severe)}", 0), ("The same, held-out half", 2)):
        means = (np.mean([each[shift] for shift in severe], axis=0) for each in columns)
        rows += [[title, *(f"{m[at + 1]:+.1f} ({m[at]:.1f})" for m in means)]] if severe else []
    return table(", ".join(["Shift", *map(TITLES.get, models)]), rows)


def videos(measure: Callable[..., Any], models: list[str], shifts: list[str]) -> str:
    rows = []
    for name in models:
        found = {camera: [measure(name, camera, shift) for shift in shifts] for camera in VIDEOS}
        found["both"] = np.vstack([*found.values()])
        milder = [f"{shift.partition(':')[0]}:{MODERATE}" for shift in shifts]
        found[f"both at severity {MODERATE}"] = [
            measure(name, camera, shift) for camera in VIDEOS for shift in milder
        ]
        for camera in (STRANGERS, HELD_OUT):
            found[camera] = [measure(name, camera, shift) for shift in shifts]
        for title, coded in CODED_ROWS.items():
            found[f"all four {title}"] = [
                measure(name, camera, shift)
                for camera in (*VIDEOS, STRANGERS, HELD_OUT)
                for shift in coded
            ]
        rows += [_row(name, *each) for each in found.items()]
    return table(CAMERA_HEADS, rows)


def pedestrians(measure: Callable[..., Any], models: list[str], shifts: list[str]) -> str:
    rows = (
        _row(name, camera, [measure(name, camera, shift) for shift in shifts])
        for name, camera in itertools.product(models, PEDESTRIANS)
    )
    return table(CAMERA_HEADS, rows)


def _row(name: str, title: str, streams: Sequence[Sequence[float]]) -> list[str]:
    figures = np.array(streams)
    clean, frozen, adapted = figures[:, :6].mean(axis=0).reshape(2, 3).T
    shares = (f"{each:.0%}" for each in (adapted - frozen) / (clean - frozen))
    worst, changed = (figures[:, 2] - figures[:, 1]).min(), figures[:, -1].sum()
    scores = f"{frozen[0]:.1f}", f"{adapted[0]:.1f}", *shares, f"{worst:+.1f}"
    gains = f"{figures[:, -2].mean():+.1f}", f"{figures[:, -2].min():+.1f}"
    return [f"{TITLES[name]}, {title}", *scores, *gains, f"{changed:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("streams", choices=("photographs", "videos", "pedestrians"))
    add_folders(parser)
    parser.add_argument("--models", nargs="+", choices=TITLES, default=["yolox"])
    parser.add_argument("--shifts", nargs="+", default=list(TUNING_SHIFTS), help="NAME[:SEVERITY]")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    bench = Bench(args.data, args.cache)
    play, report = {
        "photographs": (bench.photographs, photographs),
        "videos": (bench.video, videos),
        "pedestrians": (bench.video, pedestrians),
    }[args.streams]

    def measure(*stream: str) -> list[float]:
        file = "-".join((args.streams, *stream)).replace(":", "_") + ".json"
        return kept(args.cache / "results" / args.name / "tasks" / file, play, *stream)

    print(report(measure, args.models, args.shifts))


if __name__ == "__main__":
    main()
