"""AdaContrast: Contrastive Test-Time Adaptation (Chen et al., 2022), for norm layers and one frame.

L = cross-entropy with the label of a weak view's neighbours + diversity + InfoNCE between two
strong views. Keys and neighbours come from a momentum encoder.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import Buffer, Memory
from edge_tta.kernels.losses import RunningMean, Table
from edge_tta.kernels.triton_losses import losses_of
from edge_tta.runtime.engine import Workspace

from ..parts import Closed, Frame, Method, Saved, Setup, Term, window_rate
from ..parts.views import strong_view, weak_view

WARM_UP_FRAMES = 1024  # until then, a frame's label is its own top class
ENCODER_MOMENTUM = 0.999  # for each batch
MEAN_RATE = 0.01
RING_ROWS = 2048  # the papers' 16,384 would take 334 MB with a ResNet-50
MAX_MEGABYTES = 200  # of both rings, so that a state can hold them


def adacontrast(setup: Setup) -> Method:
    loss = ContrastiveLoss(setup)
    return Method(
        setup.window,
        view_loss=loss.term,
        optimiser=setup.proportional_optimiser(),
        after_update=loss.move_encoder,
        saved=[loss],
    )


class ContrastiveLoss(Saved):
    """Four more forward passes a frame: a weak and a strong view, through each of two encoders."""

    name = "step"
    saved = ("encoder", "encoder_moved", "mean", "seen")

    def __init__(self, setup: Setup) -> None:
        source, self._parameters, self._sum = setup.source, setup.parameters, setup.gradients
        memory, classes, width = source.kernels.memory, setup.classes, source.manifest.features
        bank, queue = (setup.options.get(name, RING_ROWS) for name in ("bank", "queue"))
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
        self._report = memory.report(1)

    def term(self, frame: Frame) -> Term:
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
        label = losses.vote(feature, logits, bank, self._report)

        feature, logits = self._encode(workspace, query, parameters.affine)
        running = RunningMean(self.mean, self._next_mean, MEAN_RATE)
        losses.cross_entropy(logits, label, 1.0, running, self._of_logits, self._report)
        losses.contrast(
            feature, self._key, label, self._queue.table, self._of_feature, self._report
        )
        gradient = self._sum.backward(workspace, self._of_logits, self._of_feature)
        return Term(gradient, commit=lambda: self._remember(label))

    def _remember(self, label: int) -> None:
        self.mean.swap(self._next_mean)
        self.seen += 1
        for ring, feature, value in (
            (self._bank, self._weak_feature, self._weak_logits),
            (self._queue, self._key, label),
        ):
            self._losses.remember(feature, value, ring.table, ring.claim())

    def move_encoder(self, closed: Closed, keep: int | None) -> None:
        source = self._parameters.source
        if not self.encoder_moved:
            self.encoder.copy_from(source.theta)
            self.encoder_moved = True
        rate = window_rate(ENCODER_MOMENTUM, closed.frames)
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
        logits = self._sum.forward(workspace, view, affine)
        return workspace.buffer("feature"), logits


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
