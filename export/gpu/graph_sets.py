"""Writes a bundle's two sets of graphs for CUDA. They read its weights files, and so add little."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edge_tta.errors import first_line
from edge_tta.formats.manifest import GRAPHS, Graph, Site, Tensor
from edge_tta.preprocessing import Preprocessing
from edge_tta.runtime.cuda_graphs import FUSED, STOCK, CudaSet

from ..gradients.walker import keep_what_is_read, walk_back
from ..graph import runtime
from ..graph.builder import shape_of
from ..graph.narrow_splits import narrow_splits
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

_NEW_ROLES = {PIXELS: "pixels", OF_MOMENTS: "sums", OF_GRADIENTS: "sums"}


def write_cuda_graphs(
    folder: Path,
    plain: Mapping[str, Graph],
    marked: ir.Graph,
    sites: Sequence[Site],
    preprocessing: Preprocessing,
    half: bool,
) -> dict[str, Graph]:
    """`marked` is from `with_marked_sites`, and is used up."""
    stock = {name: runtime.load(folder / plain[name].file).graph for name in (*GRAPHS, "frozen")}
    stored = [v.const_value for graph in stock.values() for v in graph.initializers.values()]
    for graph in stock.values():
        use_older_opset(graph)
    written = _write(folder, plain, STOCK, stock, preprocessing)
    try:
        fused = build_fused(marked, [site.channels for site in sites], plain, half)
    except Exception as error:  # the bundle is of use without them
        log.warning(
            "The bundle gets no fused graphs for CUDA, and so learns more slowly there (%s). "
            "Please report this as a bug.",
            first_line(error),
            exc_info=True,
        )
        return written
    _share_weights(fused.values(), stored)
    return written | _write(folder, plain, FUSED, fused, preprocessing)


def build_fused(
    forward: ir.Graph, channels: Sequence[int], plain: Mapping[str, Graph], half: bool
) -> dict[str, ir.Graph]:
    """Channels go last in float16 alone: without tensor cores, cuDNN prefers them first."""
    use_older_opset(forward)
    join_norms(forward)
    fuse(forward, channels_last=half)
    b = walk_back(forward, forward.outputs, forward.inputs[1:], fused_rules(channels_last=half))
    total_gradients(b, channels)
    backward, saved = keep_what_is_read(b)
    if half:
        saved = save_channels_last(forward, backward, saved)
    forward.outputs.extend(value for value in saved if value.producer())
    moments = build_moments(forward, channels)
    if half:
        interface = {name for name, t in _tensors(plain).items() if t.role != "saved"}
        halve({"forward": forward, "backward": backward}, interface)
    for graph, sums in ((forward, OF_MOMENTS), (backward, OF_GRADIENTS), (moments, OF_MOMENTS)):
        tidy(graph)
        spell_launches(graph, sums)
        runtime.infer_shapes(graph)
    return {"forward": forward, "backward": backward, "moments": moments}


def _tensors(plain: Mapping[str, Graph]) -> dict[str, Tensor]:
    return {t.name: t for name in GRAPHS for t in plain[name].inputs + plain[name].outputs}


def _share_weights(graphs: Iterable[ir.Graph], stored: Iterable[ir.TensorProtocol | None]) -> None:
    """Point each large constant at its copy in a weights file, if it has one."""
    files: dict[tuple[ir.DataType, int], list[ir.ExternalTensor]] = {}
    for tensor in stored:
        if isinstance(tensor, ir.ExternalTensor):
            files.setdefault((tensor.dtype, tensor.size), []).append(tensor)
    for value in (value for graph in graphs for value in graph.initializers.values()):
        tensor = value.const_value
        assert tensor is not None
        for copy in files.get((tensor.dtype, tensor.size), ()):
            if _holds(copy, tensor.numpy().ravel()):
                where = copy.location, copy.offset, copy.length, copy.dtype
                shape = ir.Shape(tensor.shape.numpy())
                value.const_value = ir.ExternalTensor(
                    *where, shape=shape, name=str(value.name), base_dir=copy.base_dir
                )
                break


def _holds(stored: ir.ExternalTensor, values: np.ndarray) -> bool:
    """Its first values settle most cases. Nothing is mapped, which would count as memory."""
    return all(
        np.fromfile(stored.path, values.dtype, part.size, "", stored.offset or 0).tobytes()
        == part.tobytes()
        for part in (values[:64], values)
    )


def _write(
    folder: Path,
    plain: Mapping[str, Graph],
    kind: CudaSet,
    graphs: Mapping[str, ir.Graph],
    preprocessing: Preprocessing,
) -> dict[str, Graph]:
    known = _tensors(plain)
    (image,) = (tensor for tensor in known.values() if tensor.role == "image")
    read = {value.name for name in GRAPHS[1:] for value in graphs[name].inputs}
    feed_pixels(graphs["forward"], preprocessing, str(image.layout), image.name in read)

    def describe(value: ir.Value) -> Tensor:
        assert value.name and value.dtype
        if value.name in known and known[value.name].role != "saved":
            return known[value.name]
        role = _NEW_ROLES.get(value.name, "saved")
        return Tensor(value.name, role, value.dtype.numpy().name, shape_of(value))

    written = {}
    for name, graph in graphs.items():
        use_provider_forms(graph)
        narrow_splits(graph)
        file = f"{kind.name(name)}.onnx"
        ir.save(runtime.model_of(graph), folder / file)
        ends = tuple(map(describe, graph.inputs)), tuple(map(describe, graph.outputs))
        written[kind.name(name)] = Graph(file, plain[name].weights, *ends, programs_of(graph))
    return written
