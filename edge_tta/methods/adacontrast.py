"""AdaContrast for norm layers and single frames: labels from neighbours, and a contrastive loss."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Manifest
from edge_tta.kernels import Buffer, Memory
from edge_tta.kernels.losses import RunningMean, Table
from edge_tta.kernels.triton_losses import losses_of
from edge_tta.runtime.engine import Workspace

from .counters import Counters
from .decay import window_rate
from .parameters import Parameters
from .part import Closing, Frame
from .scorer import Scorer
from .steps import Optimiser, PlainStep, Window
from .views import strong_view, weak_view

WARM_UP_FRAMES = 1024  # until then, a frame's label is its own top class
ENCODER_MOMENTUM = 0.999  # for each batch
MEAN_RATE = 0.01
MAX_MEGABYTES = 200  # of both rings, so that a state can hold them


class Ring:
    """A table whose newest row takes the place of its oldest."""

    def __init__(self, memory: Memory, rows: int, width: int, values: int) -> None:
        self._rows, self._widths = rows, {"keys": width, "values": values}
        self.table = Table(
            memory.zeros(rows * width), memory.zeros(rows * values), memory.zeros(rows), 0
        )
        self._next = 0

    def claim(self) -> int:
        """The row to write next."""
        row, self._next = self._next, (self._next + 1) % self._rows
        self.table = self.table._replace(used=max(self.table.used, row + 1))
        return row

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = {f"{prefix}_next": np.array(self._next, np.int64)}
        for name, width in self._widths.items():
            rows = getattr(self.table, name).read().reshape(-1, width)
            arrays[f"{prefix}_{name}"] = rows[: self.table.used].copy()
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        if not all(f"{prefix}_{name}" in arrays for name in ("next", *self._widths)):
            return
        oldest, count = int(arrays[f"{prefix}_next"]), len(arrays[f"{prefix}_keys"])
        # Rows keep their places if they can, since the order of a sum shows in its last bit.
        same_length = count == self._rows and 0 <= oldest < count
        kept = min(count, self._rows)
        for name, width in self._widths.items():
            stored = arrays[f"{prefix}_{name}"].reshape(count, width)
            rows = np.zeros((self._rows, width), np.float32)
            rows[:kept] = stored if same_length else np.roll(stored, -oldest, 0)[count - kept :]
            getattr(self.table, name).write(rows)
        self.table = self.table._replace(used=kept)
        self._next = oldest if same_length else kept % self._rows


class ContrastStep(PlainStep):
    """Four more forward passes a frame: a weak and a strong view, through each of two encoders."""

    saved = (*PlainStep.saved, "encoder", "encoder_moved", "mean", "seen")

    def __init__(
        self,
        parameters: Parameters,
        counters: Counters,
        length: int,
        scorer: Scorer,
        optimiser: Optimiser,
        bank: int,
        queue: int,
    ) -> None:
        super().__init__(parameters, counters, length, scorer, optimiser)
        source = parameters.source
        memory, classes = source.kernels.memory, source.manifest.classes
        width = _feature_width(source.manifest)
        megabytes = 4 * (bank * (width + classes) + queue * (width + 1)) >> 20
        if megabytes > MAX_MEGABYTES:
            raise EdgeTTAError(
                f"With this model, bank={bank} and queue={queue} take {megabytes} MB, and the "
                f"limit is {MAX_MEGABYTES} MB. Make them shorter."
            )
        self._losses = losses_of(source.kernels)
        self._bank, self._queue = Ring(memory, bank, width, classes), Ring(memory, queue, width, 1)
        self.encoder, self._encoder_affine = source.zeros(), source.zeros()
        self.encoder_moved = False  # until then it is the source, which a stream may yet measure
        self.mean, self._next_mean = (memory.of(np.full(classes, 1 / classes)) for _ in range(2))
        self.seen = 0
        self._key, self._weak_feature, self._of_feature = (memory.zeros(width) for _ in range(3))
        self._weak_logits, self._of_logits = memory.zeros(classes), memory.zeros(classes)
        self._report, self._label = memory.report(1), 0

    def stage(self, frame: Frame) -> bool:
        if not Window.stage(self, frame):
            return False
        parameters, workspace, losses = self._parameters, frame.workspace, self._losses
        kernels, random = parameters.source.kernels, np.random.default_rng(self.seen)
        views = weak_view, strong_view, strong_view
        weak, query, key = (view(frame.picture, random) for view in views)
        encoder = self.encoder if self.encoder_moved else parameters.source.theta
        kernels.fold(encoder, parameters.norms, self._encoder_affine)

        self._key.copy_from(self._encode(workspace, key, self._encoder_affine)[0])
        feature, logits = self._encode(workspace, weak, self._encoder_affine)
        self._weak_feature.copy_from(feature)
        self._weak_logits.copy_from(logits)
        bank = self._bank.table
        bank = bank if self.seen >= WARM_UP_FRAMES else bank._replace(used=0)
        feature, logits = self._encode(workspace, weak, parameters.affine)
        self._label = label = losses.vote(feature, logits, bank, self._report)

        feature, logits = self._encode(workspace, query, parameters.affine)
        running = RunningMean(self.mean, self._next_mean, MEAN_RATE)
        losses.cross_entropy(logits, label, 1.0, running, self._of_logits, self._report)
        losses.contrast(
            feature, self._key, label, self._queue.table, self._of_feature, self._report
        )
        gradient = self._sum.backward(workspace, self._of_logits, self._of_feature)
        return kernels.stage(parameters.norms, None, gradient)

    def commit(self, frame: Frame) -> None:
        super().commit(frame)
        self.mean.swap(self._next_mean)
        self.seen += 1
        for ring, feature, value in (
            (self._bank, self._weak_feature, self._weak_logits),
            (self._queue, self._key, self._label),
        ):
            self._losses.remember(feature, value, ring.table, ring.claim())

    def finish(self, closing: Closing) -> None:
        source = self._parameters.source
        if not self.encoder_moved:
            self.encoder.copy_from(source.theta)
            self.encoder_moved = True
        rate = window_rate(ENCODER_MOMENTUM, closing.frames)
        source.kernels.blend(self.encoder, self._parameters.theta, rate, 1.0, False)

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), **self._bank.state("bank"), **self._queue.state("queue")}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._bank.restore(arrays, "bank")
        self._queue.restore(arrays, "queue")

    def _encode(
        self, workspace: Workspace, view: np.ndarray, affine: Buffer
    ) -> tuple[Buffer, Buffer]:
        workspace.show(view)
        self._counters.forward_passes += 1
        logits = workspace.forward(affine)
        return workspace.buffer("feature"), logits


def _feature_width(manifest: Manifest) -> int:
    return next(each.size for each in manifest.graphs["forward"].outputs if each.role == "feature")
