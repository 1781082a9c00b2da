"""What adapting wins and loses on a fixed camera with a few classes.

    python benchmarks/fixed_camera.py DATA CACHE --suite gains
    python benchmarks/fixed_camera.py DATA CACHE --suite held-out-models
    python benchmarks/fixed_camera.py DATA CACHE --suite substream
    python benchmarks/fixed_camera.py DATA CACHE --suite sensor
    python benchmarks/fixed_camera.py DATA CACHE --suite health
    python benchmarks/fixed_camera.py DATA CACHE --cameras cars --shifts jpeg fog

A camera plays its earlier footage clean, then its later footage under a shift, then clean again.
DATA holds videos/, calibration/, imagenet-val/ and imagenet-classes.txt. CACHE keeps footage,
bundles, the frozen model's answers and finished streams, so a run that was stopped carries on.
Give each version of the method its own --name. Tune on nothing that the report calls held out.
"""

import argparse
import functools
import itertools
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edge_tta
from cameras import report
from cameras.faults import BLURS, FAULTS, OUTDOORS, PAIRED_SHIFTS, at_width, damaged
from cameras.footage import CAMERAS, OBJECTS, UNLABELLED, VIDEOS, bundle, footage
from cameras.report import HELD_OUT_CAMERA, HELD_OUT_SHIFTS, TUNING_SHIFTS
from cameras.video_codec import CODED_SHIFTS, SENSOR_SHIFTS, SUFFIX, VideoCodec
from heads import ALL_MODELS, HELD_OUT_MODELS, MODELS, shrink
from tables import add_folders, kept

LEAD_IN = 150  # clean frames, spread over the earlier footage
SETTLING = 240  # shifted frames of every class, which end a "mixed" lead-in
AFTER = 60  # clean frames once the shift has ended
SUBSTREAM_WIDTH = 416
PLACES = "picture", "substream", "sensor"  # where a shift acts: at the model's size, or a frame's


@dataclass(frozen=True)
class Stream:
    model: str
    camera: str
    shift: str  # NAME or NAME:SEVERITY
    mix: str  # "natural", or CLASS:PERCENT where one class fills the stream
    place: str  # one of PLACES
    frames: int
    every: int  # only one frame in so many is scored, which saves frozen passes
    spells: int
    # What leads in: "all" of the earlier footage, its "empty" frames, or all and then "mixed" ones.
    home: str = "all"

    @property
    def key(self) -> str:
        """Of the frames that are scored, whatever leads in."""
        return "-".join(str(value) for value in astuple(self)[:-1]).replace(":", "_")

    @property
    def faulty(self) -> np.ndarray:
        """For each frame after the lead-in, whether it is under the shift."""
        spell = np.repeat([True, False], [self.frames, AFTER])
        return np.tile(spell, self.spells)


