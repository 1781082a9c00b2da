"""Streams: the order in which a camera meets labelled images, and the damage over time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from edge_tta.errors import EdgeTTAError
from edge_tta.shifts import IMAGENET_C

from .ccc import LEVELS, is_level
from .imagenet_c import ImageNetC
from .images import Sample
from .render import Damage, FrameSpec, Renderer
from .trial import UNLABELLED, Trial, laps, setting, stamp
from .truth import Truth

HELD_FRAMES = 20
FEW_CLASSES = 5
DOMINANT_SHARE = 0.95
DAYS = 4
PRELUDE_FRAMES = 5000
IMBALANCE = 500_000  # SAR's headline setting
PHASE_FRAMES = 100

Order = Callable[[np.ndarray, int, Generator], Sequence[int] | np.ndarray]
"""Given each image's class, picks that many images."""

Schedule = Callable[[Sequence[Damage], float, Generator], Damage]
"""The damage at a time from 0 to 1."""


def _shuffled(labels: np.ndarray, count: int, random: Generator) -> np.ndarray:
    return laps(np.arange(len(labels)), count, random)


def _by_class(labels: np.ndarray, count: int, random: Generator) -> list[int]:
    return sorted(_shuffled(labels, count, random), key=labels.__getitem__)


def _largest_classes(labels: np.ndarray, count: int, random: Generator) -> list[int]:
    return [label for label, _ in Counter(random.permutation(labels).tolist()).most_common(count)]


