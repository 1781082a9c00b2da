"""Writes a float32 bundle's graphs for CPUs. They read its weights files, and so add little."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.errors import first_line
from edge_tta.formats.manifest import GRAPHS, Graph
from edge_tta.kernels import Buffer
from edge_tta.runtime import cpu_graphs
from edge_tta.runtime.cpu import CPU
from edge_tta.runtime.cpu_graphs import WEIGHTS_KEY, GraphSet

from ..backward.drop_unread import drop_unread
from ..graph import runtime
from ..graph.builder import copy_of
from ..graph.describe import ROLES, describe
from ..graph.narrow_splits import narrow_splits
from ..graph.nodes import attribute, has_body, made_by, operator_name, shape_of
from ..graph.share_weights import share_weights
from ..plain.lower import lower_to_plain
from ..plain.spell_out import split_sites
from ..sites.site_nodes import SITE, is_along_channels
from .add_moments import add_moments
from .block_channels import block_channels
from .blocked_trial import build_trial
from .fuse_blocked import fuse_blocked
from .fuse_sites import find_silus, fuse_silus, fuse_sites
from .join_sums import join_sums
from .prepare_late import prepare_late
from .repeat_numbers import repeat_numbers
from .share_matrices import pair_products, pays_to_share, share_matrices
from .weight_inputs import WeightInputs

log = logging.getLogger("edge_tta")

FEWEST_SITE_VALUES = 500_000  # with fewer, blocks save well under a millisecond
BEFORE_SILU = 2  # the count of `cpu_graphs.FUSED` that is enough for a model without it
# Of a result's length. A few activations always round to the other side of a kink.
TOLERANCE = 0.1

Arrays = Mapping[str, np.ndarray]


def write_cpu_graphs(
    folder: Path,
    plain: Mapping[str, Graph],
    marked: Sequence[ir.Graph],
    given: Arrays,
    share: float,
) -> dict[str, Graph]:
    """`marked` is what `plain` was lowered from. The sets that run here are checked on `given`."""
    if not (sets := _sets_that_pay(marked[0], share)):
        return {}
    written: dict[str, Graph] = {}
    for name, graph in zip(GRAPHS, marked, strict=True):
        runtime.infer_shapes(graph)
        share_weights(graph, folder / plain[name].file, folder / plain["forward"].file)
    for tuned in sets:
        written |= _write_set(folder, plain, [*map(copy_of, marked)], tuned, share)
    usable = cpu_graphs.usable_sets(written, folder.joinpath)
    expected = dict(_results(folder, plain, None, given)) if usable else {}
    for tuned in reversed(usable):  # a fault of the unfused set is one of all sets
        if fault := _fault(folder, written, tuned, given, expected):
            log.warning(
                "The bundle gets no %s for CPUs, and so learns more slowly there, since %s. "
                "Please report this as a bug.",
                "fused graphs" if tuned.fused else "graphs tuned",
                fault,
            )
            fused = [each.name(name) for each in sets if each.fused for name in GRAPHS]
            for name in fused if tuned.fused else list(written):
                (folder / written.pop(name).file).unlink()
            break
    return written


def _sets_that_pay(forward: ir.Graph, share: float) -> list[GraphSet]:
    """`share` is that of `pair_products`."""
    if any(map(has_body, forward)):
        return []
    sites = (node for node in forward if operator_name(node) == SITE and is_along_channels(node))
    inputs = (site.inputs[0] for site in sites if made_by(site.inputs[0], "Conv"))
    blocks = [16, 8] if sum(math.prod(shape_of(x)) for x in inputs) >= FEWEST_SITE_VALUES else []
    oldest = cpu_graphs.FUSED if blocks and find_silus(forward) else BEFORE_SILU
    sets = [GraphSet(block, fused) for block in blocks for fused in (0, oldest)]
    return sets + [GraphSet(1)] * pays_to_share(forward, share)


def _write_set(
    folder: Path, plain: Mapping[str, Graph], graphs: list[ir.Graph], tuned: GraphSet, share: float
) -> dict[str, Graph]:
    weights = [WeightInputs(graph) for graph in graphs]
    share_matrices(graphs, weights, pair_products(graphs[0], graphs[1], share))
    if tuned.block > 1:
        lower_to_blocks(graphs, weights, tuned)
    else:
        lower_to_plain(*graphs)
    written = {}
    if tuned.block > 1 and not tuned.fused:  # the fused set shares this trial
        activations = {attribute(node, "activation") for graph in graphs for node in graph}
        name = tuned.name("trial")
        trial = build_trial(graphs[0], tuned.block, "HardSwish" in activations)
        ir.save(runtime.model_of(trial), folder / f"{name}.onnx")
        written[name] = Graph(f"{name}.onnx", None, (), ())
    for kind, graph, fed in zip(GRAPHS, graphs, weights, strict=True):
        narrow_splits(graph)
        model, name = runtime.model_of(graph), tuned.name(kind)
        model.metadata_props[WEIGHTS_KEY] = fed.listing()
        ir.save(model, folder / f"{name}.onnx")
        roles = ROLES | dict.fromkeys(fed.names(), "weight")
        ends = describe(graph, plain["forward"].inputs[0], roles)
        written[name] = Graph(f"{name}.onnx", plain[kind].weights, *ends)
    return written


def lower_to_blocks(graphs: list[ir.Graph], weights: list[WeightInputs], tuned: GraphSet) -> None:
    forward, backward, moments = graphs
    if tuned.fused:
        fuse_silus(forward)
        for graph in (backward, moments):
            fuse_sites(graph, *shape_of(forward.inputs[1]))
    for graph in graphs:
        split_sites(graph)
    prepare_late(backward)
    add_moments(backward, moments)
    drop_unread(*graphs)
    block_channels(graphs, weights, tuned.block)
    for graph in graphs:
        fuse_blocked(graph)
        repeat_numbers(graph)
    if not tuned.fused:
        join_sums(backward)
        join_sums(moments)


def _fault(
    folder: Path, written: Mapping[str, Graph], tuned: GraphSet, given: Arrays, expected: Arrays
) -> str | None:
    try:
        found = _results(folder, written, tuned, given)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        return f"they don't run ({first_line(error)})"
    for role, values in found:  # the moments come twice, from two graphs
        if not np.isfinite(expected[role]).all():
            return None  # the model's own fault, which `verify` words
        if not _agree(values, expected[role]):
            return f"they give another {role}"
    return None


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """In ever shorter beginnings too, since late layers' gradients can dwarf early ones'."""
    norm, floor = np.linalg.norm, 1e-6 * np.linalg.norm(expected)
    ends = [expected.size >> halvings for halvings in range(6) if expected.size >> halvings >= 16]
    return all(
        norm(found[:end] - expected[:end]) <= TOLERANCE * norm(expected[:end]) + floor
        for end in ends or [expected.size]
    )


def _results(
    folder: Path, graphs: Mapping[str, Graph], tuned: GraphSet | None, given: Arrays
) -> list[tuple[str, np.ndarray]]:
    """The role and values of every output that is not a saved activation."""
    options, known, results = runtime.quiet_options(), dict(given), []
    if tuned:
        tuned.prepare(options)
    for graph in (graphs[tuned.name(name) if tuned else name] for name in GRAPHS):
        session = CPU.open(str(folder / graph.file), options)
        weights: dict[str, Buffer] = {}
        cpu_graphs.load_weights(session, folder.joinpath, weights)
        known |= {name: buffer.host for name, buffer in weights.items()}
        known |= {t.name: np.linspace(-1, 1, t.size) for t in graph.inputs if t.name not in known}
        feed = {t.name: np.asarray(known[t.name], t.dtype).reshape(t.shape) for t in graph.inputs}
        names = [t.name for t in graph.outputs]
        known.update(zip(names, session.run(names, feed), strict=True))
        wanted = (t for t in graph.outputs if t.role != "saved")
        results += [(t.role, known[t.name].astype(np.float64).ravel()) for t in wanted]
    return results
