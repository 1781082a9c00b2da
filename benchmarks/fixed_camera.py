"""What adapting wins and loses on a fixed camera with a few classes.

    python benchmarks/fixed_camera.py DATA CACHE [--cameras cars] [--shifts jpeg fog] [--report]

A camera plays its earlier footage clean, then its later footage under a shift, then clean again.
DATA holds videos/, calibration/, imagenet-val/ and imagenet-classes.txt. CACHE keeps footage,
bundles, the frozen model's answers and finished streams, so a run that was stopped carries on.
Give each version of a method its own --name. Tune on nothing that the report calls held out.
"""

import argparse
import functools
import itertools
import json
import pkgutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edge_tta
from cameras.footage import CAMERAS, UNLABELLED, bundle, footage
from cameras.report import HELD_OUT_CAMERA, HELD_OUT_SHIFTS, TUNING_SHIFTS, report
from edge_tta.shifts import apply_shift
from heads import MODELS, shrink

LEAD_IN = 150  # clean frames, spread over the earlier footage
AFTER = 60  # clean frames once the shift has ended
FAULTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "clean": lambda frame, _: frame,
    "covered": lambda frame, random: random.integers(2, 7, frame.shape, np.uint8),
    "dusk": lambda frame, _: (0.15 * frame).astype(np.uint8),
    "soft": lambda frame, _: cv2.GaussianBlur(frame, (0, 0), 5),
}

Factory = Callable[[Any], Any]
"""From a loaded model to something that is called, saved and loaded as an adapter is."""


@dataclass(frozen=True)
class Stream:
    model: str
    camera: str
    shift: str  # NAME or NAME:SEVERITY
    mix: str  # "natural", or CLASS:PERCENT where one class fills the stream
    place: str  # "picture" shifts at the model's size, and "sensor" at the camera's
    frames: int
    every: int  # only one frame in so many is scored, which saves frozen passes
    spells: int

    @property
    def key(self) -> str:
        return "-".join(str(value) for value in asdict(self).values()).replace(":", "_")

    @property
    def faulty(self) -> np.ndarray:
        """For each frame after the lead-in, whether it is under the shift."""
        spell = np.repeat([True, False], [self.frames, AFTER])
        return np.tile(spell, self.spells)


def auto(model: Any) -> Any:
    return model.adapter("auto")


class Bench:
    def __init__(self, data: Path, cache: Path, name: str, factory: Factory) -> None:
        self.data, self.cache, self.factory = data, cache, factory
        self.results = cache / "results" / name
        for folder in (self.results, cache / "frozen"):
            folder.mkdir(parents=True, exist_ok=True)
        self._model = functools.lru_cache(1)(self._load)

    def run(self, stream: Stream) -> None:
        path = self.results / f"{stream.key}.json"
        if path.exists():
            return
        adapter = self._settled_adapter(stream)
        earlier_events = set(adapter.stats.health.events)
        answers, verdicts, events, seconds = [], [], set(), []
        for number, frame in enumerate(self.frames(stream)):
            start = time.process_time()
            result = adapter(frame)
            if number % stream.every == 0:
                answers.append(result.index)
            seconds.append(round(time.process_time() - start, 4))
            health = adapter.stats.health
            verdicts.append(bool(health.shifted))
            events |= set(health.events) - earlier_events
        labels = footage(stream.camera, "later", self.data, self.cache).labels
        record = {
            **asdict(stream),
            "labels": labels[self.order(stream)][:: stream.every].tolist(),
            "faulty": stream.faulty.tolist(),
            "answers": answers,
            **self._frozen_answers(stream),
            "verdicts": verdicts,
            "events": sorted((event.frame, event.kind) for event in events),
            "seconds": seconds,
        }
        _write(path, record)

    def order(self, stream: Stream) -> np.ndarray:
        """Which of the later frames play, looped where they are too few."""
        labels = footage(stream.camera, "later", self.data, self.cache).labels
        count = len(stream.faulty)
        if stream.mix == "natural":
            return np.arange(count) % len(labels)
        label, percent = map(int, stream.mix.split(":"))
        if label not in labels:
            raise SystemExit(f"{stream.camera} has classes 0 to {labels.max()}, and no {label}.")
        common = np.arange(count) % 50 < percent / 2  # the other classes come in short visits
        others = np.flatnonzero((labels != label) & (labels != UNLABELLED))
        order = np.empty(count, int)
        order[common] = np.resize(np.flatnonzero(labels == label), common.sum())
        order[~common] = np.resize(others, (~common).sum())
        return order

    def frames(self, stream: Stream) -> Iterator[np.ndarray]:
        later = footage(stream.camera, "later", self.data, self.cache).frames
        for number, (at, faulty) in enumerate(zip(self.order(stream), stream.faulty, strict=True)):
            yield _damaged(later[at], stream, number) if faulty else shrink(later[at])

    def _load(self, model: str, camera: str) -> Any:
        path = bundle(model, camera, self.data, self.cache)
        return edge_tta.load(path, device="cpu", threads=1)

    def _settled_adapter(self, stream: Stream) -> Any:
        """One that has seen the lead-in, which every stream of a camera shares."""
        adapter = self.factory(self._model(stream.model, stream.camera))
        state = self.results / f"{stream.model}-{stream.camera}.state"
        if not state.exists():
            earlier = footage(stream.camera, "earlier", self.data, self.cache).frames
            for number in np.linspace(0, len(earlier) - 1, LEAD_IN).astype(int):
                adapter(shrink(earlier[number]))
            adapter.save(state)
        adapter.load(state)
        return adapter

    def _frozen_answers(self, stream: Stream) -> dict[str, list[int]]:
        """For the scored frames, as they played and as they were before the shift."""
        path = self.cache / "frozen" / f"{stream.key}.json"
        if not path.exists():
            frozen = self._model(stream.model, stream.camera).adapter("frozen")
            later = footage(stream.camera, "later", self.data, self.cache).frames
            scored = list(enumerate(self.order(stream).tolist()))[:: stream.every]
            clean_path = path.with_name(f"{stream.model}-{stream.camera}.json")
            clean = _read(clean_path) if clean_path.exists() else [None] * len(later)
            for _, at in scored:
                if clean[at] is None:
                    clean[at] = frozen(shrink(later[at])).index
            _write(clean_path, clean)
            faulty = stream.faulty & (stream.shift != "clean")
            answers = [
                frozen(_damaged(later[at], stream, number)).index if faulty[number] else clean[at]
                for number, at in scored
            ]
            _write(path, {"frozen": answers, "clean": [clean[at] for _, at in scored]})
        return dict(_read(path))


