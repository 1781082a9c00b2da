"""Whether the input has shifted, and when it changes, judged from the frozen model's own pass."""

from __future__ import annotations

import math

import numpy as np

from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import Drift, DriftRule
from edge_tta.runtime.engine import Workspace
from edge_tta.runtime.source import SourceParameters

from ..parts import FAST, FEW_CLASSES, MIDDLING, RELEASE, SPANS, Frame, Saved, moving_rate, rise
from .confidence import CONFIDENT
from .levels import contrast

DEPTH = 0.65  # of the sites; the later ones follow the classes in view more than the shift

# Squared distances, in channel deviations.
LIMIT = 0.033
ONE_SCENE_LIMIT = 0.17
VARIED_SCATTER = 0.06
UNFAMILIAR = 0.22
LARGEST = 0.3
LEAST_SCATTER = 0.01
USUAL_CONTRAST = 55.0  # of photographs, in grey levels
MOST_FADING = 3.0
REPEATS_FOR_ONE_CLASS = 0.1, 0.4  # the share of views that surely show the last sure class

FEWEST_FRAMES = 4
CHANGE = 0.2  # of the scatter
NONE = -1


class ShiftDetector(Saved):
    """Follows x, a frame's channel means less the source's, in the source's deviations.

    Clean frames scatter about 0, and a shift moves them all one way. A single clean scene lies to
    one side too, so the less the frames scatter, the further they must lie to count as shifted.
    So does a single class, which shows as sure answers that repeat.

    A view that stays never moves the averages. If they don't describe it, as when dusk falls on
    it, it is judged alone, and what was learned is set aside until a new view comes.
    """

    name = "detector"
    saved = (
        *("history", "frames", "scatter", "drift", "verdict", "lone_drift", "contrast"),
        *("sure_class", "repeats_class"),
    )
    survives_reset = True

    def __init__(self, source: SourceParameters, always: bool) -> None:
        self._source, self._usual, self.always = source, source.usual, always
        memory = self._source.kernels.memory
        self._origin, self._weights = map(memory.of, _origin_and_weights(self._source))
        self.history, self._next_history = (memory.zeros(4 * self._origin.size) for _ in range(2))
        self._report = memory.report(len(Drift._fields))
        self.frames = 0  # novel ones, since the last change
        self.scatter = self.drift = 0.0
        arrays = self._source.bundle.arrays
        self.contrast = self._usual_contrast = float(
            arrays.get("calibration_contrast", USUAL_CONTRAST)
        )
        self.verdict = NONE  # 1 for shifted, 0 for clean
        self.lone_drift = float(NONE)  # that of a view which is being judged alone
        self.sure_class, self.repeats_class = NONE, 0.0

    @property
    def judges_alone(self) -> bool:
        return self.lone_drift != NONE

    @property
    def shifted(self) -> bool | None:
        if self.lone_drift != NONE:
            return self.lone_drift >= 1
        return None if self.verdict == NONE else bool(self.verdict)

    @property
    def change_limit(self) -> float:
        """The squared distance beyond which two signatures are of different inputs."""
        return CHANGE * (self.scatter + LEAST_SCATTER)

    @property
    def sameness(self) -> float:
        """From 0 for many scenes and classes, to 1 for a single one."""
        # Fog shrinks the scatter between scenes. What one scene can give is left as it is.
        fading = min(max(self._usual_contrast / max(self.contrast, 1), 1) ** 2, MOST_FADING)
        scatter = self.scatter + (fading - 1) * max(self.scatter - LEAST_SCATTER, 0)
        one_scene = max(1 - scatter / VARIED_SCATTER, 0) ** 2
        return max(one_scene, rise(self.repeats_class, *REPEATS_FOR_ONE_CLASS))

    def signature(self) -> np.ndarray:
        """The slow average of x. On a GPU this waits, so it is not for every frame."""
        return self.history.read().reshape(4, -1)[-1]

    @property
    def idles(self) -> bool:
        return not (self.always or self.shifted)

    def watch(self, workspace: Workspace) -> None:
        if self._usual is not self._source.usual:
            self._usual = self._source.usual
            origin, weights = _origin_and_weights(self._source)
            self._origin.write(origin)
            self._weights.write(weights)
        rule = DriftRule(LARGEST, *(moving_rate(self.frames, 1, 1 / span) for span in SPANS))
        buffers = self._origin, self._weights, self.history, self._next_history, self._report
        self._source.kernels.drift(workspace.moments(), *buffers, rule)

    def measured_drift(self) -> Drift:
        return Drift.parse(self._report.read())

    def commit(self, frame: Frame, seen: Drift) -> bool:
        """Whether the input has changed."""
        alone = frame.plan.repeat and self.is_unfamiliar(seen)
        limit = ONE_SCENE_LIMIT * (RELEASE if self.lone_drift >= 1 else 1)
        self.lone_drift = seen.length / limit if alone else float(NONE)
        if frame.plan.repeat:
            return False
        rate = moving_rate(self.frames, 1, 1 / MIDDLING)
        inner = self._source.manifest.preprocessing.without_bars(frame.picture)
        self.contrast += rate * (contrast(inner) - self.contrast)
        # With few classes, a shift can itself make the model sure of one.
        if self._source.manifest.softmax_classes > FEW_CLASSES:
            self._follow_class(frame, rate)
        return self._take_in(seen)

    def state(self) -> dict[str, np.ndarray]:
        # For `bake` only: an adapter takes its options from its caller.
        return {**super().state(), "always": np.array(self.always, np.int64)}

    def is_unfamiliar(self, seen: Drift) -> bool:
        """Whether the averages fail to describe this frame."""
        if self.verdict == 1:
            return seen.surprise > seen.length  # it is nearer to clean ones than to the shift
        return self.verdict == NONE or seen.surprise > UNFAMILIAR

    def _follow_class(self, frame: Frame, rate: float) -> None:
        sure, top = frame.score.reference_confidence > CONFIDENT, int(frame.score.logits.argmax())
        self.repeats_class += rate * ((sure and top == self.sure_class) - self.repeats_class)
        if sure:
            self.sure_class = top

    def _take_in(self, seen: Drift) -> bool:
        self.history.swap(self._next_history)
        if self.frames:
            # From steps between frames, which a change of the input spoils only once.
            rate = moving_rate(self.frames - 1, 1, 1 / MIDDLING)
            self.scatter += rate * (seen.step / 2 - self.scatter)
        self.frames += 1
        if self.frames > FAST and seen.change > self.change_limit:
            self.frames, self.scatter = 0, 0.0
            return True
        if self.frames >= FEWEST_FRAMES:
            self._judge(seen.distance)
        return False

    def _judge(self, distance: float) -> None:
        chance = 2 * self.scatter / min(self.frames, 2 * MIDDLING)
        self.drift = distance / (LIMIT + chance + self.sameness * (ONE_SCENE_LIMIT - LIMIT))
        self.verdict = int(self.drift >= (RELEASE if self.verdict == 1 else 1))


def can_detect(source: SourceParameters) -> bool:
    """Whether anything says what clean images do to the watched layers."""
    return source.usual is not None and bool(_origin_and_weights(source)[1].any())


def _origin_and_weights(source: SourceParameters) -> tuple[np.ndarray, np.ndarray]:
    assert source.usual is not None
    return origin_and_weights(source.manifest, source.usual)


def origin_and_weights(manifest: Manifest, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each watched site has the same say, however many channels it has."""
    sites = manifest.sites[: math.ceil(DEPTH * len(manifest.sites))]
    means, variances = usual
    weights = []
    for variance in np.split(variances, np.cumsum([site.channels for site in sites]))[:-1]:
        floor = 0.01 * np.median(variance) + 1e-5  # a dead channel has no deviation to count in
        weights.append(np.nan_to_num(1 / (variance + floor) / variance.size))
    joined = np.concatenate(weights) / max(sum(each.any() for each in weights), 1)
    return np.nan_to_num(means[: joined.size]), np.sqrt(joined)
