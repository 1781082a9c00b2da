"""CCC (Press et al., 2023): one corruption fades into the next, at a steady difficulty."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from edge_tta.methods.parts.views import random_crop
from edge_tta.shifts import IMAGENET_C, digital, weather
from edge_tta.sources import read_image

from .images import Sample
from .render import Renderer
from .trial import Trial, laps, setting, stamp

SPEED = 2000  # frames for each step
STEPS = 20  # from severity 0 to 5
LONGEST_WALK = 2 * STEPS + 1
SMALLEST_CROP = 0.08
JPEG_QUALITY = 85
MEASURED_STEPS = (0, 4, 8, 14, 20)  # a table is interpolated between these
MEASURED_FRAMES = 40


class Level(NamedTuple):
    accuracy: float  # of the frozen model
    shifts: Sequence[str]


LEVELS = {
    "ccc-easy": Level(0.4, [name for name in IMAGENET_C if name != "brightness"]),
    "ccc-medium": Level(0.2, [name for name in IMAGENET_C if name not in ("brightness", "jpeg")]),
    "ccc-hard": Level(0.0, ["gaussian_noise", "shot_noise", "impulse_noise", "contrast"]),
}

# Each corruption's constants at severity 0.
_HARMLESS: dict[str, Any] = {
    "gaussian_noise": 0,
    "impulse_noise": 0,
    "defocus_blur": (0, 0),
    "glass_blur": (0, 1, 0),
    "motion_blur": (0, 0),
    "zoom_blur": (0, 12),
    "snow": (0.1, 3, 1, 10, 4, 1),
    "frost": (1, 0),
    "fog": (0, 2),
    "contrast": 1,
    "elastic": (0, 0.7, 0),
    "pixelate": 1,
    "jpeg": JPEG_QUALITY,
}

Pair = tuple[str, str]
Place = tuple[int, int]
"""The steps of severity of a pair's first and second corruption."""

Measure = Callable[[Sequence[Trial]], Sequence[np.ndarray]]
"""Gives the frozen model's answers to each trial."""


def is_level(stream: str) -> bool:
    return stream.partition(":")[0] in LEVELS


