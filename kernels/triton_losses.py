"""The losses over their Triton programs: arguments and grids. Needs no Triton."""

from __future__ import annotations

from .buffer import Buffer
from .interface import Kernels
from .losses import Appraisal, Losses, RunningMean, Table
from .numpy_losses import NumpyLosses
from .triton_backend import BLOCK, NULL, Launch, TritonKernels, addresses_of, blocks, whole

TILE_ROWS = 16  # of a table, for one pass of a program


def losses_of(kernels: Kernels) -> Losses:
    """The losses that work on this back end's buffers."""
    return TritonLosses(kernels.launch) if isinstance(kernels, TritonKernels) else NumpyLosses()


class TritonLosses:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def appraise(
        self,
        logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        window_rate: float,
        prior_rate: float,
    ) -> Appraisal:
        addresses = addresses_of(logits, history, next_history, report)
        self._over_classes("appraise", logits.size, *addresses, window_rate, prior_rate)
        return Appraisal.parse(report.read())

    def likelihood_ratio(
        self,
        logits: Buffer,
        view_logits: Buffer | None,
        weight: float,
        logits_gradient: Buffer,
        view_gradient: Buffer,
        report: Buffer,
    ) -> None:
        buffers = logits, view_logits or logits, logits_gradient, view_gradient, report
        arguments = *addresses_of(*buffers), view_logits is not None, weight
        self._over_classes("likelihood_ratio", logits.size, *arguments)

    def cross_entropy(
        self,
        logits: Buffer,
        label: int,
        weight: float,
        diversity: RunningMean | None,
        logits_gradient: Buffer,
        report: Buffer,
    ) -> None:
        running = (
            (True, *addresses_of(diversity.mean, diversity.next_mean), diversity.rate)
            if diversity
            else (False, NULL, NULL, 0.0)
        )
        addresses = addresses_of(logits, logits_gradient, report)
        self._over_classes("cross_entropy", logits.size, *addresses, label, weight, *running)

    def vote(self, feature: Buffer, logits: Buffer, bank: Table, report: Buffer) -> int:
        self._compare(feature, bank)
        addresses = addresses_of(logits, bank.values, bank.similarities, report)
        self._over_classes("vote", logits.size, *addresses, bank.used)
        return int(report.read()[0])

    def contrast(
        self,
        feature: Buffer,
        key: Buffer,
        label: int,
        queue: Table,
        feature_gradient: Buffer,
        report: Buffer,
    ) -> None:
        self._compare(feature, queue)
        table = queue.keys, queue.values, queue.similarities
        addresses = addresses_of(feature, key, *table, feature_gradient, report)
        grid = blocks(feature.size)
        self._launch("contrast", BLOCK, grid, *addresses, feature.size, queue.used, label)

    def remember(self, feature: Buffer, value: Buffer | int, table: Table, row: int) -> None:
        logits, label = (value.address, -1) if isinstance(value, Buffer) else (NULL, value)
        arguments = (
            *addresses_of(feature, table.keys, table.values),
            logits,
            feature.size,
            row,
            label,
        )
        self._launch("remember", BLOCK, 1, *arguments, table.values.size // table.similarities.size)

    def _compare(self, feature: Buffer, table: Table) -> None:
        if table.used:
            addresses = addresses_of(feature, table.keys, table.similarities)
            grid = blocks(table.used, TILE_ROWS)
            self._launch("compare", BLOCK, grid, *addresses, feature.size, table.used)

    def _over_classes(self, name: str, classes: int, *arguments: float) -> None:
        self._launch(name, whole(classes), 1, *arguments, classes)
