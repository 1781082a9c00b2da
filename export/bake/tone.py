"""`edge_tta.methods.auto.tone.Correction` as ONNX nodes, for a baked file."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.methods.auto.tone import COLOUR_BLUR, Correction, gaussian

from .pixels import Pixels


def corrected(correction: Correction, pixels: Pixels) -> ir.Value:
    b, mean = pixels.builder, pixels.mean_of(pixels.values)
    brightness, contrast = map(pixels.for_channels, (correction.brightness, correction.contrast))
    centred = b.op("Sub", pixels.values, mean)
    if pixels.inside is not None:  # or the bars would be magnified, and blurred into the picture
        centred = b.op("Mul", centred, pixels.inside)
    values = b.op("Add", b.op("Mul", centred, contrast), b.op("Mul", mean, brightness))
    if not correction.blur:
        return values
    sharp = _blurred(pixels, b.op("ReduceMean", values, [0]), correction.blur)
    soft = _blurred(pixels, values, COLOUR_BLUR * correction.blur)
    return b.op("Add", soft, b.op("Sub", sharp, b.op("ReduceMean", soft, [0])))


def _blurred(pixels: Pixels, rows: ir.Value, deviation: float) -> ir.Value:
    b, kernel, (height, width) = pixels.builder, gaussian(deviation), pixels.size
    reach = len(kernel) // 2
    planes = b.op("Reshape", rows, [-1, 1, height, width])
    planes = b.op("Pad", planes, np.tile([0, 0, reach, reach], 2).astype(np.int64), mode="edge")
    for each in (kernel, kernel.T):
        planes = b.op("Conv", planes, np.ascontiguousarray(each[None, None]))
    return b.op("Reshape", planes, [-1, height * width])
