"""The bundle's probe set: how much of it theta still knows, and replay from it.

Its pictures are clean, so they run on the source's statistics, whatever the stream's are.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import Buffer
from edge_tta.kernels.triton_losses import losses_of
from edge_tta.runtime.engine import Workspace

from . import forgetting
from .counters import Counters
from .forgetting import Retention, Standing
from .gradient_sum import GradientSum
from .options import Options
from .parameters import Parameters
from .part import BATCH, Closing, Part, Status
from .steps import PlainStep, Window

FRAMES_FOR_EACH_LOOK = 16
TREND_ROUNDS = 3
LEAST_WEIGHT = 0.05
EVEN_SHARE = 0.1  # of replay's draws ignore the trend


def probe_parts(
    parameters: Parameters, counters: Counters, window: Window | None, options: Options
) -> list[Part]:
    if not isinstance(window, PlainStep):  # theta never moves
        return []
    replayed = options.get("replay", 0)
    if "probe_pictures" not in parameters.source.bundle.arrays:
        if replayed:
            raise EdgeTTAError("replay needs a probe set. Export the model again with --probe DIR.")
        return []
    probe = Probe(parameters, counters)
    return [probe, Replay(probe, parameters, counters, window, replayed)] if replayed else [probe]


def clean_logits(
    parameters: Parameters, workspace: Workspace, picture: np.ndarray, scratch: Buffer
) -> Buffer:
    """From the stream's theta, on the source's statistics. `scratch` takes that affine."""
    parameters.source.kernels.fold(parameters.theta, parameters.source.norms, scratch)
    workspace.show(picture)
    return workspace.forward(scratch)


class Probe(Part):
    """Looks at one picture every few frames, so no frame waits for a whole round."""

    name = "probe"
    saved = ("checksum", "waited", "looks")
    survives_reset = True

    def __init__(self, parameters: Parameters, counters: Counters) -> None:
        self._parameters, self._counters = parameters, counters
        arrays = parameters.source.bundle.arrays
        self._pictures, self.labels = arrays["probe_pictures"], arrays["probe_labels"]
        self._of_source = arrays["probe_standings"]
        self.checksum = zlib.crc32(self._of_source.tobytes() + self.labels.tobytes())
        # The last whole rounds, then the one under way. Before the first, theta was the source's.
        self._standings = np.stack([self._of_source] * (TREND_ROUNDS + 1))
        self._affine = parameters.source.zeros()
        self.waited = self.looks = 0
        self.retention = self._summary()

    def plan(self, closing: Closing) -> None:
        due, self.waited = divmod(self.waited + closing.elapsed, FRAMES_FOR_EACH_LOOK)
        for _ in range(due):
            number = self.looks % len(self.labels)
            self._standings[-1, number] = self.look(closing.workspace, number)[1]
            self.looks += 1
            if number == len(self.labels) - 1:
                self._standings = np.roll(self._standings, -1, axis=0)
                self.retention = self._summary()

    def look(self, workspace: Workspace, number: int) -> tuple[Buffer, Standing]:
        self._counters.forward_passes += 1
        logits = clean_logits(self._parameters, workspace, self._pictures[number], self._affine)
        return logits, Standing.of(logits.read(), self.labels[number])

    def scores(self, standings: np.ndarray) -> dict[str, np.ndarray]:
        rank, log_probability, confidence = standings.T
        classes = self._parameters.source.manifest.classes
        return forgetting.retention(rank, log_probability, confidence, classes)

    def report(self, status: Status) -> None:
        status.retention = self.retention

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "standings": self._standings.copy()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        # A model keeps its identity when it is exported again with other pictures.
        if "standings" in arrays and np.array_equal(arrays.get("checksum", -1), self.checksum):
            super().restore(arrays)
            self._standings = arrays["standings"].reshape(self._standings.shape).copy()
            self.retention = self._summary()

    def _summary(self) -> Retention:
        first, last = self.scores(self._standings[0]), self.scores(self._standings[-2])
        slopes = {name: (last[name] - first[name]) / (TREND_ROUNDS - 1) for name in last}
        return Retention(
            rounds=self.looks // len(self.labels),
            scores=forgetting.overall(last),
            source=forgetting.overall(self.scores(self._of_source)),
            trend=forgetting.overall(slopes),
            by_class=forgetting.by_class(last, self.labels),
            trend_by_class=forgetting.by_class(slopes, self.labels),
        )


def draw_chances(labels: np.ndarray, trends: Mapping[int, Mapping[str, float]]) -> np.ndarray:
    """For each picture. Classes whose Log-TLR is falling are favoured, by how fast it falls."""
    classes, member, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    falls = np.array([max(-trends[label]["log_tlr"], 0.0) for label in classes])
    even = np.full(len(classes), 1 / len(classes))
    chances = (1 - EVEN_SHARE) * falls / falls.sum() + EVEN_SHARE * even if falls.any() else even
    return (chances / sizes)[member]


class Replay(Part):
    """Once a batch, adds the cross-entropy of some probe pictures, the worst kept weighing most."""

    name = "replay"
    saved = ("waited", "steps", "draws")

    def __init__(
        self, probe: Probe, parameters: Parameters, counters: Counters, window: Window, count: int
    ) -> None:
        self._probe, self._source, self._window = probe, parameters.source, window
        self._count, self._sum = count, GradientSum(parameters.source, counters)
        kernels = self._source.kernels
        self._losses, self._report = losses_of(kernels), kernels.memory.report(1)
        self._gradient = kernels.memory.zeros(self._source.manifest.classes)
        self.waited = self.steps = self.draws = 0

    def plan(self, closing: Closing) -> None:
        update = closing.update
        self.waited += closing.elapsed
        self.steps += update.step
        if self.waited < BATCH or not update.step:
            return
        if weights := self._replay(closing.workspace):
            # It counts once for each step since the last. A blend by half is a sum, halved.
            scale = self.steps / (weights * update.gradient_scale)
            kernels = self._source.kernels
            kernels.blend(self._window.gradient_sum, self._sum.total, 0.5, scale, False)
            update.gradient_scale *= 2
        self.waited = self.steps = 0

    def _replay(self, workspace: Workspace) -> float:
        """Sum the weighted gradients, and give the sum of their weights."""
        probe, weights = self._probe, 0.0
        chances = draw_chances(probe.labels, probe.retention.trend_by_class)
        numbers = np.random.default_rng(self.draws).choice(len(chances), self._count, p=chances)
        self.draws += 1
        self._sum.total.clear()
        for number in numbers:
            logits, standing = probe.look(workspace, number)
            weight = 1 - float(probe.scores(np.array(standing))["log_tlr"]) + LEAST_WEIGHT
            label = int(probe.labels[number])
            self._losses.cross_entropy(logits, label, weight, None, self._gradient, self._report)
            if self._sum.stage(workspace, self._gradient, self._source.norms):
                self._sum.commit()
                weights += weight
        return weights
