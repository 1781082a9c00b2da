"""Checks a new bundle's gradient against finite differences of its own logits.

A float32 network's differences are blurred by rounding at short steps, and by kinks and curvature
at long ones. So one step that agrees with the gradient clears a direction. Only steps that agree
with each other and not with the gradient count against it, and they must do so at two points.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import GRAPHS, Graph
from edge_tta.kernels import Buffer, NumpyKernels
from edge_tta.runtime.engine import Engine, Workspace
from edge_tta.runtime.source import SourceParameters

from .canonical.widen_floats import widen_floats
from .graph import runtime
from .graph.describe import describe
from .graph.nodes import attribute, descendants
from .sites.site_nodes import AFFINE

log = logging.getLogger("edge_tta")

GROUPS = 6  # of neighbouring sites. Each has a direction, which usually costs two forward passes
POINTS = 3  # at which a group is tried, until one clears it or two count against it
TOLERANCE = 0.02  # of the change that a direction typically makes
CHANGE = 3e-4  # that a step of 1 makes for each scale or shift, as a share of the logits
LONGEST_MOVE = 0.01  # in a step of 1, as a share of a scale's or shift's size
STEPS = 1.0, 1 / 4, 4.0, 1 / 16, 16.0, 1 / 64
WIDEST_SPIKE = 1e-3  # as a share of a scale's or shift's size
ROUNDING = 1e-6  # of the logits

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def check_gradient(engine: Engine, picture: np.ndarray, half: bool = False) -> None:
    """For a bundle that is not quantised. `half` says that it computes in float16."""
    bundle = engine.bundle
    sites = bundle.manifest.sites
    with _widened(bundle) if half else contextlib.nullcontext(engine) as checked:
        workspace = checked.borrow()
        workspace.show(picture)
        errors = list(_errors_of_groups(workspace, bundle))
        checked.give_back(workspace)
    wrong = [(group, error) for group, error in errors if error and error > TOLERANCE]
    if wrong and not _can_jump(bundle):
        group, error = wrong[-1]  # the gradient flows backwards, so the last is nearest the cause
        raise EdgeTTAError(
            f"The exported gradient differs from finite differences by {error:.0%} for the layers "
            f"from {sites[group[0]].name!r} to {sites[group[-1]].name!r}, so the model would adapt "
            "wrongly. The rule for an operator after one of them is at fault: please report this "
            "as a bug, with the model."
        )
    cleared = sum(len(group) for group, error in errors if error is not None and error <= TOLERANCE)
    log.info("Finite differences confirm the gradient of %d of %d layers.", cleared, len(sites))


def _errors_of_groups(workspace: Workspace, bundle: Bundle) -> Iterator[tuple[range, float | None]]:
    """The error is None where the differences settle nothing."""
    sites, source = bundle.manifest.sites, SourceParameters(bundle, NumpyKernels())
    affine = source.affine.read()
    pieces = list(itertools.starmap(slice, itertools.pairwise(source.tensor_starts)))
    point = functools.cache(lambda seed: _Point(workspace, affine, pieces, seed))
    for members in np.array_split(np.arange(len(sites)), min(GROUPS, len(sites))):
        group, against = range(members[0], members[-1] + 1), []
        for seed in range(POINTS):
            error = point(seed).error_for(pieces[2 * group.start : 2 * group.stop])
            if error is not None:
                against.append(error)
            if against and (against[-1] <= TOLERANCE or len(against) == 2):
                yield group, min(against)
                break
        else:
            yield group, None


class _Point:
    """A random sum of the logits, near the source's affine."""

    def __init__(
        self, workspace: Workspace, affine: np.ndarray, pieces: Sequence[slice], seed: int
    ) -> None:
        self._workspace, self._random = workspace, np.random.default_rng(seed)
        self._sizes = np.abs(affine)
        for scale, shift in zip(pieces[::2], pieces[1::2], strict=True):
            self._sizes[scale] += np.median(self._sizes[scale]) or 1
            self._sizes[shift] += 1
        # At the source itself, a scale of 0 would hide its branch, and put ReLUs on their kinks.
        offset = 0.01 * self._sizes * self._random.normal(size=affine.size)
        self._affine = (affine + offset).astype(np.float32)
        self._base = logits = self._logits(self._affine)
        self._weights = self._random.choice([-1.0, 1.0], logits.size) * self._random.uniform(
            0.5, 1.5, logits.size
        )
        self._gradient = self._backward()
        self._value = float(logits @ self._weights)
        self._length = float(np.linalg.norm(logits * self._weights))

    def error_for(self, pieces: Sequence[slice]) -> float | None:
        """Along one direction that moves these pieces, or None if that settles nothing."""
        if not (np.isfinite(self._gradient).all() and 0 < self._length < np.inf):
            return None
        direction = np.zeros_like(self._gradient)
        for piece in pieces:
            direction[piece] = self._direction(piece)
        typical = math.hypot(*(self._gradient[piece] @ direction[piece] for piece in pieces))
        rounding, found = ROUNDING * self._length, {}
        for step in STEPS:
            miss, bend = self._differences(step * direction)
            if max(abs(miss), rounding) <= TOLERANCE * step * typical:
                return abs(miss) / (step * typical)
            found[step] = miss / step, (abs(bend) + rounding) / step
        steady = _steady_miss([found[step] for step in sorted(found)])
        if steady is None or not self._is_lasting(direction, steady):
            return None
        felt = [piece for piece in pieces if self._is_felt(piece, min(STEPS) * direction[piece])]
        if len(felt) < len(pieces):
            return self.error_for(felt) if felt else None
        return steady / max(typical, steady)

    def _is_lasting(self, direction: np.ndarray, miss: float) -> bool:
        """A right gradient can be a spike that is too narrow for any difference to see."""
        move = direction * (WIDEST_SPIKE / np.abs(direction / self._sizes).max())
        for sign in (1, -1):
            self._logits((self._affine + sign * move).astype(np.float32))
            if not abs((self._backward() - self._gradient) @ direction) < miss / 2:
                return False
        return True

    def _is_felt(self, piece: slice, move: np.ndarray) -> bool:
        """A small value that is added to a large one is rounded away, whatever its gradient."""
        moved = self._affine.copy()
        moved[piece] += move
        return not np.array_equal(self._logits(moved), self._base)

    def _direction(self, piece: slice) -> np.ndarray:
        """Its length gives every piece the same say, be its gradient large or small.

        One half follows the gradient, and so rises far above rounding. The random half finds what
        the gradient leaves out.
        """
        sizes = self._sizes[piece]
        slopes = self._gradient[piece] * sizes
        typical = float(np.sqrt(np.mean(slopes**2)))
        moves = slopes / (typical or 1) + self._random.normal(size=sizes.size)
        wanted = CHANGE * self._length / (typical * sizes.size) if typical else np.inf
        return np.asarray(min(wanted, LONGEST_MOVE) * sizes * moves)

    def _differences(self, move: np.ndarray) -> tuple[float, float]:
        """How far the change is from the gradient's forecast, and how far the two sides differ."""
        misses = []
        for sign in (1, -1):
            moved = (self._affine + sign * move).astype(np.float32)
            change = self._logits(moved) @ self._weights - self._value
            misses.append(sign * float(change - self._gradient @ (moved - self._affine)))
        return (misses[0] + misses[1]) / 2, (misses[0] - misses[1]) / 2

    def _backward(self) -> np.ndarray:
        return self._workspace.backward(Buffer.of(self._weights)).read().astype(np.float64)

    def _logits(self, affine: np.ndarray) -> np.ndarray:
        return self._workspace.forward(Buffer.of(affine)).read().astype(np.float64)


