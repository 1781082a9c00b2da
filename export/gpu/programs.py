"""Nodes that stand for the programs of `kernels.network`, until `launches` spells them out.

Their precision is still open, so that `halve` can treat them like any other node.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from edge_tta.kernels.network import DOMAIN, TILE

from ..graph.builder import Builder, shaped

WIDEST_ROW = 8192  # for a program that holds all channels of a position at once

Shape = tuple[Sequence[int], ir.DataType | None]


@dataclass(frozen=True)
class Call:
    """A program's arguments, but for its tensors, which come first and in the node's order."""

    grid: int
    numbers: Mapping[str, int | float]
    constants: Mapping[str, int]
    site: int | None = None  # its index, for a program that writes a site's sums
    inputs: Sequence[str] = field(default=(), compare=False)
    outputs: Sequence[str] = field(default=(), compare=False)


def add_program(
    b: Builder,
    name: str,
    call: Call,
    inputs: Mapping[str, ir.Value | None],
    outputs: Mapping[str, Shape],
) -> dict[str, ir.Value]:
    """An input of None is left out, and so is an output that nothing comes to read."""
    given = {parameter: value for parameter, value in inputs.items() if value is not None}
    results = b.node(f"{DOMAIN}.{name}", *given.values(), outputs=len(outputs))
    b.graph[-1].meta["call"] = replace(call, inputs=tuple(given), outputs=tuple(outputs))
    pairs = zip(outputs.items(), results, strict=True)
    return {parameter: shaped(value, *shape) for (parameter, shape), value in pairs}


def call_of(node: ir.Node) -> Call:
    call: Call = node.meta["call"]
    return call


def tiling(positions: int, channels: int, last: bool) -> dict[str, int]:
    across = 64 if last and channels > 32 else 32
    align = alignment(channels if last else positions)
    return {"LAST": last, "ALIGN": align, "POSITIONS": TILE // across, "CHANNELS": across}


def whole_rows(channels: int) -> dict[str, int]:
    across = 1 << (channels - 1).bit_length()
    return {"ALIGN": alignment(channels), "POSITIONS": max(TILE // across, 1), "CHANNELS": across}


def count_tiles(positions: int, channels: int, tiles: Mapping[str, int]) -> int:
    return math.ceil(positions / tiles["POSITIONS"]) * math.ceil(channels / tiles["CHANNELS"])


def alignment(length: int) -> int:
    """Few distinct values, since each is compiled by itself."""
    return next(factor for factor in (8, 4, 1) if length % factor == 0)