class Bench:
    def __init__(self, data: Path, cache: Path, name: str) -> None:
        self.data, self.cache = data, cache
        self.results = cache / "results" / name
        self.results.mkdir(parents=True, exist_ok=True)
        self._model = functools.lru_cache(1)(self._load)

    def record(self, stream: Stream) -> dict[str, Any]:
        return kept(self.results / f"{stream.key}-{stream.home}.json", self._play, stream)

    def _play(self, stream: Stream) -> dict[str, Any]:
        adapter = self._settled_adapter(stream)
        earlier_events = set(adapter.stats.health.events)
        answers, verdicts, events, agreement = [], [], set(), None
        for number, frame in enumerate(self.frames(stream)):
            result = adapter(frame)
            if number % stream.every == 0:
                answers.append(result.index)
            health = adapter.stats.health
            agreement = health.agreement if number == stream.frames - 1 else agreement
            verdicts.append(bool(health.shifted))
            events |= set(health.events) - earlier_events
        labels = footage(stream.camera, "later", self.data, self.cache).labels
        return {
            **asdict(stream),
            "labels": labels[self.order(stream)][:: stream.every].tolist(),
            "faulty": stream.faulty.tolist(),
            "answers": answers,
            **kept(self.cache / "frozen" / f"{stream.key}.json", self._frozen_answers, stream),
            "verdicts": verdicts,
            "events": sorted((event.frame, event.kind) for event in events),
            "agreement": agreement,
        }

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
        codec = VideoCodec() if stream.shift.endswith(SUFFIX) else np.asarray
        for number, (at, faulty) in enumerate(zip(self.order(stream), stream.faulty, strict=True)):
            yield codec(_damaged(later[at], stream, number)) if faulty else shrink(later[at])

    def _load(self, model: str, camera: str) -> Any:
        path = bundle(model, camera, self.data, self.cache)
        return edge_tta.load(path, device="cpu", threads=1)

    def _settled_adapter(self, stream: Stream) -> Any:
        """One that has seen the lead-in, which is played once for all streams that share it."""
        adapter = self._model(stream.model, stream.camera).adapter()
        name = stream.home + f"-{stream.shift}-{stream.place}" * (stream.home == "mixed")
        state = self.results / f"{stream.model}-{stream.camera}-{name}.state".replace(":", "_")
        if not state.exists() and stream.home == "mixed":
            mixed = replace(stream, mix="natural", frames=SETTLING, home="all")
            settling = self._settled_adapter(mixed)
            settling.batch(itertools.islice(self.frames(mixed), SETTLING))
            settling.save(state)
        elif not state.exists():
            earlier = footage(stream.camera, "earlier", self.data, self.cache)
            shown = np.flatnonzero((earlier.labels == 0) | (stream.home == "all"))
            for number in shown[np.linspace(0, len(shown) - 1, LEAD_IN).astype(int)]:
                adapter(shrink(earlier.frames[number]))
            adapter.save(state)
        adapter.load(state)
        return adapter

    def _frozen_answers(self, stream: Stream) -> dict[str, list[int]]:
        """For the scored frames, as they played and as they were before the shift."""
        frozen = self._model(stream.model, stream.camera).adapter("frozen")
        later = footage(stream.camera, "later", self.data, self.cache).frames
        path = self.cache / "frozen" / f"{stream.model}-{stream.camera}-clean.json"
        clean = kept(path, lambda: [frozen(shrink(frame)).index for frame in later])
        scored = list(enumerate(self.order(stream).tolist()))[:: stream.every]
        faulty = stream.faulty & (stream.shift != "clean")
        frames = itertools.islice(self.frames(stream), 0, None, stream.every)
        answers = [
            frozen(frame).index if faulty[number] else clean[at]
            for (number, at), frame in zip(scored, frames, strict=True)
        ]
        return {"frozen": answers, "clean": [clean[at] for _, at in scored]}


def _damaged(frame: np.ndarray, stream: Stream, number: int) -> np.ndarray:
    if stream.place == "picture":
        frame = shrink(frame)
    elif stream.place == "substream":
        frame = at_width(frame, SUBSTREAM_WIDTH)
    return damaged(frame, stream.shift, number)


def gains_suite() -> Iterator[Stream]:
    tuning = [camera for camera in CAMERAS if camera != HELD_OUT_CAMERA]
    natural = [
        *itertools.product(CAMERAS, TUNING_SHIFTS),
        *zip(itertools.cycle(tuning), HELD_OUT_SHIFTS),
        *itertools.product(CAMERAS, [*OUTDOORS, *BLURS, *CODED_SHIFTS]),
        *(("cars", "jpeg:3"), ("people", "low_light:2"), ("objects", "defocus_blur:2")),
    ]
    one_class = [
        ("cars", "gaussian_noise", "0:100"),
        ("cars", "jpeg", "1:100"),
        ("cars", "defocus_blur", "0:90"),
        ("people", "low_light", "1:90"),
        ("people", "jpeg", "0:100"),
        ("objects", "defocus_blur", "5:100"),
        ("objects", "gaussian_noise:2", "2:90"),
        ("objects", "pixelate", "1:90"),
        (HELD_OUT_CAMERA, "defocus_blur", "1:100"),
        (HELD_OUT_CAMERA, "jpeg", "2:90"),
    ]
    places = OUTDOORS | BLURS | dict.fromkeys(CODED_SHIFTS, "sensor")
    for model in MODELS:
        for case in sorted([*((*each, "natural") for each in natural), *one_class]):
            place = places.get(case[1], "picture")
            yield Stream(model, *case, place, frames=300, every=2, spells=1)
        for camera, shift in zip(itertools.cycle([*VIDEOS, HELD_OUT_CAMERA]), TUNING_SHIFTS):
            yield Stream(model, camera, shift, "natural", "picture", 300, 2, 1, home="empty")
        yield from _one_class_later(model)


