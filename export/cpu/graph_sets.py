"""Rewrites a bundle's float32 graphs for CPUs. They read its weights files, and so add little."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from edge_tta.errors import first_line
from edge_tta.formats.manifest import GRAPHS, Graph, Tensor
from edge_tta.kernels import Buffer
from edge_tta.runtime import cpu_graphs
from edge_tta.runtime.cpu import CPU
from edge_tta.runtime.cpu_graphs import WEIGHTS_KEY, GraphSet

from ..graph import runtime
from ..graph.builder import attribute, has_body, made_by, shape_of
from ..graph.tidy import tidy
from .add_moments import add_moments
from .block_channels import block_channels
from .blocked_trial import build_trial
from .fuse_blocked import fuse_blocked
from .fuse_sites import fuse_sites
from .join_sums import join_sums
from .prepare_late import prepare_late
from .repeat_numbers import repeat_numbers
from .share_matrices import FEWEST_SHARED_BYTES, matrix_bytes, pair_products, share_matrices
from .weight_inputs import WeightInputs

log = logging.getLogger("edge_tta")

FEWEST_SITE_VALUES = 500_000  # with fewer, blocks save well under a millisecond
# Of a result's length. A few activations always round to the other side of a kink.
TOLERANCE = 0.1


def write_cpu_graphs(
    folder: Path, plain: Mapping[str, Graph], image: np.ndarray, affine: np.ndarray, share: float
) -> dict[str, Graph]:
    """`share` is that of `pair_products`. The sets that this machine can run are checked."""
    written: dict[str, Graph] = {}
    sets = _sets_that_pay(folder, plain, share)
    for tuned in sets:
        written |= _write_set(folder, plain, tuned, share)
    usable = cpu_graphs.usable_sets(written, folder.joinpath)
    expected = dict(_results(folder, plain, None, image, affine)) if usable else {}
    for tuned in reversed(usable):  # a fault of the unfused set is one of all sets
        if fault := _fault(folder, written, tuned, image, affine, expected):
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


def _sets_that_pay(folder: Path, plain: Mapping[str, Graph], share: float) -> list[GraphSet]:
    forward = ir.load(folder / plain["forward"].file).graph
    if any(map(has_body, forward)):
        return []
    sites = (node.inputs[0] for node in forward if node.op_type == "BatchNormalization")
    values = sum(math.prod(shape_of(x)) for x in sites if made_by(x, "Conv"))
    blocks = [16, 8] if values >= FEWEST_SITE_VALUES else []
    sets = [GraphSet(block, fused) for block in blocks for fused in (False, True)]
    if share * matrix_bytes(forward) >= FEWEST_SHARED_BYTES:
        sets.append(GraphSet(1))
    return sets


def _write_set(
    folder: Path, plain: Mapping[str, Graph], tuned: GraphSet, share: float
) -> dict[str, Graph]:
    models = [runtime.load(folder / plain[name].file) for name in GRAPHS]
    graphs = [model.graph for model in models]
    weights = [WeightInputs(graph) for graph in graphs]
    share_matrices(graphs, weights, pair_products(graphs[0], graphs[1], share))
    for graph in graphs:
        tidy(graph)
    if tuned.block > 1:
        _block(graphs, weights, tuned)
    written = {}
    if tuned.block > 1 and not tuned.fused:  # the fused set shares this trial
        activations = {attribute(node, "activation") for graph in graphs for node in graph}
        name = tuned.name("trial")
        trial = build_trial(graphs[0], tuned.block, "HardSwish" in activations)
        ir.save(runtime.model_of(trial), folder / f"{name}.onnx")
        written[name] = Graph(f"{name}.onnx", None, (), ())
    for kind, model, fed in zip(GRAPHS, models, weights, strict=True):
        name = tuned.name(kind)
        model.metadata_props[WEIGHTS_KEY] = fed.listing()
        ir.save(model, folder / f"{name}.onnx")
        written[name] = _describe(model.graph, f"{name}.onnx", plain, kind, fed)
    return written


def _block(graphs: list[ir.Graph], weights: list[WeightInputs], tuned: GraphSet) -> None:
    forward, backward, moments = graphs
    prepare_late(backward)
    add_moments(backward, moments)
    if tuned.fused:
        fuse_sites(forward, backward, moments)
    block_channels(graphs, weights, tuned.block)
    for graph in graphs:
        fuse_blocked(graph)
        repeat_numbers(graph)
    if not tuned.fused:
        join_sums(backward)
        join_sums(moments)


def _describe(
    graph: ir.Graph, file: str, plain: Mapping[str, Graph], kind: str, weights: WeightInputs
) -> Graph:
    known = {t.name: t for each in plain.values() for t in each.inputs + each.outputs}
    fed = weights.names()

    def describe(value: ir.Value) -> Tensor:
        role = "weight" if value.name in fed else "saved"
        name = str(value.name)
        return known.get(name) or Tensor(name, role, "float32", shape_of(value))

    inputs, outputs = map(describe, graph.inputs), map(describe, graph.outputs)
    return Graph(file, plain[kind].weights, tuple(inputs), tuple(outputs))


def _fault(
    folder: Path,
    written: Mapping[str, Graph],
    tuned: GraphSet,
    image: np.ndarray,
    affine: np.ndarray,
    expected: Mapping[str, np.ndarray],
) -> str | None:
    try:
        found = _results(folder, written, tuned, image, affine)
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
    folder: Path,
    graphs: Mapping[str, Graph],
    tuned: GraphSet | None,
    image: np.ndarray,
    affine: np.ndarray,
) -> list[tuple[str, np.ndarray]]:
    """The role and values of every output that is not a saved activation."""
    given, results = {"image": image, "affine": affine}, []
    made: dict[str, np.ndarray] = {}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if tuned:
        tuned.prepare(options)
    for graph in (graphs[tuned.name(name) if tuned else name] for name in GRAPHS):
        session = CPU.open(str(folder / graph.file), options)
        weights: dict[str, Buffer] = {}
        cpu_graphs.load_weights(session, folder.joinpath, weights)
        feed = {}
        for t in graph.inputs:
            if t.role == "weight":
                values = weights[t.name].host
            else:
                values = (
                    made[t.name]
                    if t.name in made
                    else given.get(t.role, np.linspace(-1, 1, t.size))
                )
            feed[t.name] = np.asarray(values, t.dtype).reshape(t.shape)
        names = [t.name for t in graph.outputs]
        made.update(zip(names, session.run(names, feed), strict=True))
        wanted = (t for t in graph.outputs if t.role != "saved")
        results += [(t.role, made[t.name].astype(np.float64).ravel()) for t in wanted]
    return results
