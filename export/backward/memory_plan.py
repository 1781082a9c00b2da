"""Which of the values that the backward graph reads are saved, and which it computes again.

1. Every plan recomputes what follows from one saved tensor in a few elementwise steps, such as a
   ReLU's output from its site's input. That takes no longer than writing and reading it would.
2. Leaner plans first have the two graphs share more of a transformer's matrices.
3. The leanest recompute whole segments, each from the one tensor that enters it. The backward
   graph then needs that segment's weights a second time, so it pays only where they are few.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ..graph.nodes import constant_of, descendants, has_body, operator_name, shape_of
from ..graph.quantisation import is_quantised
from ..sites.site_nodes import SITE

ELEMENTWISE = (
    *(SITE, "Relu", "Clip", "HardSigmoid", "Sigmoid", "Erf"),
    *("Add", "Sub", "Mul", "Div", "Reshape"),
)
MOST_STEPS = 2
USUAL_SHARE, LARGER_SHARES = 1 / 3, (2 / 3, 1.0)
STEP_COST = 16  # multiply-adds that take as long as one value of an elementwise step


@dataclass(frozen=True)
class Plan:
    recomputed: frozenset[ir.Value]
    nbytes: int  # saved values, copied weights, and the largest segment while it is in use
    work: int  # multiply-adds
    shared: float = USUAL_SHARE  # of the matrices, of which a CPU then holds one copy


Choose = Callable[[Iterator[Plan]], Plan]


@dataclass(frozen=True)
class _Segment:
    inside: frozenset[ir.Value]
    end: ir.Value
    nbytes: int  # of what the backward graph reads from inside it


def list_plans(forward: ir.Graph, needed: Sequence[ir.Value], can_share: bool) -> Iterator[Plan]:
    """From the fastest to the leanest. Each needs less memory than the one before."""
    planner = _Planner(forward, needed)
    last = planner.plan([])
    yield last
    if is_quantised(forward):
        return
    share = USUAL_SHARE
    if can_share:
        for share in LARGER_SHARES:
            yield replace(last, shared=share)
    for plan in sorted(planner.candidates(), key=lambda plan: (plan.work, plan.nbytes)):
        if plan.nbytes < last.nbytes:
            yield (last := replace(plan, shared=share))


class _Planner:
    def __init__(self, forward: ir.Graph, needed: Sequence[ir.Value]) -> None:
        self._needed = set(needed)
        self._activations = descendants(forward, forward.inputs[:1])
        self._nodes = [node for node in forward if node.outputs[0] in self._activations]
        self._cheap: set[ir.Value] = set()
        if not is_quantised(forward):  # `recompute` has its own way with integers
            self._find_cheap()

    def plan(self, segments: Sequence[_Segment]) -> Plan:
        recomputed = self._cheap.difference(segment.end for segment in segments)
        recomputed.update(*(segment.inside for segment in segments))
        seen, pending, nodes = set(self._needed), list(self._needed), set()
        while pending:
            if (value := pending.pop()) in recomputed and (node := value.producer()):
                nodes.add(node)
                pending.extend(fresh := set(filter(None, node.inputs)) - seen)
                seen |= fresh
        largest = max((segment.nbytes for segment in segments), default=0)
        return Plan(
            frozenset(recomputed), _nbytes(seen - recomputed) + largest, sum(map(_work, nodes))
        )

    def candidates(self) -> Iterator[Plan]:
        """For each size of segment, those that save the most for their work go first."""
        blocks, plain = list(self._blocks()), self.plan([])
        total = sum(block.nbytes for block in blocks if block)
        for count in (2, 3, 4, 6, 8, 12, 16, 24):
            merits = {}
            for segment in self._joined(blocks, total / count):
                alone = self.plan([segment])
                saving = plain.nbytes - alone.nbytes + segment.nbytes
                if saving > 0:
                    merits[segment] = saving / max(alone.work - plain.work, 1)
            ranked = sorted(merits, key=merits.__getitem__, reverse=True)
            yield from (self.plan(ranked[: last + 1]) for last in range(len(ranked)))

    def _find_cheap(self) -> None:
        for node in self._nodes:
            if node.outputs[0] in self._needed:
                steps = self._steps_from_saved(node)
                if 0 < len(set(steps) - self._cheap) <= MOST_STEPS:
                    self._cheap.update(steps)

    def _steps_from_saved(self, node: ir.Node) -> list[ir.Value]:
        """The values on the way from one saved activation to the node's output, or none."""
        steps: list[ir.Value] = []
        while operator_name(node) in ELEMENTWISE and len(steps) <= 2 * MOST_STEPS:
            steps.append(node.outputs[0])
            source, *others = self._activations.intersection(node.inputs)
            if others or _nbytes([source]) != _nbytes(steps[:1]):
                break
            if source in self._needed and source not in self._cheap:
                return steps
            if (earlier := source.producer()) is None:
                break
            node = earlier
        return []

    def _blocks(self) -> Iterator[_Segment | None]:
        """The stretches between points that one tensor crosses; None for one that can't repeat."""
        last_use = {value: node for node in self._nodes for value in node.inputs}
        live = {value for value in self._activations if value.producer() is None}
        nodes = []
        for node in self._nodes:
            nodes.append(node)
            live.difference_update(value for value in node.inputs if last_use[value] is node)
            live.update(value for value in node.outputs if value in last_use)
            if len(live) == 1 and (end := next(iter(live))).shape is not None:
                inside = {value for each in nodes for value in each.outputs} - {end}
                yield self._segment(inside, end) if all(map(_can_repeat, nodes)) else None
                nodes = []

    def _joined(self, blocks: Sequence[_Segment | None], limit: float) -> Iterator[_Segment]:
        current = None
        for block in [*blocks, None]:
            if current and block:
                joined = self._segment({*current.inside, current.end, *block.inside}, block.end)
                if joined.nbytes <= limit:
                    current = joined
                    continue
            if current:
                yield current
            current = block

    def _segment(self, inside: set[ir.Value], end: ir.Value) -> _Segment:
        return _Segment(frozenset(inside), end, _nbytes(inside & self._needed))


def _can_repeat(node: ir.Node) -> bool:
    return operator_name(node) == SITE or not (node.domain or has_body(node))


def _nbytes(values: Iterable[ir.Value]) -> int:
    return sum(
        int(math.prod(shape_of(value)) * value.dtype.itemsize)
        for value in values
        if value.shape is not None and value.dtype is not None
    )


def _work(node: ir.Node) -> int:
    size = _nbytes(node.outputs) // 4
    if node.op_type == "Conv" and (weights := constant_of(node.inputs[1])) is not None:
        return size * max(weights[0].size, STEP_COST)
    if node.op_type in ("MatMul", "Gemm"):
        return size * shape_of(node.inputs[0])[-1]
    return size * STEP_COST