def _damaged(frame: np.ndarray, stream: Stream, number: int) -> np.ndarray:
    name, _, severity = stream.shift.partition(":")
    random = np.random.default_rng([zlib.crc32(name.encode()), number])
    if stream.place == "picture":
        frame = shrink(frame)
    if name in FAULTS:
        return FAULTS[name](frame, random)
    return apply_shift(frame, name, float(severity or 5), random)


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _write(path: Path, value: Any) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value), encoding="utf-8")
    partial.replace(path)


def sample() -> Iterator[tuple[str, str, str, str, str]]:
    """Streams in a fixed order, of which any start is a fair sample of the whole."""
    tuning = [camera for camera in CAMERAS if camera != HELD_OUT_CAMERA]
    others = [
        ("objects", "defocus_blur", "5:100"),
        ("cars", "jpeg:3", "natural"),
        (HELD_OUT_CAMERA, "gaussian_noise", "natural"),
        ("cars", "gaussian_noise", "0:100"),
        ("objects", "infrared", "natural"),
        (HELD_OUT_CAMERA, "pixelate", "natural"),
        ("people", "low_light", "1:90"),
        ("objects", "gaussian_noise:2", "2:90"),
        ("cars", "shot_noise", "natural"),
        (HELD_OUT_CAMERA, "defocus_blur", "1:100"),
        ("people", "fog", "natural"),
        (HELD_OUT_CAMERA, "low_light", "natural"),
    ]
    for turn, more in enumerate((others[:6], others[6:], [])):
        for place, model in enumerate(MODELS):
            for number, shift in enumerate(TUNING_SHIFTS):
                yield model, tuning[(number + place + turn) % 3], shift, "natural", "picture"
        for model, (camera, shift, mix) in itertools.product(MODELS, more):
            yield model, camera, shift, mix, "picture"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--name", default="auto", help="of this version's results")
    parser.add_argument("--factory", help="MODULE:FUNCTION, from a loaded model to an adapter")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--cameras", nargs="+", choices=CAMERAS, default=CAMERAS)
    parser.add_argument(
        "--shifts",
        nargs="+",
        default=[*TUNING_SHIFTS, *HELD_OUT_SHIFTS],
        help=f"NAME[:SEVERITY], or one of {', '.join(FAULTS)}",
    )
    parser.add_argument(
        "--mixes",
        nargs="+",
        default=["natural"],
        help="natural, or CLASS:PERCENT such as 1:90; class 0 is the empty scene",
    )
    parser.add_argument("--places", nargs="+", choices=("picture", "sensor"), default=["picture"])
    parser.add_argument("--frames", type=int, default=300, help="under the shift")
    parser.add_argument("--every", type=int, default=1, help="score one frame in so many")
    parser.add_argument("--spells", type=int, default=1, help="times that the shift comes")
    parser.add_argument("--sample", type=int, help="run so many streams of a fixed list instead")
    parser.add_argument("--report", action="store_true", help="run nothing")
    args = parser.parse_args()

    factory = pkgutil.resolve_name(args.factory) if args.factory else auto
    bench = Bench(args.data, args.cache, args.name, factory)
    choices = args.models, args.cameras, args.shifts, args.mixes, args.places
    chosen: Iterable[tuple[str, ...]] = itertools.product(*choices)
    if args.sample:
        chosen = (
            each for each in itertools.islice(sample(), args.sample) if each[0] in args.models
        )
    for choice in () if args.report else chosen:
        bench.run(Stream(*choice, args.frames, args.every, args.spells))
    print(report([_read(path) for path in sorted(bench.results.glob("*.json"))]))


if __name__ == "__main__":
    main()