def trial(
    stream: str,
    samples: Sequence[Sample],
    renderer: Renderer,
    frames: int | None,
    seed: int,
    measure: Measure,
) -> Trial:
    name, speed = stream.partition(":")[0], setting(stream, SPEED)
    frames = frames or LONGEST_WALK * speed
    source = _Source(samples, renderer)
    steps = route(LEVELS[name], -(-frames // speed), seed, lambda ps: source.tables(ps, measure))
    return source.trial(f"{name}:{speed}", steps, speed, frames, seed)


def route(
    level: Level, count: int, seed: int, tables: Callable[[list[Pair]], list[np.ndarray]]
) -> list[tuple[Pair, Place]]:
    """Only the pairs that the stream meets are measured."""
    pairs = _pairs(level.shifts, np.random.default_rng([seed, 1]))
    walks: dict[Pair, list[Place]] = {}
    steps: list[tuple[Pair, Place]] = []
    while len(steps) < count:
        coming = list(itertools.islice(pairs, math.ceil((count - len(steps)) / LONGEST_WALK)))
        new = [pair for pair in dict.fromkeys(coming) if pair not in walks]
        if level.accuracy == 0:  # no table can make a walk harder than the one along its edge
            edge = [(STEPS, second) for second in range(STEPS)]
            walks |= dict.fromkeys(new, edge + [(first, STEPS) for first in range(STEPS, -1, -1)])
        elif new:
            walks |= {p: walk(t, level.accuracy) for p, t in zip(new, tables(new), strict=True)}
        steps += [(pair, place) for pair in coming for place in walks[pair]]
    return steps[:count]


def walk(table: np.ndarray, target: float) -> list[Place]:
    """From the first corruption alone to the second alone, with a mean accuracy near the target."""
    paths: dict[Place, list[Place]] = {}

    def miss(path: list[Place]) -> float:
        return abs(sum(table[place] for place in path) / len(path) - target)

    for first, second in itertools.product(range(len(table)), reversed(range(len(table)))):
        successors = [(first, second + 1), (first - 1, second)] if first else []
        onward = ([(first, second), *paths[place]] for place in successors if place in paths)
        paths[first, second] = min(onward, key=miss, default=[(first, second)])
    return min((paths[first, 0] for first in range(1, len(table))), key=miss)


def constants(shift: str, severity: float) -> Any:
    """Interpolated between the published ones. Those that count pixels or passes stay whole."""
    levels = IMAGENET_C[shift][1]
    if shift == "shot_noise":
        return 1 / np.interp(severity, range(6), [0, *(1 / photons for photons in levels)])

    def between(values: Sequence[float]) -> float:
        value = float(np.interp(severity, range(6), values))
        return round(value) if all(isinstance(each, int) for each in values) else value

    if isinstance(levels[0], tuple):
        return tuple(map(between, zip(_HARMLESS[shift], *levels, strict=True)))
    return between([_HARMLESS[shift], *levels])


def _pairs(shifts: Sequence[str], random: Generator) -> Iterator[Pair]:
    first = shifts[int(random.integers(len(shifts)))]
    while True:
        others = [shift for shift in shifts if shift != first]
        second = others[random.integers(len(others))]
        yield first, second
        first = second


class _Source:
    def __init__(self, samples: Sequence[Sample], renderer: Renderer) -> None:
        self._samples, self._renderer = samples, renderer
        self._recipe = repr(([(stamp(each.file), each.label) for each in samples], renderer.recipe))

    def trial(
        self, name: str, steps: Sequence[tuple[Pair, Place]], speed: int, frames: int, seed: int
    ) -> Trial:
        everything = np.arange(len(self._samples), dtype=np.int32)
        picks = laps(everything, frames, np.random.default_rng([seed, 2]))
        labels = np.array([sample.label for sample in self._samples], np.int32)[picks]

        def pictures(start: int) -> Iterator[np.ndarray]:
            for at in range(start, frames):
                random = np.random.default_rng([seed, 3, at])
                yield self._render(self._samples[picks[at]], *steps[at // speed], random)

        recipe = repr((steps, speed, frames, seed, self._recipe))
        return Trial(name, "changing", labels, picks, pictures, recipe)

    def tables(self, pairs: Sequence[Pair], measure: Measure) -> list[np.ndarray]:
        """The frozen model's accuracy at every place. Other images at each, so errors cancel."""
        places = list(itertools.product(MEASURED_STEPS, MEASURED_STEPS))
        frames, side = MEASURED_FRAMES * len(places), len(MEASURED_STEPS)
        trials = [
            self.trial("table", [(pair, place) for place in places], MEASURED_FRAMES, frames, 0)
            for pair in pairs
        ]
        spread = np.array(
            [np.interp(range(STEPS + 1), MEASURED_STEPS, row) for row in np.eye(side)]
        )
        return [
            spread.T @ (answers == each.labels).reshape(side, side, -1).mean(axis=2) @ spread
            for each, answers in zip(trials, measure(trials), strict=True)
        ]

    def _render(self, sample: Sample, pair: Pair, place: Place, random: Generator) -> np.ndarray:
        image = read_image(sample.file, self._renderer.value_range)
        image = self._renderer.in_region(image, sample.file)
        picture = random_crop(image, SMALLEST_CROP, self._renderer.size, random)
        for shift, step in zip(pair, place, strict=True):
            if step:
                corrupt = IMAGENET_C[shift][0]
                if shift == "frost":
                    corrupt = functools.partial(weather.frost, photographs=self._renderer.frost)
                damaged = corrupt(picture, constants(shift, 5 * step / STEPS), random)
                picture = np.clip(damaged, 0, 255).astype(np.uint8)
        return digital.jpeg(picture, JPEG_QUALITY, random)