def _steady_miss(steps: Sequence[tuple[float, float]]) -> float | None:
    """A miss that two steps in a row share, and that no shorter one speaks against.

    Each step, from the shortest on, has its miss and the doubt that rounding and kinks cast on it.
    """
    for index, ((miss, doubt), (longer, _)) in enumerate(itertools.pairwise(steps)):
        shared = abs(miss) > 4 * (abs(miss - longer) + doubt)
        if shared and all(abs(miss - m) <= abs(miss) / 2 + d for m, d in steps[:index]):
            return abs(miss)
    return None


@contextlib.contextmanager
def _widened(bundle: Bundle) -> Iterator[Engine]:
    """The same graphs and weights in float32, as float16's differences are mostly noise."""
    with tempfile.TemporaryDirectory() as folder:
        graphs, image = {}, bundle.manifest.graphs["forward"].inputs[0]
        for name in GRAPHS:
            graph, file = ir.load(bundle.graph_path(name)).graph, f"{name}.onnx"
            for value in graph.inputs:
                if value.dtype == ir.DataType.FLOAT16:
                    value.dtype = ir.DataType.FLOAT
            widen_floats(graph)
            weights = runtime.save(graph, Path(folder, file))
            graphs[name] = Graph(file, weights, *describe(graph, image))
        manifest = dataclasses.replace(bundle.manifest, graphs=graphs)
        yield Engine(Bundle.write(Path(folder), manifest, bundle.arrays))


def _can_jump(bundle: Bundle) -> bool:
    """Whether it compares values that adapt. Differences count jumps, and gradients don't."""
    graph = ir.load(bundle.graph_path("forward")).graph
    adapting = descendants(graph, [value for value in graph.inputs if value.name == AFFINE])
    return any(
        node.op_type in _COMPARISONS or attribute(node, "to") == ir.DataType.BOOL
        for node in graph
        if not adapting.isdisjoint(node.outputs)
    )
