"""`edge_tta.methods.auto.levels.stretch` as ONNX nodes, for a baked file."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.formats.manifest import Tensor
from edge_tta.methods.auto.levels import BRIGHTNESS, DEVIATION, FLAT_AT, FLAT_FROM, LARGEST_GAIN
from edge_tta.preprocessing import Preprocessing

from ..graph.builder import Builder


def stretched(b: Builder, image: ir.Value, tensor: Tensor, settings: Preprocessing) -> ir.Value:
    """The model's input for the stretched picture, from its input for the picture itself."""
    order = -1 if settings.order == "BGR" else 1
    black, step = (
        255 * np.array(values[::order], np.float32).reshape(-1, 1)
        for values in (settings.mean, settings.std)
    )
    # As one row for each channel, since reducing and broadcasting are slow over a last axis of 3.
    last, channels = tensor.layout in ("NHWC", "HWC"), len(settings.mean)
    rows = b.op("Reshape", image, [-1, channels] if last else [channels, -1])
    values = b.op("Cast", b.op("Transpose", rows) if last else rows, to=ir.DataType.FLOAT)
    pixels = b.op("Round", b.op("Add", b.op("Mul", values, step), black))
    inside = None
    if settings.pad:  # as the input gives the bars' colour, since an integer one rounds it
        bar = settings.normalise(np.array([[settings.pad[::-1]]], np.uint8), dtype=tensor.dtype)
        inside = _between_bars(b, pixels, np.rint(bar.reshape(-1, 1) * step + black), settings)

    def mean_of(values: ir.Value) -> ir.Value:
        if inside is None:
            return b.op("ReduceMean", values, [1])
        total = b.op("ReduceSum", b.op("Mul", values, inside), [1])
        return b.op("Div", total, b.op("Max", b.op("ReduceSum", inside, [1]), 1.0))

    mean = mean_of(pixels)
    centred = b.op("Sub", pixels, mean)

    variance = b.op("ReduceMean", mean_of(b.op("Mul", centred, centred)))
    deviation = b.op("Max", b.op("Sqrt", variance), DEVIATION / LARGEST_GAIN)
    flatness = b.op("Div", b.op("Sub", FLAT_FROM, deviation), FLAT_FROM - FLAT_AT)
    shortfall = b.op("Sub", b.op("Div", DEVIATION, deviation), 1.0)
    gain = b.op("Add", b.op("Mul", b.op("Clip", flatness, 0.0, 1.0), shortfall), 1.0)
    dimness = b.op("Div", BRIGHTNESS, b.op("Max", b.op("ReduceMean", mean), 1.0))
    exposure = b.op("Min", b.op("Max", dimness, 1.0), gain)

    result = b.op("Add", b.op("Mul", centred, gain), b.op("Mul", mean, exposure))
    change = b.op("Sub", b.op("Clip", b.op("Round", result), 0.0, 255.0), pixels)
    if inside is not None:
        change = b.op("Mul", change, inside)
    values = b.op("Add", values, b.op("Div", change, step))
    if np.dtype(tensor.dtype).kind != "f":
        ends = np.iinfo(tensor.dtype)
        values = b.op("Clip", b.op("Round", values), float(ends.min), float(ends.max))
    rows = b.op("Cast", values, to=image.dtype)
    return b.op("Reshape", b.op("Transpose", rows) if last else rows, tensor.shape)


def _between_bars(
    b: Builder, pixels: ir.Value, colour: np.ndarray, settings: Preprocessing
) -> ir.Value:
    """One row: 1 for each pixel whose row and column both hold more than the bars' colour."""
    apart = b.op("ReduceMax", b.op("Abs", b.op("Sub", pixels, colour)), [0])
    shown = b.op("Reshape", b.op("Min", apart, 1.0), list(settings.size))
    inside = b.op("Mul", b.op("ReduceMax", shown, [1]), b.op("ReduceMax", shown, [0]))
    return b.op("Reshape", inside, [1, -1])
