"""The buffer in which sites leave their partial sums, and the node that adds those up."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edge_tta.kernels.network import DOMAIN, TOTAL_WIDTH

from ..graph.builder import Builder, empty_graph
from .programs import Call, add_program, call_of
from .rules import DONE

OF_MOMENTS, OF_GRADIENTS = "edge_tta/moments/sums", "edge_tta/affine_gradient/sums"


def build_moments(forward: ir.Graph, channels: Sequence[int]) -> ir.Graph:
    """The forward pass has summed each site already, so this graph is one node."""
    b, starts = Builder(empty_graph("moments", forward), "gpu/moments"), np.cumsum([0, *channels])
    targets = [(start, start + starts[-1]) for start in starts[:-1]]
    table, size = _lay_out(forward, channels, targets, mean=True)
    Builder(forward, "gpu/sums").input(OF_MOMENTS, [size])
    _total(b, b.input(OF_MOMENTS, [size]), table, [], "edge_tta/moments", [2, sum(channels)])
    return b.graph


def total_gradients(b: Builder, channels: Sequence[int]) -> None:
    starts = 2 * np.cumsum([0, *channels])
    targets = [(start, start + count) for start, count in zip(starts, channels, strict=False)]
    table, size = _lay_out(b.graph, channels, targets, mean=False)
    done = [node.outputs[call_of(node).outputs.index(DONE)] for node in _sites(b.graph)]
    sums = b.input(OF_GRADIENTS, [size])
    _total(b, sums, table, done, "edge_tta/affine_gradient", [2 * sum(channels)])


def _sites(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.domain == DOMAIN and call_of(node).site is not None]


def _lay_out(
    graph: ir.Graph, channels: Sequence[int], targets: Sequence[tuple[int, int]], mean: bool
) -> tuple[np.ndarray, int]:
    """Give each site its place. Returns the table for `total`, and the buffer's size."""
    nodes, table, size = {call_of(node).site: node for node in _sites(graph)}, [], 0
    for number, count in enumerate(channels):
        rows, positions = 0, 1  # a site that no output depends on gets totals of 0
        if node := nodes.get(number):
            call = call_of(node)
            positions = int(call.numbers["positions"])
            rows = math.ceil(positions / call.constants["POSITIONS"])
            node.meta["call"] = dataclasses.replace(call, numbers={**call.numbers, "sums_at": size})
        for side, target in enumerate(targets[number]):
            for first in range(0, count, TOTAL_WIDTH):
                start, width = size + side * count + first, min(count - first, TOTAL_WIDTH)
                table.append([start, 2 * count, rows, width, target + first, positions**mean])
        size += 2 * count * rows
    return np.array(table, np.int32), max(size, 1)


def _total(
    b: Builder,
    sums: ir.Value,
    table: np.ndarray,
    done: Sequence[ir.Value],
    name: str,
    shape: Sequence[int],
) -> None:
    waits = {f"{DONE}/{index}": value for index, value in enumerate(done)}
    inputs = {"sums": sums, "table": b.constant(table), **waits}
    (result,) = add_program(
        b, "total", Call(len(table), {}, {}), inputs, {"result": (shape, None)}
    ).values()
    result.name = name
    b.graph.outputs.append(result)
