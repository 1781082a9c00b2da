"""The scaling that a graph starts with, such as Keras's Rescaling and Normalization layers.

It is measured on plain pictures, since exporters spell it in many ways.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..canonical.fix_input import ImageInput, fix_input
from ..graph import runtime
from ..graph.nodes import data_inputs, descendants
from ..graph.tidy import tidy

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MOVES = (
    *("Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze", "Unsqueeze"),
    *("Slice", "Gather", "Resize"),
)
_BRIGHT = 128  # large, against float16's rounding
_MID_GREY = 0.2, 0.8  # where the mean of a set of pictures lies, between black and white


@dataclass(frozen=True)
class Scaling:
    """Each of the input's channels becomes gain * (value - centre)."""

    gain: np.ndarray
    centre: np.ndarray

    @property
    def white(self) -> int | None:
        """The input's value for white, 1 or 255, where this scaling makes sense for only one."""
        low, high = _MID_GREY
        for white, divisors in ((255, (255, 256)), (1, (1 / 255,))):
            span, centre = self.gain * white, self.centre / white
            if ((low < centre) & (centre < high) & (span > 0.9) & (span < 257)).all():
                return white
            if not centre.any() and any(np.allclose(self.gain * d, 1, 2e-3) for d in divisors):
                return white
        return None

    def describe(self) -> str:
        centre, gain = (",".join(f"{v + 0:.4g}" for v in each) for each in (self.centre, self.gain))
        return f"subtracts {centre} from its input and multiplies by {gain}"


def own_scaling(graph: ir.Graph, image: ImageInput, size: tuple[int, int]) -> Scaling | None:
    start = graph.clone()
    if (scaled := _scaled(start)) is None:
        return None
    start.outputs[:] = [scaled]
    tidy(start)
    fix_input(start, image.shape(*size))

    def result(colour: np.ndarray) -> np.ndarray:
        planes = colour.reshape([-1 if axis == "C" else 1 for axis in image.layout])
        picture = np.broadcast_to(planes, image.shape(*size)).astype(image.dtype, order="C")
        return runtime.run(start, picture)[0].astype(np.float64)

    black, gains, centres = result(np.zeros(image.channels)), [], []
    for colour in _BRIGHT * np.eye(image.channels):
        rise = (result(colour) - black) / _BRIGHT
        rises, starts = rise[rise != 0], black[rise != 0]
        if not (rises.size and all(np.allclose(v, v[0], 1e-2) for v in (rises, starts))):
            return None
        gains.append(rises[0])
        centres.append(-starts[0] / rises[0])
    return Scaling(np.array(gains), np.array(centres))


def _scaled(graph: ir.Graph) -> ir.Value | None:
    """The last result of arithmetic with constants, before anything else reads the image."""
    varying = descendants(graph, graph.inputs)
    value, scaled = graph.inputs[0], None
    while len(users := [node for node in value.consumers() if value in data_inputs(node)]) == 1:
        (node,) = users
        alone = sum(each in varying for each in data_inputs(node)) == 1
        divides_by_image = node.op_type == "Div" and node.inputs[1] is value
        if not alone or divides_by_image or node.op_type not in _ARITHMETIC + _MOVES:
            break
        value = node.outputs[0]
        scaled = value if node.op_type in _ARITHMETIC else scaled
    return scaled
