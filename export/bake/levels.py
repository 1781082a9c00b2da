"""`edge_tta.methods.auto.levels.stretch` as ONNX nodes, for a baked file."""

from __future__ import annotations

import onnx_ir as ir

from edge_tta.methods.auto.levels import BRIGHTNESS, DEVIATION, FLAT_AT, FLAT_FROM, LARGEST_GAIN

from .pixels import Pixels


def stretched(pixels: Pixels) -> ir.Value:
    b, mean = pixels.builder, pixels.mean_of(pixels.values)
    centred = b.op("Sub", pixels.values, mean)
    variance = b.op("ReduceMean", pixels.mean_of(b.op("Mul", centred, centred)))
    deviation = b.op("Max", b.op("Sqrt", variance), DEVIATION / LARGEST_GAIN)
    flatness = b.op("Div", b.op("Sub", FLAT_FROM, deviation), FLAT_FROM - FLAT_AT)
    shortfall = b.op("Sub", b.op("Div", DEVIATION, deviation), 1.0)
    gain = b.op("Add", b.op("Mul", b.op("Clip", flatness, 0.0, 1.0), shortfall), 1.0)
    dimness = b.op("Div", BRIGHTNESS, b.op("Max", b.op("ReduceMean", mean), 1.0))
    exposure = b.op("Min", b.op("Max", dimness, 1.0), gain)

    return b.op("Add", b.op("Mul", centred, gain), b.op("Mul", mean, exposure))
