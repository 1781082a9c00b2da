"""Walks a graph backwards through the rules, visiting only nodes that lead to a wanted gradient."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.builder import data_inputs, descendants, operator_name, shape_of, shaped
from ..graph.tidy import tidy
from .context import Backward, NoRule, Request, Rule
from .max_pool import pooled_first_site
from .table import RULES


def differentiate(
    forward: ir.Graph, outputs: Sequence[ir.Value], wanted: Sequence[ir.Value], name: str
) -> tuple[ir.Graph, list[ir.Value]]:
    """The backward graph, and the forward values that it needs saved.

    It takes `<output>_gradient` for each output, and gives `name`: the gradients of `wanted`,
    flattened and joined.
    """
    walk = _complete(_Walk(Backward(forward), forward, outputs, wanted))
    backward, sizes = walk.backward, [math.prod(shape_of(value)) for value in wanted]
    pieces = [
        backward.reshape(walk.total(value) or backward.op("Expand", 0.0, [size]), [size])
        for value, size in zip(wanted, sizes, strict=True)
    ]
    backward.output(backward.op("Concat", *pieces, axis=0), name, [sum(sizes)])
    return keep_what_is_read(backward)


def walk_back(
    forward: ir.Graph,
    outputs: Sequence[ir.Value],
    wanted: Sequence[ir.Value],
    rules: Mapping[str, Rule],
) -> Backward:
    """A backward graph with no output yet, for rules that see to the gradients of `wanted`."""
    return _complete(_Walk(Backward(forward), forward, outputs, wanted, rules=rules)).backward


def keep_what_is_read(backward: Backward) -> tuple[ir.Graph, list[ir.Value]]:
    """The finished graph, and the forward values that it needs saved."""
    tidy(backward.graph)
    read = {value.name for value in backward.graph.inputs if value.uses()}
    unread = {value.name for value in backward.saved} - read
    backward.graph.inputs[:] = [v for v in backward.graph.inputs if v.name not in unread]
    return backward.graph, [value for value in backward.saved if value.name in read]


def find_obstacles(
    forward: ir.Graph, wanted: Sequence[ir.Value], exempt: Container[ir.Node | None] = ()
) -> dict[ir.Node, str]:
    """The nodes between `wanted` and the outputs that no rule covers, each with its form."""
    return _Walk(_Rehearsal(forward), forward, forward.outputs, wanted, exempt).obstacles


def list_operators(names: Iterable[str]) -> str:
    return ", ".join(f"{name} (x{count})" for name, count in sorted(Counter(names).items()))


def _complete(walk: _Walk) -> _Walk:
    if walk.obstacles:
        raise EdgeTTAError(
            f"There is no gradient rule for {list_operators(walk.obstacles.values())}. "
            "Replace that in the source model, or add a rule as docs/architecture.md describes."
        )
    return walk


def _is_empty(value: ir.Value) -> bool:
    """Such a tensor has no gradient, and to Reshape its 0 would mean another size."""
    return value.shape is not None and 0 in value.shape.dims


class _Rehearsal(Backward):
    """Keeps no copy of the weights."""

    def constant(self, array: np.ndarray) -> ir.Value:
        return ir.Value()


class _Walk:
    def __init__(
        self,
        backward: Backward,
        forward: ir.Graph,
        outputs: Sequence[ir.Value],
        wanted: Sequence[ir.Value],
        exempt: Container[ir.Node | None] = (),
        rules: Mapping[str, Rule] = RULES,
    ) -> None:
        self.backward, self._rules = backward, rules
        self.obstacles: dict[ir.Node, str] = {}
        self._terms: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for output in outputs:
            self._terms[output].append(backward.input(f"{output.name}_gradient", shape_of(output)))
        on_path = descendants(forward, wanted)
        for node in reversed(forward):
            needed = {v for v in on_path.intersection(data_inputs(node)) if not _is_empty(v)}
            if not needed or self._terms.keys().isdisjoint(node.outputs):
                continue
            dy = self.total(node.outputs[0]) if node.op_type == "MaxPool" else None
            if dy and (gradients := pooled_first_site(backward, node, dy, on_path)):
                for value, gradient in gradients.items():
                    self._terms[value].append(gradient)
            elif node in exempt or not self._apply_rule(node, needed):
                for value in needed:  # a placeholder lets the walk go on, and list the rest
                    self._terms[value].append(backward.graph.inputs[0])

    def total(self, value: ir.Value) -> ir.Value | None:
        if value not in self._terms:
            return None
        return functools.reduce(
            lambda a, b: shaped(self.backward.op("Add", a, b), shape_of(value)), self._terms[value]
        )

    def _apply_rule(self, node: ir.Node, needed: set[ir.Value]) -> bool:
        name = operator_name(node)
        if name not in self._rules:
            self.obstacles[node] = name
            return False
        output_gradients = [self.total(value) for value in node.outputs]
        try:
            for index, value in enumerate(node.inputs):
                request = Request(self.backward, node, index, output_gradients)
                if value in needed and (gradient := self._rules[name](self.backward, request)):
                    self._terms[value].append(shaped(gradient, shape_of(value)))
        except NoRule as form:
            self.obstacles[node] = f"{name} {form}"
        return node not in self.obstacles
