"""Writes a bundle's two sets of graphs for CUDA. They read its weights files, and so add little."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from edge_tta.errors import first_line
from edge_tta.formats.manifest import GRAPHS, Graph, Manifest
from edge_tta.preprocessing import Preprocessing
from edge_tta.runtime.cuda_graphs import FUSED, STOCK, CudaSet

from ..backward.walker import keep_what_is_read, walk_back
from ..graph import runtime
from ..graph.describe import ROLES, describe
from ..graph.narrow_splits import narrow_splits
from ..graph.rewrite import rewrite_nodes
from ..graph.share_weights import share_weights
from ..graph.sums import SUM_OF_PRODUCTS, spell_sum_of_products
from ..graph.tidy import tidy
from .feed_pixels import PIXELS, feed_pixels
from .fuse import fuse
from .halve import halve
from .launches import programs_of, spell_launches
from .layout import save_channels_last
from .norms import join_norms
from .older_opset import use_older_opset
from .provider_forms import use_provider_forms
from .rules import fused_rules
from .sums import OF_GRADIENTS, OF_MOMENTS, build_moments, total_gradients

log = logging.getLogger("edge_tta")

_ROLES = ROLES | {PIXELS: "pixels", OF_MOMENTS: "sums", OF_GRADIENTS: "sums"}


def write_cuda_graphs(
    folder: Path, plain: Mapping[str, Graph], marked: ir.Graph, manifest: Manifest, half: bool
) -> dict[str, Graph]:
    """`marked` is the forward graph with its Site nodes, and is used up."""
    stock = {name: ir.load(folder / plain[name].file).graph for name in (*GRAPHS, "frozen")}
    for graph in stock.values():
        runtime.infer_shapes(graph)
        use_older_opset(graph)
    written = _write(folder, plain, STOCK, stock, manifest.preprocessing)
    try:
        fused = build_fused(marked, [site.channels for site in manifest.sites], half)
    except Exception as error:  # the bundle is of use without them
        log.warning(
            "The bundle gets no fused graphs for CUDA, and so learns more slowly there (%s). "
            "Please report this as a bug.",
            first_line(error),
            exc_info=True,
        )
        return written
    for graph in fused.values():
        share_weights(graph, *(folder / plain[name].file for name in GRAPHS))
    return written | _write(folder, plain, FUSED, fused, manifest.preprocessing)


def build_fused(forward: ir.Graph, channels: Sequence[int], half: bool) -> dict[str, ir.Graph]:
    """Channels go last in float16 alone: without tensor cores, cuDNN prefers them first."""
    tidy(forward)
    use_older_opset(forward)
    join_norms(forward)
    fuse(forward, channels_last=half)
    b = walk_back(forward, forward.outputs, forward.inputs[1:], fused_rules(channels_last=half))
    total_gradients(b, channels)
    backward, saved = keep_what_is_read(b)
    rewrite_nodes(backward, "gpu/sums", {SUM_OF_PRODUCTS: spell_sum_of_products})
    if half:
        saved = save_channels_last(forward, backward, saved)
    forward.outputs.extend(value for value in saved if value.producer())
    moments = build_moments(forward, channels)
    if half:
        halve({"forward": forward, "backward": backward})
    for graph, sums in ((forward, OF_MOMENTS), (backward, OF_GRADIENTS), (moments, OF_MOMENTS)):
        tidy(graph)
        spell_launches(graph, sums)
        runtime.infer_shapes(graph)
    return {"forward": forward, "backward": backward, "moments": moments}


def _write(
    folder: Path,
    plain: Mapping[str, Graph],
    kind: CudaSet,
    graphs: Mapping[str, ir.Graph],
    preprocessing: Preprocessing,
) -> dict[str, Graph]:
    image = plain["forward"].inputs[0]
    read = {value.name for name in GRAPHS[1:] for value in graphs[name].inputs}
    feed_pixels(graphs["forward"], preprocessing, str(image.layout), image.name in read)
    written = {}
    for name, graph in graphs.items():
        use_provider_forms(graph)
        narrow_splits(graph)
        file = f"{kind.name(name)}.onnx"
        ir.save(runtime.model_of(graph), folder / file)
        ends = describe(graph, image, _ROLES)
        written[kind.name(name)] = Graph(file, plain[name].weights, *ends, programs_of(graph))
    return written
