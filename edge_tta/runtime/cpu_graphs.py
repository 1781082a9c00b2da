"""A bundle's graphs as rewritten for one kind of CPU, and the weights that those take as inputs.

`forward.8` is the forward graph with its channels in blocks of 8, as ONNX Runtime's convolutions
hold them with AVX2. With AVX-512 a block has 16, and a set with blocks of 1 runs on any CPU.
`backward.8.fused.2` also needs the operators of `kernels.native`, and `.fused.3` those for SiLU.
"""

from __future__ import annotations

import functools
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from edge_tta.errors import first_line
from edge_tta.formats.manifest import GRAPHS, Graph
from edge_tta.kernels import Buffer, native

log = logging.getLogger("edge_tta")

BLOCKS = 16, 8, 1
FUSED = 3  # counts additions to the native operators, so that older releases pass such sets by
WEIGHTS_KEY = "edge_tta/weights"  # in a graph's metadata: a `Stored` for each weight input
TRIAL_TOLERANCE = 1e-3
CACHE_LINE = 64


class Stored(NamedTuple):
    """Where a float32 weight lies, and the blocks that its first two axes are to be put in."""

    file: str
    offset: int
    shape: tuple[int, ...]
    blocks: tuple[int, int] = 1, 1
    # The kernel's rows and columns to take from a transposed convolution, for a plain one.
    taps: tuple[tuple[int, ...], ...] = ()

    @property
    def padded(self) -> tuple[int, ...]:
        shape = (*self.shape[1::-1], *map(len, self.taps)) if self.taps else self.shape
        return (*map(round_up, shape, self.blocks), *shape[2:])

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """From [O, I, ...] to [O / o, I / i, ..., i, o] for blocks o and i, padded with zeros."""
        values = values.reshape(self.shape)
        if self.taps:
            values = values.take(self.taps[0], 2).take(self.taps[1], 3).swapaxes(0, 1)
        if values.shape != self.padded:
            values = np.pad(values, [(0, n) for n in np.subtract(self.padded, values.shape)])
        (rows, columns), (o, i) = values.shape[:2], self.blocks
        return values.reshape(rows // o, o, columns // i, i, -1).transpose(0, 2, 4, 3, 1)


class GraphSet(NamedTuple):
    block: int
    fused: int = 0  # the count of `FUSED` that it was written for

    def name(self, graph: str) -> str:
        return f"{graph}.{self.block}{('', '.fused', '.fused.2', '.fused.3')[self.fused]}"

    def prepare(self, options: onnxruntime.SessionOptions) -> None:
        if self.fused:
            options.register_custom_ops_library(str(native.LIBRARY))


def round_up(count: int, block: int) -> int:
    return -(-count // block) * block


def usable_sets(graphs: Mapping[str, Graph], path_of: Callable[[str], Path]) -> list[GraphSet]:
    """Those of the best block that works here, the fastest first."""
    for block in BLOCKS:
        kinds = [GraphSet(block, fused) for fused in range(FUSED, -1, -1)]
        present = [kind for kind in kinds if all(kind.name(name) in graphs for name in GRAPHS)]
        trial = graphs.get(GraphSet(block).name("trial"))
        if present and (trial is None or trial_passes(path_of(trial.file))):
            return [kind for kind in present if not kind.fused or has_operators()]
    return []


def load_weights(
    session: onnxruntime.InferenceSession, path_of: Callable[[str], Path], loaded: dict[str, Buffer]
) -> None:
    """Add to `loaded` those of the session's weights that no other graph has brought."""
    listed = json.loads(session.get_modelmeta().custom_metadata_map.get(WEIGHTS_KEY, "{}"))
    wanted = {name: Stored(*each) for name, each in listed.items() if name not in loaded}
    paths = {file: path_of(file) for file in {each.file for each in wanted.values()}}
    buffers = aligned((4 * math.prod(each.padded), "float32") for each in wanted.values())
    try:
        for stored, buffer in zip(wanted.values(), buffers, strict=True):
            count = math.prod(stored.shape)
            values = np.fromfile(paths[stored.file], "<f4", count, "", stored.offset)
            buffer.write(stored.arrange(values))
    finally:
        for file in paths:
            path_of(file)  # a bundle's raises if the file was written to meanwhile
    loaded.update(zip(wanted, buffers, strict=True))


def aligned(sizes: Iterable[tuple[int, str]]) -> list[Buffer]:
    """Zeros of these bytes and types. Each starts on a cache line, so no vector straddles two."""
    spans, end = [], 0
    for nbytes, dtype in sizes:
        spans.append((slice(end, end + nbytes), dtype))
        end += round_up(nbytes, CACHE_LINE)
    block = np.zeros(end + CACHE_LINE, np.uint8)
    block = block[-block.ctypes.data % CACHE_LINE :]
    return [Buffer(block[span].view(dtype)) for span, dtype in spans]


def trial_passes(trial: Path) -> bool:
    """The blocked operators are ONNX Runtime's private ones, so nothing is assumed of them.

    The trial is a small network in both forms, and gives their relative difference.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(
            str(trial), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        random = np.random.default_rng(0)
        feed = {i.name: random.standard_normal(i.shape, np.float32) for i in session.get_inputs()}
        return bool(session.run(None, feed)[0] <= TRIAL_TOLERANCE)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        log.debug("%s does not run here: %s", trial.name, first_line(error))
        return False


@functools.cache  # so that it warns once
def has_operators() -> bool:
    if not native.is_supported():
        return False
    try:
        onnxruntime.SessionOptions().register_custom_ops_library(str(native.LIBRARY))
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        cause = (
            f"its compiled operators don't load ({first_line(error)})"
            if native.LIBRARY.exists()
            else f"its operators were not compiled. {native.HOW_TO_BUILD}"
        )
        log.warning("A learning step takes edge-tta up to a third longer here, since %s.", cause)
        return False
    return True
