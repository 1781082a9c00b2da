"""Check a detector's outputs against its decoder, and count its classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.tasks.decoders import DECODERS, Misfit
from edge_tta.tasks.decoders.decoder import Outputs

from ..graph.nodes import made_by, split_operands
from ..read.labels import fit_labels

_USE_RAW = (
    "Rotated boxes, masks, poses and undecoded levels need --task raw, which gives the outputs as "
    "they are."
)


def choose_decoder(
    outputs: Outputs, size: tuple[int, int], wanted: Sequence[str], labels: Sequence[str] | None
) -> tuple[str, tuple[str, ...]]:
    """The one of `wanted` that reads the outputs of an ordinary picture, and the classes' names."""
    counts, needs = {}, {}
    for name, decoder in DECODERS.items():
        try:
            counts[name] = decoder(*size).count_classes(outputs)
        except Misfit as misfit:
            needs[name] = str(misfit)
    chosen = [name for name in wanted if name in counts]
    if len(chosen) != 1:
        listed = ", ".join(f"{name} {list(each.shape)}" for name, each in outputs.items())
        problems = [f"{name} needs {needs[name]}" for name in wanted if name in needs]
        problem = ", but " + ", and ".join(problems) if problems else ", and names no one decoder"
        if counts:
            advice = f"Decoders that would fit: {', '.join(counts)}. Pass one in --decoder."
        else:
            advice = f"No decoder fits. {_USE_RAW}"
            advice += " If one output holds all the boxes, name it in --output." * (
                len(outputs) > 1
            )
        raise EdgeTTAError(f"The model gives {listed}{problem}. {advice}")
    return chosen[0], _names(labels, counts[chosen[0]])


def refuse_angles(graph: ir.Graph) -> None:
    """An angle can lie between 0 and 1 as a score does, but a score is no multiple of pi."""
    value: ir.Value | None = graph.outputs[0]
    while node := made_by(value, "Concat", "Transpose", "Reshape", "Cast", "Identity"):
        value = node.inputs[-1 if node.op_type == "Concat" else 0]
    factor = split_operands(node)[1] if (node := made_by(value, "Mul")) else None
    if (
        factor is not None
        and factor.size == 1
        and np.isclose(factor, [math.pi, math.pi / 2], 1e-3).any()
    ):
        raise EdgeTTAError(f"The model's output ends in an angle for each box. {_USE_RAW}")


def _names(labels: Sequence[str] | None, classes: int | None) -> tuple[str, ...]:
    if classes is None:
        if not labels:
            raise EdgeTTAError(
                "The model's outputs do not show how many classes it has. Name them in --labels."
            )
        return tuple(labels)
    try:
        return fit_labels([*map(str, range(classes))] if labels is None else labels, classes)
    except EdgeTTAError as error:
        raise EdgeTTAError(f"{error} Or it is no plain detector: {_USE_RAW.lower()}") from error