def held_out_models_suite() -> Iterator[Stream]:
    for model in HELD_OUT_MODELS:
        for camera, shift in itertools.product(CAMERAS, TUNING_SHIFTS):
            yield Stream(model, camera, shift, "natural", "picture", frames=300, every=2, spells=1)
        yield from _one_class_later(model)


def substream_suite() -> Iterator[Stream]:
    """The shifts that leave marks of a size, which the model's resizing then stretches."""
    for case in itertools.product(MODELS, CAMERAS, ("pixelate", "jpeg", "defocus_blur")):
        yield Stream(*case, "natural", "substream", frames=300, every=2, spells=1)


def sensor_suite() -> Iterator[Stream]:
    for case in itertools.product(MODELS, CAMERAS, (*SENSOR_SHIFTS, *PAIRED_SHIFTS)):
        yield Stream(*case, "natural", "substream", frames=300, every=2, spells=1)


def _one_class_later(model: str) -> Iterator[Stream]:
    for camera, shift in itertools.product(OBJECTS, ("defocus_blur", "gaussian_noise", "jpeg")):
        for label in range(1, 1 + len(OBJECTS[camera][2])):
            yield Stream(model, camera, shift, f"{label}:100", "picture", 150, 1, 1, "mixed")


def health_suite() -> Iterator[Stream]:
    """The model only chooses home's pictures, so the two take turns."""
    for place, camera in enumerate(VIDEOS):
        for turn, fault in enumerate(("soft", "dusk", "pixelate", "covered")):
            model = [*MODELS][(place + turn) % 2]
            yield Stream(model, camera, fault, "natural", "picture", 300, every=30, spells=2)


SUITES = {
    "gains": (gains_suite, report.gains),
    "held-out-models": (held_out_models_suite, report.each_model),
    "substream": (substream_suite, report.gains),
    "sensor": (sensor_suite, report.each_shift),
    "health": (health_suite, report.health),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_folders(parser)
    parser.add_argument(
        "--models", nargs="+", choices=ALL_MODELS, help="by default the suite's, or both ResNets"
    )
    parser.add_argument("--cameras", nargs="+", choices=CAMERAS, default=CAMERAS)
    parser.add_argument(
        "--shifts",
        nargs="+",
        default=[*TUNING_SHIFTS, *HELD_OUT_SHIFTS],
        help=f"NAME[:SEVERITY][+...][{SUFFIX}]; NAME may also be one of {', '.join(FAULTS)}",
    )
    parser.add_argument(
        "--mixes",
        nargs="+",
        default=["natural"],
        help="natural, or CLASS:PERCENT such as 1:90; class 0 is the empty scene",
    )
    parser.add_argument("--places", nargs="+", choices=PLACES, default=["picture"])
    parser.add_argument("--frames", type=int, default=300, help="under the shift")
    parser.add_argument("--every", type=int, default=1, help="score one frame in so many")
    parser.add_argument("--spells", type=int, default=1, help="times that the shift comes")
    parser.add_argument(
        "--home", choices=("all", "empty", "mixed"), default="all", help="what leads in"
    )
    parser.add_argument("--suite", choices=SUITES, help="run a fixed list of streams instead")
    args = parser.parse_args()

    cv2.setNumThreads(1)
    models = args.models or MODELS
    choices = itertools.product(models, args.cameras, args.shifts, args.mixes, args.places)
    streams = [
        Stream(*choice, args.frames, args.every, args.spells, args.home) for choice in choices
    ]
    summarise = report.each_stream
    if args.suite:
        suite, summarise = SUITES[args.suite]
        streams = [each for each in suite() if each.model in (args.models or ALL_MODELS)]
        if lacking := set(args.models or ()) - {each.model for each in streams}:
            parser.error(f"The suite {args.suite} has no {min(lacking)}. Leave it out of --models.")
    bench = Bench(args.data, args.cache, args.name)
    print(summarise([report.outcome(bench.record(stream)) for stream in streams]))


if __name__ == "__main__":
    main()
