"""Find what the image input takes, and give it a fixed shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError

from ..graph.nodes import attribute, constant_of, data_inputs, made_by
from ..graph.quantisation import Grid

MAX_BATCH = 128  # export holds every activation of one run on the whole batch
_DTYPES = ("float32", "float16", "float64", "uint8", "int8")
_LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "NHW")
_TAKE_CHANNELS_FIRST = (
    *("Conv", "FusedConv", "ConvInteger", "QLinearConv", "BatchNormalization"),
    *("InstanceNormalization", "GroupNormalization", "MaxPool", "AveragePool", "SpaceToDepth"),
)
_MOVE_AXES = ("Transpose", "Reshape", "Flatten", "Squeeze", "Einsum", "MatMul")


@dataclass(frozen=True)
class ImageInput:
    layout: str
    dtype: str
    batch: int
    channels: int
    size: tuple[int, int] | None  # None where the model leaves it open
    grid: Grid | None  # the real values that an integer input stands for, if the model says

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        sizes = {"N": self.batch, "C": self.channels, "H": height, "W": width}
        return tuple(sizes[axis] for axis in self.layout)

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


def find_input(graph: ir.Graph, asked: str | None = None) -> ImageInput:
    """`asked` is the user's layout, NCHW or NHWC."""
    if len(graph.inputs) != 1:
        names = ", ".join(str(value.name) for value in graph.inputs)
        raise EdgeTTAError(
            f"The model has {len(graph.inputs)} inputs ({names}). "
            "Export it with the image as its only input."
        )
    image = graph.inputs[0]
    dtype = image.dtype.numpy().name if image.dtype and not image.dtype.is_string() else None
    if dtype not in _DTYPES:
        raise EdgeTTAError(
            f"The model's input is {image.dtype}. Export it to take pixels as one of "
            f"{', '.join(_DTYPES)}."
        )
    dims = [dim if isinstance(dim, int) and dim > 0 else None for dim in image.shape or [0] * 4]
    layout = _asked_layout(asked, dims) if asked else _own_layout(image, dims)
    if layout is None:
        raise EdgeTTAError(
            f"The model's input has shape {image.shape}, which is no image. "
            "edge-tta adapts models that take [N, C, H, W] or [N, H, W, C], with C 1 or 3."
        )
    sizes = dict(zip(layout, dims, strict=True))
    height, width = sizes["H"], sizes["W"]
    size = (height, width) if height and width else None
    batch, channels = sizes.get("N") or 1, sizes.get("C", 1) or _open_channels(image)
    if batch > MAX_BATCH:
        raise EdgeTTAError(
            f"The model takes a fixed batch of {batch}, and the limit is {MAX_BATCH}. "
            "Export it with a batch of 1, or an open one."
        )
    return ImageInput(layout, dtype, batch, channels, size, _grid(graph))


def fix_input(graph: ir.Graph, shape: tuple[int, ...]) -> None:
    graph.inputs[0].shape = ir.Shape(shape)
    # Stored shapes describe the batch and size that the model was saved with.
    for node in graph:
        for value in node.outputs:
            value.shape = None


def _asked_layout(asked: str, dims: list[int | None]) -> str:
    layout = asked[1:] if len(dims) == 3 else asked
    if len(dims) != len(layout) or dims[layout.index("C")] not in (1, 3, None):
        shape = ", ".join(str(dim or "?") for dim in dims)
        raise EdgeTTAError(
            f"The model's input has shape [{shape}], which is not {asked}. Leave out --layout."
        )
    return layout


def _own_layout(image: ir.Value, dims: list[int | None]) -> str | None:
    if len(dims) != 4:
        return next((layout for layout in _LAYOUTS if _fits(layout, dims)), None)
    fixed = [layout for layout in _LAYOUTS if _fits(layout, dims)]
    possible = fixed or [each for each in ("NCHW", "NHWC") if dims[each.index("C")] is None]
    if len(possible) < 2:
        return next(iter(possible), None)
    shown = {_layout_read_by(node) for node in _first_layers(image)} - {None}
    if len(shown) != 1:
        raise EdgeTTAError(
            "Neither the input's shape nor the graph shows whether the model takes its channels "
            "first or last. Pass --layout nchw or --layout nhwc."
        )
    return shown.pop()


def _first_layers(image: ir.Value) -> list[ir.Node]:
    """The first nodes on each path from the image that tell its axes apart."""
    found, seen, pending = [], set(), [image]
    while pending:
        value = pending.pop()
        for node in value.consumers():
            if node not in seen and value in data_inputs(node):
                seen.add(node)
                if node.op_type in _TAKE_CHANNELS_FIRST + _MOVE_AXES:
                    found.append(node)
                else:
                    pending.extend(node.outputs)
    return found


def _layout_read_by(node: ir.Node) -> str | None:
    if node.op_type == "Transpose" and tuple(attribute(node, "perm", ())) == (0, 3, 1, 2):
        return "NHWC"
    return "NCHW" if node.op_type in _TAKE_CHANNELS_FIRST else None


def _open_channels(image: ir.Value) -> int:
    """Grey, if the image goes straight to a convolution that takes one channel."""
    for node in image.consumers():
        if node.op_type in ("Transpose", "Cast", "Identity"):
            return _open_channels(node.outputs[0])
        if node.op_type == "Conv" and (weights := constant_of(node.inputs[1])) is not None:
            return 1 if weights.shape[1] * attribute(node, "group", 1) == 1 else 3
    return 3


def _fits(layout: str, dims: list[int | None]) -> bool:
    if len(dims) != len(layout):
        return False
    if layout == "CHW":  # [1, H, W] reads the same as NHW
        return dims[0] == 3
    return "C" not in layout or dims[layout.index("C")] in (1, 3)


def _grid(graph: ir.Graph) -> Grid | None:
    for node in graph:
        if node.op_type in ("DequantizeLinear", "QLinearConv"):
            value = node.inputs[0]
            while moved := made_by(value, "Transpose", "Reshape", "Identity"):
                value = moved.inputs[0]
            if value is graph.inputs[0]:
                return Grid.of(node)
    return None