def _few_classes(labels: np.ndarray, count: int, random: Generator) -> np.ndarray:
    classes = min(FEW_CLASSES, (len(set(labels)) + 1) // 2)
    chosen = np.isin(labels, _largest_classes(labels, classes, random))
    return laps(np.flatnonzero(chosen), count, random)


def _dominant(labels: np.ndarray, count: int, random: Generator) -> np.ndarray:
    usual = labels == _largest_classes(labels, 1, random)[0]
    picks = laps(np.flatnonzero(usual), count, random)
    if not usual.all():
        rare = random.permutation(count)[round(DOMINANT_SHARE * count) :]
        picks[np.sort(rare)] = laps(np.flatnonzero(~usual), len(rare), random)
    return picks


def _label_shift(
    labels: np.ndarray, count: int, random: Generator, imbalance: float = IMBALANCE
) -> np.ndarray:
    """Each class has a phase in which it is `imbalance` times as likely as any other."""
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    classes = len(sizes)
    favoured = random.permutation(classes)[np.arange(count) * classes // count]
    other = (favoured + random.integers(1, max(classes, 2), count)) % classes
    drawn = np.where(random.random(count) < imbalance / (imbalance + classes - 1), favoured, other)
    return order[starts[drawn] + random.integers(sizes[drawn])]


def _steady(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return damages[0]


def _mixed(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return damages[int(random.integers(len(damages)))]


def _in_turn(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return damages[int(time * len(damages))]


def _then_clean(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return damages[0] if time < 0.5 else Damage()


def _clean_after_each(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    turn, clean = divmod(int(2 * len(damages) * time + 1e-9), 2)
    return Damage() if clean else damages[turn]


def _faded(damage: Damage, share: float) -> Damage:
    return Damage(damage.shift, damage.severity * min(max(share, 0), 1))


def _dusk(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return _faded(damages[0], 2 * time - 0.2)


def _day_and_night(damages: Sequence[Damage], time: float, random: Generator) -> Damage:
    return _faded(damages[0], 0.5 - 2 * float(np.cos(2 * np.pi * DAYS * time)))


@dataclass(frozen=True)
class StreamKind:
    order: Order = _shuffled
    schedule: Schedule = _steady
    hold: int | None = 1  # frames for each image; None keeps one in view throughout
    camera: str = "hand"  # or "fixed", with a small subject
    prelude: str | None = None  # unscored frames that come first: "black", or one "still"
    all_shifts: bool = False  # one stream has every shift, rather than a stream for each
    default_shifts: Sequence[str] = ("clean",)
    class_frames: int = 0  # the default length, for each class
    examines: str | None = None  # only clean frames are scored, while "learning" or "paused"

    @property
    def suits_any_task(self) -> bool:
        """Other orders go by each image's one class, and a pause is scored on logits."""
        return self.order is _shuffled and self.examines != "paused"

    def default_frames(self, samples: Sequence[Sample], shifts: int) -> int:
        if self.class_frames:
            return self.class_frames * len({sample.label for sample in samples})
        return len(samples) * (2 * shifts if self.examines else self.hold or 1)


_FORGETTING = StreamKind(
    schedule=_clean_after_each,
    all_shifts=True,
    default_shifts=list(IMAGENET_C),
    examines="learning",
)

STREAMS = {
    "shuffled": StreamKind(),
    "sorted": StreamKind(_by_class),
    "few": StreamKind(_few_classes),
    "dominant": StreamKind(_dominant),
    "held": StreamKind(hold=HELD_FRAMES),
    "fixed": StreamKind(hold=HELD_FRAMES, camera="fixed"),
    "dusk": StreamKind(schedule=_dusk, hold=None, default_shifts=["low_light"]),
    "mixed": StreamKind(schedule=_mixed, all_shifts=True, default_shifts=list(IMAGENET_C)),
    "continual": StreamKind(schedule=_in_turn, all_shifts=True, default_shifts=list(IMAGENET_C)),
    "day-night": StreamKind(schedule=_day_and_night, default_shifts=["low_light"]),
    "back-to-clean": StreamKind(schedule=_then_clean, default_shifts=["gaussian_noise"]),
    "after-black": StreamKind(prelude="black"),
    "after-still": StreamKind(prelude="still"),
    "label-shift": StreamKind(_label_shift, class_frames=PHASE_FRAMES),
    "forgetting": _FORGETTING,
    "forgetting-paused": dataclasses.replace(_FORGETTING, examines="paused"),
}


def stream_kind(name: str) -> StreamKind:
    if name.startswith("label-shift:"):
        order = functools.partial(_label_shift, imbalance=setting(name, IMBALANCE))
        return dataclasses.replace(STREAMS["label-shift"], order=order)
    if name not in STREAMS:
        known = ", ".join([*STREAMS, *LEVELS])
        raise EdgeTTAError(f"Unknown stream {name!r}. Choose from {known}.")
    return STREAMS[name]


def check_stream(name: str, task: str) -> None:
    kind = None if is_level(name) else stream_kind(name)
    if task != "classify" and not (kind and kind.suits_any_task):
        others = ", ".join(other for other, each in STREAMS.items() if each.suits_any_task)
        raise EdgeTTAError(
            f"The stream {name} needs one class for each image, and this model's task is {task}. "
            f"Choose from {others}."
        )


def plan_frames(
    kind: StreamKind, samples: Sequence[Sample], damages: Sequence[Damage], frames: int, seed: int
) -> Iterator[FrameSpec]:
    random = np.random.default_rng(seed)
    hold = kind.hold or frames
    picks = kind.order(np.array([s.label for s in samples]), -(-frames // hold), random)
    backdrop = samples[int(random.integers(len(samples)))].file if kind.camera == "fixed" else None
    takes: Counter[int] = Counter()
    for position in range(frames):
        number, moment = int(picks[position // hold]), position % hold
        takes[number] += moment == 0
        yield FrameSpec(
            samples[number].file,
            number,
            take=takes[number] - 1,
            moment=moment + 1 if hold > 1 else 0,
            shaky=hold > 1 and kind.hold is not None and backdrop is None,
            backdrop=backdrop,
            damage=kind.schedule(damages, position / frames, random),
        )


def image_trials(
    name: str,
    samples: Sequence[Sample],
    damages: Sequence[Damage],
    renderer: Renderer | ImageNetC,
    frames: int | None,
    seed: int,
) -> Iterator[Trial]:
    """Without a count of frames, a stream is long enough to show every image once."""
    kind = stream_kind(name)
    damages = damages or [Damage.parse(shift) for shift in kind.default_shifts]
    files = [(stamp(each.file), each.label, each.truth and each.truth.digest()) for each in samples]
    truths = {sample.file: sample.truth for sample in samples if sample.truth}
    if isinstance(renderer, Renderer):
        renderer.follow(truths)
    for chosen in [damages] if kind.all_shifts else [[damage] for damage in dict.fromkeys(damages)]:
        length = frames or kind.default_frames(samples, len(chosen))
        specs = list(plan_frames(kind, samples, chosen, length, seed))
        if isinstance(renderer, ImageNetC):
            renderer.check(specs)
        labels = [
            UNLABELLED if kind.examines and spec.damage.severity else samples[spec.number].label
            for spec in specs
        ]
        if max(labels) == UNLABELLED:
            raise EdgeTTAError(f"In {length} frames, {name} has no clean one. Raise --frames.")
        if kind.prelude:
            still = specs[-1] if kind.prelude == "still" else FrameSpec(None, 0)
            specs, labels = [still] * PRELUDE_FRAMES + specs, [UNLABELLED] * PRELUDE_FRAMES + labels

        def pictures(start: int, specs: list[FrameSpec] = specs) -> Iterator[np.ndarray]:
            return map(renderer.render, itertools.islice(specs, start, None))

        def truth(position: int, specs: list[FrameSpec] = specs) -> Truth:
            assert isinstance(renderer, Renderer)
            return renderer.truth(specs[position])

        shift = "+".join(map(str, chosen))
        groups = np.array([spec.number for spec in specs])
        recipe = repr((name, chosen, length, seed, files, renderer.recipe))
        paused = np.array(labels) != UNLABELLED if kind.examines == "paused" else None
        yield Trial(
            name,
            shift,
            np.array(labels),
            groups,
            pictures,
            recipe,
            paused,
            truth if truths else None,
        )
