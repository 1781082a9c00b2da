"""The kernel interface over the Triton programs: their arguments and grids. Needs no Triton."""

from __future__ import annotations

import threading
from typing import Protocol

import numpy as np

from .buffer import Buffer, Memory
from .gpu.cubins import key
from .interface import (
    SPREAD_BLOCKS,
    DriftRule,
    NewGradient,
    NewMoments,
    Norms,
    Score,
    ScoreRule,
    UpdateRule,
)

BLOCK = 256
WIDE_BLOCK = 4096  # for a program that walks a whole vector
NULL = 0


class Launch(Protocol):
    def __call__(self, name: str, block: int, grid: int, *arguments: float) -> None:
        """Run a program. The arguments are in its order, with an address for each pointer."""


def variants(classes: int) -> list[str]:
    """Each program that a model can launch, by `cubins.key`. These are what export compiles."""
    programs = [
        ("score", whole(classes)),
        *((name, BLOCK) for name in ("stage", "fold", "update", "blend")),
        *((name, WIDE_BLOCK) for name in ("drift", "perturb")),
        *((name, whole(classes)) for name in ("appraise", "likelihood_ratio", "cross_entropy")),
        ("vote", whole(classes)),
        *((name, BLOCK) for name in ("compare", "contrast", "remember")),
    ]
    return [key(*program) for program in programs]


def whole(size: int) -> int:
    """A block that holds `size` values. Heads of up to 1,024 classes share one."""
    return max(1 << (size - 1).bit_length(), 1024)


def blocks(size: int, block: int = BLOCK) -> int:
    return -(-size // block)


class TritonKernels:
    name = "triton"

    def __init__(self, launch: Launch, memory: Memory) -> None:
        self.launch, self.memory = launch, memory
        self._staged = memory.report(1 + SPREAD_BLOCKS)
        self._staging = threading.Lock()  # streams share `_staged`

    def score(
        self,
        logits: Buffer,
        reference_logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        logits_gradient: Buffer,
        report: Buffer,
        rule: ScoreRule,
    ) -> Score:
        buffers = logits, reference_logits, history, next_history, logits_gradient, report
        arguments = *addresses_of(*buffers), logits.size, *vars(rule).values()
        self.launch("score", whole(logits.size), 1, *arguments)
        return Score.parse(report.read())

    def stage(self, norms: Norms, moments: NewMoments | None, gradient: NewGradient | None) -> bool:
        of_moments: tuple[float, ...] = False, NULL, 0.0, NULL, 0
        if moments:
            new, rate, result, streamed, _ = moments
            of_moments = True, new.address, rate, result.address, streamed
        of_gradient = (True, *addresses_of(*gradient)) if gradient else (False, NULL, NULL, NULL)
        arguments = *_norms(norms), *of_moments, *of_gradient, self._staged.address
        grid = blocks(norms.channels.epsilon.size)
        with self._staging:
            self.launch("stage", BLOCK, grid, *arguments)
            spoiled, *spreads = self._staged.read()[: 1 + grid].tolist()
            if spoiled:
                self._staged.clear()
        if moments and moments.spread and not spoiled:
            moments.spread.write(np.array([sum(spreads)]))
        return not spoiled

    def fold(self, theta: Buffer, norms: Norms, affine: Buffer) -> None:
        grid = blocks(norms.channels.epsilon.size)
        self.launch("fold", BLOCK, grid, *_norms(norms), theta.address, affine.address)

    def drift(
        self,
        moments: Buffer,
        origin: Buffer,
        weights: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        rule: DriftRule,
    ) -> None:
        addresses = addresses_of(moments, origin, weights, history, next_history, report)
        self.launch("drift", WIDE_BLOCK, 1, *addresses, origin.size, *vars(rule).values())

    def update(
        self,
        theta: Buffer,
        theta0: Buffer,
        velocity: Buffer,
        gradient_sum: Buffer,
        rule: UpdateRule,
        norms: Norms,
        affine: Buffer,
    ) -> None:
        recovery, average = rule.recovery, rule.average
        averaged = average.average.size if average else 0
        self.launch(
            "update",
            BLOCK,
            blocks(max(norms.channels.epsilon.size, averaged)),
            *_norms(norms),
            *addresses_of(affine, theta, theta0, velocity, gradient_sum),
            rule.fisher.address if rule.fisher else NULL,
            *(addresses_of(*vars(recovery).values()) if recovery else [NULL] * 5),
            *(rule.fisher is not None, recovery is not None, rule.adapted),
            *(rule.gradient_scale, rule.fisher_weight, rule.track, rule.recovery_weight),
            *(rule.step, rule.lr, rule.momentum, rule.nesterov),
            *(rule.group_scale, rule.fold_rate, rule.fold_scale, rule.keep),
            *((*addresses_of(*average[:2]), average.rate) if average else (NULL, NULL, 0.0)),
            averaged,
        )

    def perturb(
        self, theta: Buffer, gradient: Buffer, adapted: int, radius: float, perturbed: Buffer
    ) -> None:
        arguments = *addresses_of(theta, gradient, perturbed), theta.size, adapted, radius
        self.launch("perturb", WIDE_BLOCK, blocks(theta.size, WIDE_BLOCK), *arguments)

    def blend(
        self, average: Buffer, values: Buffer, rate: float, scale: float, square: bool
    ) -> None:
        arguments = average.address, values.address, average.size, rate, scale, square
        self.launch("blend", BLOCK, blocks(average.size), *arguments)


def addresses_of(*buffers: Buffer) -> list[int]:
    return [buffer.address for buffer in buffers]


def _norms(norms: Norms) -> tuple[float, ...]:
    channels = norms.channels
    addresses = addresses_of(*vars(channels).values(), norms.statistics, norms.stored)
    return *addresses, channels.epsilon.size, norms.share
