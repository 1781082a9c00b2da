"""Reading an ONNX file into a flat graph at an opset that the passes know."""

from __future__ import annotations

import logging
import os
from pathlib import Path, PureWindowsPath

import onnx
import onnx.defs
import onnx.version_converter
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from edge_tta.errors import EdgeTTAError, first_line

from ..graph.nodes import list_operators, operator_name
from .other_formats import lfs_pointer, other_format
from .zip_map import unzip

log = logging.getLogger("edge_tta")

OLDEST_OPSET = 7  # that ONNX Runtime runs
OPSET = 18  # the oldest that has every operator and form that the gradient rules write
DEVICE_OPSET = 23
MAX_BYTES = 2000 << 20  # converting an opset needs the whole model in one protobuf message


def read_onnx(path: Path) -> ir.Graph:
    """The graph's `meta["zipped"]` has the class names of each output that was a ZipMap,
    and its `meta["metadata"]` has the model's metadata.
    """
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise EdgeTTAError(
            f"{path} {problem}. A model is FILE.onnx, timm:NAME, hf:NAME or torchvision:NAME."
        )
    _check_size(path, [])
    not_a_model = EdgeTTAError(
        other_format(path) or f"{path} is not an ONNX model, or it is cut short. Copy it again."
    )
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise not_a_model from error
    opset = next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), None)
    if opset is None or not proto.graph.node:
        raise not_a_model
    _check_opset(path, opset)
    _load_weights(proto, path)
    zipped = unzip(proto.graph)
    try:
        graph = _flatten(_convert(proto, opset))
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise EdgeTTAError(
            f"{path} (opset {opset}) cannot be read as an opset {max(opset, OPSET)} model: "
            f"{first_line(error)}. Export it again with opset {OPSET}."
        ) from error
    _check_operators(graph)
    graph.meta["zipped"] = zipped
    graph.meta["metadata"] = {entry.key: entry.value for entry in proto.metadata_props}
    return graph


def _check_size(path: Path, weight_files: list[Path]) -> None:
    size = sum(file.stat().st_size for file in (path, *weight_files))
    if size > MAX_BYTES:
        raise EdgeTTAError(
            f"{path} takes {size >> 20:,} MB with its weights, and the limit is "
            f"{MAX_BYTES >> 20:,} MB. Export a smaller model."
        )


def _check_opset(path: Path, opset: int) -> None:
    if opset < OLDEST_OPSET:
        raise EdgeTTAError(
            f"{path} has opset {opset}, and ONNX Runtime starts at {OLDEST_OPSET}. "
            "Export it again with a later one."
        )
    if opset > DEVICE_OPSET:
        log.warning(
            "The model has opset %d, and so will the bundle. ONNX Runtime 1.23, as on JetPack 6, "
            "stops at %d.",
            opset,
            DEVICE_OPSET,
        )


def _load_weights(proto: onnx.ModelProto, path: Path) -> None:
    graph = proto.graph
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    _check_size(path, [_weight_file(path, name) for name in sorted(names)])
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise EdgeTTAError(
            f"The weights of {path} cannot be read: {first_line(error)}. "
            "Put a whole copy of the weight file beside the model."
        ) from error


def _weight_file(model: Path, name: str) -> Path:
    file = model.parent / name
    target = Path(os.path.realpath(file))  # `resolve` raises on a link to itself
    if PureWindowsPath(name).anchor or not target.is_relative_to(model.parent.resolve()):
        raise EdgeTTAError(
            f"{model} keeps its weights in {name}, which leads outside the model's folder. Save "
            "the model with its weights beside it, as a file and not as a link."
        )
    if not file.is_file():
        raise EdgeTTAError(
            f"{model} keeps its weights in {name}, which is missing. Put it beside the model."
        )
    if problem := lfs_pointer(file):
        raise EdgeTTAError(problem)
    return file


def _convert(proto: onnx.ModelProto, opset: int) -> ir.Model:
    # Before opset 14, extra outputs are what marks training mode, and the converter refuses them.
    training = set()
    for node in proto.graph.node if opset < 14 else ():
        if node.op_type == "BatchNormalization" and any(node.output[1:]):
            training.add(node.output[0])
            del node.output[1:]
    if opset < OPSET:
        proto = onnx.version_converter.convert_version(proto, OPSET)
    for node in proto.graph.node:
        if training.intersection(node.output):
            node.attribute.append(onnx.helper.make_attribute("training_mode", 1))
    return ir.from_proto(proto)


def _flatten(model: ir.Model) -> ir.Graph:
    ir.passes.Sequential(
        common.InlinePass(),
        common.RemoveInitializersFromInputsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.TopologicalSortPass(),
    )(model)
    return model.graph


def _check_operators(graph: ir.Graph) -> None:
    """ONNX Runtime would name only the first."""
    unknown = [
        operator_name(node)
        for node in graph
        if node.domain != "com.microsoft"
        and node.op_type != "SimplifiedLayerNormalization"  # ONNX Runtime's, in ONNX's domain
        and not onnx.defs.has(node.op_type, node.domain)
    ]
    if unknown:
        raise EdgeTTAError(
            f"The model uses custom operators: {list_operators(unknown)}. "
            "Export it again with standard ONNX operators, from before any optimiser ran."
        )
