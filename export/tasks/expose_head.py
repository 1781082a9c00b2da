"""Make the logits, and the feature that enters the classifier, the graph's outputs.

1. A final Softmax or LogSoftmax is cut off, because the entropy of a second softmax is useless. So
   is whatever quantises, reshapes or takes the logarithm of its result.
2. One score z, with or without a Sigmoid, is two classes with the logits [0, z].
3. A Sigmoid over several is refused: they don't compete, so there is no distribution to sharpen.
   So are joined heads, and probabilities that are scaled or picked from: they'd pass for logits.
4. Anything else is taken as logits, and dequantised if it is integers.
5. For independent labels it is the Sigmoid that is cut off, from each head if several are joined.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Tensor

from ..graph.builder import Builder, shaped
from ..graph.nodes import (
    attribute,
    constant_of,
    made_by,
    operand,
    operands_of,
    shape_of,
    split_operands,
)
from ..graph.quantisation import Grid
from ..graph.tidy import tidy
from ..sites.folded_sites import LINEAR
from .choose_output import OTHER_TASKS

MAX_CLASSES = 65536
_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")
_CONVERSIONS = ("Cast", "QuantizeLinear", "DequantizeLinear")
_PICKS = ("Split", "Slice", "Gather", "Clip", "Neg", "Reciprocal")
_PROBABILITIES = ("Softmax", "Sigmoid", "HardSigmoid")
_NO_SINGLE_LOGIT = ("LogSoftmax", "Log", "Exp", "Tanh", "Relu", "Softplus")


@dataclass(frozen=True)
class Head:
    """How the source's output follows from the logits."""

    cut: str | None  # the Softmax, LogSoftmax or Sigmoid that it ended in
    grid: Grid | None  # what it was last rounded to
    single: bool = False  # it gave only the second of two classes; a Sigmoid counts as a Softmax
    parts: tuple[Tensor, ...] = ()  # of the logits, for every task but classify
    tail: ir.Graph | None = None  # from those to the source's outputs, if they are not the same
    at_cut: np.ndarray | None = None  # with a tail, the logits that the source gives the test image


def expose_head(graph: ir.Graph) -> Head:
    output, builder = graph.outputs[0], Builder(graph, "head")
    scores, grid = _unwrapped(output)
    classes = _count_scores(output, scores)
    single = classes == 1
    logits, cut = _before_sigmoid(scores) if single else _before_softmax(scores)
    if cut is None:
        _check_logits(scores, single)
    elif classes not in (1, *shape_of(logits)):
        raise _joined_heads()
    if cut is None:
        logits = _in_float(builder, output)

    feature = _feature(logits)
    if single:
        pair = builder.op("Concat", np.zeros(1, np.float32), builder.reshape(logits, [1]), axis=0)
        logits, classes = shaped(pair, [2]), 2
    _set_outputs(builder, logits, feature, classes)
    return Head(cut, grid, single)


def expose_labels(graph: ir.Graph) -> Head:
    output, builder = graph.outputs[0], Builder(graph, "head")
    scores, grid = _unwrapped(output)
    classes = _count_scores(output, scores)
    if heads := _before_sigmoids(scores):
        flat = [builder.reshape(head, [math.prod(shape_of(head))]) for head in heads]
        logits = shaped(builder.op("Concat", *flat, axis=0), [classes]) if heads[1:] else heads[0]
    elif any(made_by(v, *_PROBABILITIES) or _before_softmax(v)[1] for v in _origins(scores)):
        raise EdgeTTAError(
            "The model's scores come from a Softmax, or are changed after their Sigmoid, so they "
            "are not independent labels. Export it to give logits or plain sigmoids, or with "
            "--task classify or --task raw."
        )
    else:
        logits = _in_float(builder, output)
    _set_outputs(builder, logits, _feature(logits), classes)
    part = Tensor("logits", "part", "float32", (1, classes))
    return Head("Sigmoid" if heads else None, grid, parts=(part,))


def _set_outputs(builder: Builder, logits: ir.Value, feature: ir.Value, classes: int) -> None:
    builder.graph.outputs.clear()
    builder.output(logits, "edge_tta/logits", [classes])
    builder.output(feature, "edge_tta/feature", [math.prod(shape_of(feature))])
    tidy(builder.graph)


def _in_float(builder: Builder, output: ir.Value) -> ir.Value:
    scores, grid = _unwrapped(output)
    if grid is None:
        return scores
    if output.dtype == ir.DataType.FLOAT:
        return output
    return shaped(builder.op("DequantizeLinear", output, *grid.operands), shape_of(output))


def _before_sigmoids(scores: ir.Value) -> list[ir.Value]:
    """Each head's logits, or none unless every head ends in a Sigmoid."""
    if node := made_by(scores, "Concat"):
        heads = [_before_sigmoids(_unwrapped(part)[0]) for part in operands_of(node)]
        return [logits for head in heads for logits in head] if all(heads) else []
    return [operand(node, 0)] if (node := made_by(scores, "Sigmoid")) else []


