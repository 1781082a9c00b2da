"""From a source graph to the graphs of a bundle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Graph, Site, Tensor

from .backward.find_tail import past_last_gradient
from .backward.limit_sites import limit_sites
from .backward.mask_early import mask_early
from .backward.memory_plan import USUAL_SHARE, Choose, Plan, list_plans
from .backward.merge_steps import merge_steps
from .backward.moments import build_moments
from .backward.recompute import Recomputation
from .backward.walker import differentiate
from .canonical.merge_frozen_norms import merge_frozen_norms
from .canonical.single_image import single_image
from .canonical.spell_norms import spell_norms
from .canonical.tidy_quantisers import tidy_quantisers
from .canonical.unfuse import unfuse
from .canonical.unpack_sequences import unpack_sequences
from .canonical.widen_floats import widen_floats
from .cpu.share_matrices import pays_to_share
from .gpu.halve import halve
from .graph import runtime
from .graph.builder import copy_of
from .graph.describe import describe
from .graph.fold_constants import fold_constants
from .graph.narrow_splits import narrow_splits
from .graph.nodes import has_body, shape_of
from .graph.quantisation import is_quantised
from .graph.tidy import tidy
from .plain.lower import lower_to_plain
from .sites.depth import count_lower_sites
from .sites.find_sites import FoundSite, find_sites
from .sites.folded_sites import add_folded_sites
from .sites.integer_convolutions import count_convolutions, find_integer_sites, fuse_integer_sites
from .sites.site_nodes import mark_sites
from .tasks.choose_task import Purpose
from .tasks.cut_selection import cut_selection
from .tasks.expose_head import Head, expose_head, expose_labels
from .tasks.join_outputs import join_outputs


@dataclass(frozen=True)
class Compiled:
    graphs: dict[str, Graph]
    sites: tuple[Site, ...]
    arrays: dict[str, np.ndarray]
    logits: int
    head: Head
    precision: str  # the coarser of the source's and the bundle's: float32, float16 or int8
    integer_convolutions: int
    float_convolutions: tuple[str, ...]
    limited_by: tuple[str, ...]
    for_cpus: list[ir.Graph] | None  # with their site nodes, if the model can have such sets
    for_cuda: ir.Graph | None  # the forward graph alone
    plan: Plan


def compile_graphs(
    graph: ir.Graph,
    batch: np.ndarray,
    layout: str,
    purpose: Purpose,
    folder: Path,
    choose: Choose = next,
    half: bool = False,
) -> Compiled:
    """Rewrite `graph` into the forward graph, derive the others, and write them to `folder`.

    `batch` is what the source takes: one image, or copies of it. `choose` picks a memory plan.
    """
    image = batch[:1] if layout.startswith("N") else batch
    task, joins = purpose.task, purpose.takes_every_output
    selection = cut_selection(graph, batch, len(image) == len(batch)) if joins else None
    precision = _standardise(graph, batch, image)
    if half and precision == "int8":
        raise EdgeTTAError("A quantised model is smaller than fp16 already. Leave out --precision.")
    if task != "classify":  # whose sites are part of the identities that states name
        merge_frozen_norms(graph)
    if selection:
        head = join_outputs(graph, image, selection, past_last_gradient(graph), task == "raw")
    else:
        head = expose_head(graph) if task == "classify" else expose_labels(graph)
    sites, limited_by = limit_sites(graph, add_folded_sites(graph, find_sites(graph)))
    # Depth is a property of the source's structure, so it is read before the sites are marked.
    lower_sites = count_lower_sites(graph, sites)
    pieces = mark_sites(graph, sites)
    for_cuda = copy_of(graph) if precision != "int8" and not any(map(has_body, graph)) else None
    graphs, plan = derive_graphs(graph, sites, pieces, choose)
    for_cpus = [*map(copy_of, graphs.values())] if precision != "int8" and not half else None

    lower_to_plain(*graphs.values())
    if half:
        halve(graphs)
        precision = "float16"
    value = graph.inputs[0]
    assert value.name and value.dtype
    taken = Tensor(value.name, "image", value.dtype.numpy().name, shape_of(value), layout)
    written = {}
    for name, each in graphs.items():
        narrow_splits(each)
        weights = runtime.save(each, folder / f"{name}.onnx")
        written[name] = Graph(f"{name}.onnx", weights, *describe(each, taken))
    described = tuple(
        Site(site.name, site.kind, site.scale.size, site.epsilon, top=index >= lower_sites)
        for index, site in enumerate(sites)
    )
    return Compiled(
        written,
        described,
        _source_arrays(sites),
        shape_of(graph.outputs[0])[0],
        head,
        precision,
        *count_convolutions(graph),
        limited_by,
        for_cpus,
        for_cuda,
        plan,
    )


def derive_graphs(
    forward: ir.Graph,
    sites: Sequence[FoundSite],
    pieces: Sequence[ir.Value],
    choose: Choose = next,
) -> tuple[dict[str, ir.Graph], Plan]:
    """The three graphs, in which a site, its gradient and its moments are still one node each."""
    backward, needed = differentiate(forward, forward.outputs, pieces, "edge_tta/affine_gradient")
    plan = choose(list_plans(forward, needed, pays_to_share(forward, USUAL_SHARE)))
    integer_sites = find_integer_sites(sites)
    recomputation = Recomputation(forward, integer_sites, plan.recomputed)
    sampled = [recomputation.sampled(site) for site in sites]
    moments, measured = build_moments(forward, sampled, plan.recomputed)
    saved = recomputation.rewire(backward, needed) + recomputation.rewire(moments, measured)
    forward.outputs.extend(value for value in dict.fromkeys(saved) if value not in forward.inputs)
    fuse_integer_sites(forward, list(integer_sites.values()))
    graphs = {"forward": forward, "backward": backward, "moments": moments}
    for graph in graphs.values():
        tidy(graph)
    mask_early(backward)
    merge_steps(backward)
    return graphs, plan


def _standardise(graph: ir.Graph, batch: np.ndarray, image: np.ndarray) -> str:
    """Leave one form of each thing, for one image, with all shapes known. Returns the precision."""
    halved = widen_floats(graph)
    unfuse(graph)
    if len(image) < len(batch):
        single_image(graph, batch)
    else:
        fold_constants(graph, image)
    for rewrite in (unpack_sequences, tidy_quantisers, spell_norms):
        if rewrite(graph):
            fold_constants(graph, image)
    return "int8" if is_quantised(graph) else "float16" if halved else "float32"


def _source_arrays(sites: list[FoundSite]) -> dict[str, np.ndarray]:
    statistics = [
        np.repeat([[0.0], [1.0]], site.scale.size, axis=1)
        if site.statistics is None
        else site.statistics
        for site in sites
    ]
    return {
        "theta0": np.concatenate([v.ravel() for site in sites for v in (site.scale, site.shift)]),
        "statistics": np.concatenate(statistics, axis=1, dtype=np.float32),
    }
