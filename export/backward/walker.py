"""Walks a graph backwards through the rules, visiting only nodes that lead to a wanted gradient."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.builder import shaped
from ..graph.nodes import data_inputs, descendants, list_operators, operator_name, shape_of
from ..graph.tidy import tidy
from .rules.context import Backward, NoRule, Request, Rule
from .rules.max_pool import pooled_first_site
from .rules.table import RULES


def differentiate(
    forward: ir.Graph, outputs: Sequence[ir.Value], wanted: Sequence[ir.Value], name: str
) -> tuple[ir.Graph, list[ir.Value]]:
    """The backward graph, and the forward values that it needs saved.

    It takes `<output>_gradient` for each output, and gives `name`: the gradients of `wanted`,
    flattened and joined.
    """
    backward = walk_back(forward, outputs, wanted)
    sizes, pieces = [math.prod(shape_of(value)) for value in wanted], []
    for value, size in zip(wanted, sizes, strict=True):
        piece = backward.gradient(value) or shaped(backward.op("Expand", 0.0, [size]), [size])
        pieces.append(piece if piece.shape == (size,) else backward.reshape(piece, [size]))
    backward.output(backward.op("Concat", *pieces, axis=0), name, [sum(sizes)])
    return keep_what_is_read(backward)


def walk_back(
    forward: ir.Graph,
    outputs: Sequence[ir.Value],
    wanted: Sequence[ir.Value],
    rules: Mapping[str, Rule] = RULES,
) -> Backward:
    """A backward graph with no output yet, which leads to the gradients of `wanted`."""
    backward = Backward(forward)
    if obstacles := _walk(backward, forward, outputs, wanted, rules):
        raise EdgeTTAError(
            f"There is no gradient rule for {list_operators(obstacles.values())}. "
            "Replace that in the source model, or add a rule as docs/architecture.md describes."
        )
    return backward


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
    return _walk(_Weightless(forward), forward, forward.outputs, wanted, RULES, exempt)


class _Weightless(Backward):
    """For a graph that is thrown away, and so needs no copy of the weights."""

    def constant(self, array: np.ndarray) -> ir.Value:
        return ir.Value()


def _walk(
    b: Backward,
    forward: ir.Graph,
    outputs: Sequence[ir.Value],
    wanted: Sequence[ir.Value],
    rules: Mapping[str, Rule],
    exempt: Container[ir.Node | None] = (),
) -> dict[ir.Node, str]:
    """Returns the nodes that no rule covers."""
    b.terms |= {each: [b.input(f"{each.name}_gradient", shape_of(each))] for each in outputs}
    on_path, obstacles = descendants(forward, wanted), {}
    for node in reversed(forward):
        needed = {v for v in on_path.intersection(data_inputs(node)) if not _is_empty(v)}
        if not needed or b.terms.keys().isdisjoint(node.outputs):
            continue
        # A placeholder lets the walk go on past an obstacle, and list the rest.
        terms = [(value, b.graph.inputs[0]) for value in needed]
        if node not in exempt:
            try:
                terms = _apply_rule(b, node, needed, on_path, rules)
            except NoRule as form:
                obstacles[node] = f"{operator_name(node)} {form}".strip()
        for value, term in terms:
            b.terms.setdefault(value, []).append(term)
    return obstacles


def _apply_rule(
    b: Backward,
    node: ir.Node,
    needed: Container[ir.Value | None],
    on_path: Container[ir.Value],
    rules: Mapping[str, Rule],
) -> list[tuple[ir.Value, ir.Value]]:
    """Forward values, each with a term of its gradient."""
    if (rule := rules.get(operator_name(node))) is None:
        raise NoRule
    given = [b.gradient(value) for value in node.outputs]
    dy = given[0] if node.op_type == "MaxPool" else None
    if dy and (gradients := pooled_first_site(b, node, dy, on_path)):
        return list(gradients.items())
    shared: list[ir.Value | None] = []
    return [
        (value, shaped(gradient, shape_of(value)))
        for index, value in enumerate(node.inputs)
        if value in needed
        and value
        and (gradient := rule(b, Request(b, node, index, given, shared)))
    ]


def _is_empty(value: ir.Value) -> bool:
    """Such a tensor has no gradient, and to Reshape its 0 would mean another size."""
    return value.shape is not None and 0 in value.shape.dims