def _count_scores(output: ir.Value, scores: ir.Value) -> int:
    if output.shape is None or scores.dtype != ir.DataType.FLOAT or made_by(scores, "TopK"):
        raise EdgeTTAError(
            f"The model's output {output.name} is not a score for each class. "
            f"Export it with logits or probabilities as an output. {OTHER_TASKS}."
        )
    shape = shape_of(output)
    classes = math.prod(shape)
    if classes not in (1, *shape) or not 1 <= classes <= MAX_CLASSES:
        raise EdgeTTAError(
            f"The model's output has shape {list(shape)}, which is not one score for each of up to "
            f"{MAX_CLASSES} classes. {OTHER_TASKS}."
        )
    return classes


def _check_logits(scores: ir.Value, single: bool) -> None:
    origins = _origins(scores)
    if len(origins) > 1:
        raise _joined_heads()
    for origin in origins:
        if made_by(origin, "Sigmoid", "HardSigmoid") and math.prod(shape_of(origin)) > 1:
            raise EdgeTTAError(
                "The model ends in Sigmoid, so it scores each label by itself. "
                "Export it with --task multilabel."
            )
        if made_by(origin, *_PROBABILITIES) or _before_softmax(origin)[1] == "Softmax":
            raise EdgeTTAError(
                "The model gives probabilities that are scaled or clipped, or picked from, after "
                "its Softmax or Sigmoid. Export it to give logits or plain probabilities."
            )
        if single and (node := made_by(origin, *_NO_SINGLE_LOGIT)):
            raise EdgeTTAError(
                f"The model gives one value, from {node.op_type}, which is neither a logit nor a "
                "Sigmoid's probability. Export it with one of those as its output."
            )


def _joined_heads() -> EdgeTTAError:
    return EdgeTTAError(
        "The model's output joins several heads, so it is not one set of classes that compete. "
        "Export it with one head as an output of its own, and name that in --output. If the heads "
        "are one set of classes, end the model in one Softmax over them all."
    )


def _before_sigmoid(score: ir.Value) -> tuple[ir.Value, str | None]:
    node = made_by(score, "Sigmoid")
    return (operand(node, 0), "Softmax") if node else (score, None)


def _before_softmax(scores: ir.Value) -> tuple[ir.Value, str | None]:
    if node := made_by(scores, "Softmax", "LogSoftmax"):
        return operand(node, 0), node.op_type
    if node := made_by(scores, "Log", "Exp"):
        logits, cut = _before_softmax(_unwrapped(operand(node, 0))[0])
        if cut == ("Softmax" if node.op_type == "Log" else "LogSoftmax"):
            return logits, "LogSoftmax" if node.op_type == "Log" else "Softmax"
    if (node := made_by(scores, "Div")) and (powers := made_by(node.inputs[0], "Exp")):
        total = made_by(_unwrapped(operand(node, 1))[0], "ReduceSum")
        if total and total.inputs[0] is node.inputs[0]:
            return operand(powers, 0), "Softmax"
    return scores, None


def _origins(value: ir.Value) -> set[ir.Value]:
    """What the scores were before any joining, picking, clipping or arithmetic with constants."""
    value = _unwrapped(value)[0]
    if node := made_by(value, "Concat"):
        parts = [part for part in operands_of(node) if constant_of(part) is None]
        return {origin for part in parts if 0 not in shape_of(part) for origin in _origins(part)}
    if node := made_by(value, *_PICKS):
        return _origins(operand(node, 0))
    if node := made_by(value, "Mul", "Div", "Add", "Sub"):
        varying, constant = split_operands(node)
        if varying is not None and constant is not None:
            return _origins(varying)
    return {value}


def _unwrapped(value: ir.Value) -> tuple[ir.Value, Grid | None]:
    """The value before what only changes its form, and the last grid on the way."""
    grid = None
    while (node := value.producer()) is not None and (inner := _wrapped_by(node)) is not None:
        if node.op_type == "QuantizeLinear":
            grid = grid or Grid.of(node)
        value = inner
    return value, grid


def _wrapped_by(node: ir.Node) -> ir.Value | None:
    if node.op_type in ("Mul", "Add"):  # Paddle ends with a scale of 1 and a bias of 0
        varying, constant = split_operands(node)
        neutral = constant is not None and (constant == (node.op_type == "Mul")).all()
        return varying if neutral and shape_of(varying) == shape_of(node.outputs[0]) else None
    if node.op_type == "Gather":  # as scores[0] on a batch of one
        return node.inputs[0] if shape_of(node.inputs[0])[attribute(node, "axis", 0)] == 1 else None
    return node.inputs[0] if node.op_type in _RESHAPES + _CONVERSIONS else None


def _feature(logits: ir.Value) -> ir.Value:
    """The input of the last linear layer; the logits stand in where the head has another form."""
    value: ir.Value | None = logits
    while value is not None and (node := value.producer()) is not None:
        value, _ = split_operands(node)
        if value is not None and node.op_type in LINEAR and value.dtype == ir.DataType.FLOAT:
            return value
    return logits
