"""Make the forward graph take a picture's bytes, and normalise them itself."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.preprocessing import Preprocessing

from ..graph.builder import Builder, shaped
from ..graph.nodes import shape_of
from .layout import TO_FIRST

PIXELS = "edge_tta/pixels"


def feed_pixels(
    forward: ir.Graph, preprocessing: Preprocessing, layout: str, is_saved: bool
) -> None:
    """The input is what `Preprocessing.pixels` gives. `is_saved`: another graph reads the image."""
    image, b = forward.inputs[0], Builder(forward, "gpu/pixels")
    assert image.dtype is not None
    order = slice(None, None, -1 if preprocessing.order == "BGR" else 1)
    mean, std = (np.array(each)[order] for each in (preprocessing.mean, preprocessing.std))
    pixels = b.input(PIXELS, [1, *preprocessing.size, mean.size], ir.DataType.UINT8)
    values = b.op("Cast", pixels, to=ir.DataType.FLOAT)
    values = b.op("Mul", values, (1 / (255 * std)).astype(np.float32))
    if mean.any():
        values = b.op("Add", values, (-mean / std).astype(np.float32))
    if image.dtype.is_integer():
        values = b.op("Clip", b.op("Round", values), float(image.dtype.min), float(image.dtype.max))
    if layout not in ("NHWC", "HWC"):
        values = b.op("Transpose", values, perm=list(TO_FIRST))
    if len(layout) < 4:
        values = b.reshape(values, shape_of(image))
    if image.dtype != ir.DataType.FLOAT:
        values = b.op("Cast", values, to=image.dtype)

    image.replace_all_uses_with(shaped(values, shape_of(image), image.dtype))
    forward.inputs.remove(image)
    if is_saved:
        values.name = image.name
        forward.outputs.append(values)
    forward.sort()
