"""From a source graph to the graphs of a bundle."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Graph, Site, Tensor

from .backward.mask_early import mask_early
from .backward.memory_plan import Plan, list_plans
from .backward.merge_steps import merge_steps
from .backward.moments import build_moments
from .backward.recompute import Recomputation
from .backward.scale_weights import scale_weights
from .backward.sum_promptly import sum_promptly
from .canonical.single_image import single_image
from .canonical.spell_norms import spell_norms
from .canonical.tidy_quantisers import tidy_quantisers
from .canonical.unfuse import unfuse
from .canonical.unpack_sequences import unpack_sequences
from .canonical.widen_floats import widen_floats
from .cpu.graph_sets import write_cpu_graphs
from .frozen import source_affine, write_frozen
from .gpu.fuse import with_marked_sites
from .gpu.halve import halve
from .gradients import differentiate
from .graph import runtime
from .graph.builder import has_body, shape_of
from .graph.fold_constants import fold_constants
from .graph.narrow_splits import narrow_splits
from .graph.quantisation import is_quantised
from .graph.tidy import tidy
from .sites.depth import count_lower_sites
from .sites.feed_affine import feed_affine
from .sites.find_sites import FoundSite, find_sites
from .sites.folded_sites import add_folded_sites
from .sites.integer_convolutions import count_convolutions, find_integer_sites, fuse_integer_sites
from .sites.limit_sites import limit_sites
from .tasks.expose_head import Head, expose_head

BACKWARD_PASSES = (scale_weights, mask_early, merge_steps, sum_promptly)

_ROLES = ("affine", "logits", "feature", "moments")
_ROLE_OF_NAME = {
    f"edge_tta/{role}{suffix}": role + suffix for role in _ROLES for suffix in ("", "_gradient")
}


@dataclass(frozen=True)
class Compiled:
    graphs: dict[str, Graph]
    sites: tuple[Site, ...]
    arrays: dict[str, np.ndarray]
    classes: int
    head: Head
    precision: str  # the coarser of the source's and the bundle's: float32, float16 or int8
    integer_convolutions: int
    float_convolutions: tuple[str, ...]
    limited_by: tuple[str, ...]
    marked: ir.Graph | None  # for `write_cuda_graphs`, if the model can have those


def compile_graphs(
    graph: ir.Graph,
    batch: np.ndarray,
    layout: str,
    folder: Path,
    choose: Callable[[Iterator[Plan]], Plan] = next,
    half: bool = False,
) -> Compiled:
    """Rewrite `graph` into the forward graph, derive the others, and write them to `folder`.

    `batch` is what the source takes: one image, or copies of it. `choose` picks a memory plan.
    """
    image = batch[:1] if layout.startswith("N") else batch
    precision = _standardise(graph, batch, image)
    if half and precision == "int8":
        raise EdgeTTAError("A quantised model is smaller than fp16 already. Leave out --precision.")
    head = expose_head(graph)
    sites, limited_by = limit_sites(graph, add_folded_sites(graph, find_sites(graph)))
    # Depth is a property of the source's structure, so it is read before the affine is fed in.
    lower_sites = count_lower_sites(graph, sites)
    for_cuda = precision != "int8" and not any(map(has_body, graph))
    marked = with_marked_sites(graph, sites) if for_cuda else None
    pieces = feed_affine(graph, sites)

    backward, needed = differentiate(graph, graph.outputs, pieces, "edge_tta/affine_gradient")
    plan = choose(list_plans(graph, needed))
    integer_sites = find_integer_sites(sites)
    recomputation = Recomputation(graph, integer_sites, plan.recomputed)
    sampled = [recomputation.sampled(site) for site in sites]
    moments, measured = build_moments(graph, sampled, plan.recomputed)
    saved = recomputation.rewire(backward, needed) + recomputation.rewire(moments, measured)
    for tune in BACKWARD_PASSES:
        tidy(backward)
        tune(backward)
    graph.outputs.extend(value for value in dict.fromkeys(saved) if value not in graph.inputs)
    fuse_integer_sites(graph, list(integer_sites.values()))

    graphs = {"forward": graph, "backward": backward, "moments": moments}
    image_name = str(graph.inputs[0].name)
    if half:
        halve(graphs, {image_name, *_ROLE_OF_NAME})
        precision = "float16"
    written = {
        name: _write(each, folder / f"{name}.onnx", image_name, layout)
        for name, each in graphs.items()
    }
    described = tuple(
        Site(site.name, site.kind, site.scale.size, site.epsilon, top=index >= lower_sites)
        for index, site in enumerate(sites)
    )
    arrays = _source_arrays(sites)
    affine = source_affine(described, arrays)
    if not half and precision != "int8":
        written |= write_cpu_graphs(folder, written, image, affine, plan.shared)
    written["frozen"] = write_frozen(folder, written["forward"], affine)
    return Compiled(
        written,
        described,
        arrays,
        shape_of(graph.outputs[0])[0],
        head,
        precision,
        *count_convolutions(graph),
        limited_by,
        marked,
    )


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


def _write(graph: ir.Graph, path: Path, image_name: str, layout: str) -> Graph:
    def describe(value: ir.Value) -> Tensor:
        assert value.name and value.dtype
        dtype, shape = value.dtype.numpy().name, shape_of(value)
        if value.name == image_name:
            return Tensor(value.name, "image", dtype, shape, layout)
        return Tensor(value.name, _ROLE_OF_NAME.get(value.name, "saved"), dtype, shape)

    tidy(graph)
    narrow_splits(graph)
    weights = runtime.save(graph, path)
    inputs, outputs = map(describe, graph.inputs), map(describe, graph.outputs)
    return Graph(path.name, weights, tuple(inputs), tuple(outputs))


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
