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

from .parts import BATCH, Closed, GradientSum, Saved, Setup, Term, forgetting
from .parts.forgetting import Retention, Standing

FRAMES_FOR_EACH_LOOK = 16
TREND_ROUNDS = 3
LEAST_WEIGHT = 0.05
EVEN_SHARE = 0.1  # of replay's draws ignore the trend


def probe_and_replay(setup: Setup) -> tuple[Probe | None, ProbeReplay | None]:
    count = setup.options.get("replay", 0)
    if "probe_pictures" not in setup.source.bundle.arrays:
        if count:
            raise EdgeTTAError("replay needs a probe set. Export the model again with --probe DIR.")
        return None, None
    probe = Probe(setup)
    return probe, ProbeReplay(setup, probe, count) if count else None


class Probe(Saved):
    """Looks at one picture every few frames, so no frame waits for a whole round."""

    name = "probe"
    saved = ("checksum", "waited", "looks", "standings")
    survives_reset = True

    def __init__(self, setup: Setup) -> None:
        self._parameters, self._passes = setup.parameters, setup.gradients
        arrays = setup.source.bundle.arrays
        self.pictures, self.labels = arrays["probe_pictures"], arrays["probe_labels"]
        self._of_source = arrays["probe_standings"]
        self.checksum = zlib.crc32(self._of_source.tobytes() + self.labels.tobytes())
        # The last whole rounds, then the one under way. Before the first, theta was the source's.
        self.standings = np.stack([self._of_source] * (TREND_ROUNDS + 1))
        self._affine = setup.source.zeros()
        self.waited = self.looks = 0
        self.retention = self._summary()

    def look_at_next(self, workspace: Workspace, elapsed: int) -> None:
        due, self.waited = divmod(self.waited + elapsed, FRAMES_FOR_EACH_LOOK)
        for _ in range(due):
            number = self.looks % len(self.labels)
            affine = self._parameters.on_source_statistics(self._affine)
            logits = self._passes.forward(workspace, self.pictures[number], affine)
            self.standings[-1, number] = Standing.of(logits.read(), self.labels[number])
            self.looks += 1
            if number == len(self.labels) - 1:
                self.standings = np.roll(self.standings, -1, axis=0)
                self.retention = self._summary()

    def scores(self, standings: np.ndarray) -> dict[str, np.ndarray]:
        rank, log_probability, confidence = standings.T
        classes = self._parameters.source.manifest.classes
        return forgetting.retention(rank, log_probability, confidence, classes)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        # A model keeps its identity when it is exported again with other pictures.
        if "standings" in arrays and np.array_equal(arrays.get("checksum", -1), self.checksum):
            super().restore(arrays)
            self.retention = self._summary()

    def _summary(self) -> Retention:
        first, last = self.scores(self.standings[0]), self.scores(self.standings[-2])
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


class ProbeReplay(Saved):
    """Once a batch, adds the cross-entropy of some probe pictures, the worst kept weighing most."""

    name = "replay"
    saved = ("waited", "steps", "draws")

    def __init__(self, setup: Setup, probe: Probe, count: int) -> None:
        self._setup, self._probe, self._count = setup, probe, count
        self._sum, self._affine = GradientSum(setup.source, setup.counters), setup.source.zeros()
        kernels = setup.source.kernels
        self._losses, self._report = losses_of(kernels), kernels.memory.report(1)
        self._gradient = kernels.memory.zeros(setup.classes)
        self.waited = self.steps = self.draws = 0

    def add(self, workspace: Workspace, closed: Closed, scale: float) -> float:
        """Add to the window's sum, whose mean needs `scale`. Gives the scale that it then needs."""
        self.waited += closed.elapsed
        self.steps += closed.accepted > 0
        if self.waited < BATCH or not closed.accepted:
            return scale
        if weights := self._replay(workspace):
            # It counts once for each step since the last. A blend by half is a sum, halved.
            sums = self._setup.gradients.gradient_sum, self._sum.gradient_sum
            self._setup.source.kernels.blend(*sums, 0.5, self.steps / (weights * scale), False)
            scale *= 2
        self.waited = self.steps = 0
        return scale

    def _replay(self, workspace: Workspace) -> float:
        """Sum the weighted gradients, and give the sum of their weights."""
        probe, setup = self._probe, self._setup
        chances = draw_chances(probe.labels, probe.retention.trend_by_class)
        numbers = np.random.default_rng(self.draws).choice(len(chances), self._count, p=chances)
        self.draws += 1

        def loss(place: int, logits: Buffer) -> Term:
            label = int(probe.labels[numbers[place]])
            standing = Standing.of(logits.read(), label)
            weight = 1 - float(probe.scores(np.array(standing))["log_tlr"]) + LEAST_WEIGHT
            self._losses.cross_entropy(logits, label, weight, None, self._gradient, self._report)
            return Term(self._sum.backward(workspace, self._gradient), value=weight)

        self._sum.clear()
        pictures = (probe.pictures[number] for number in numbers)
        affine = setup.parameters.on_source_statistics(self._affine)
        return self._sum.replay(workspace, pictures, affine, setup.source.norms, loss).total
