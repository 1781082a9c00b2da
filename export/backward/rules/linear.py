"""Gradient rules for convolutions and matrix products. Weights never get a gradient."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...graph.nodes import attributes_of, optional_constant, shape_of
from .context import Backward, NoRule, Request
from .reductions import through_softmax
from .windows import Window, spread


def conv(b: Backward, r: Request) -> ir.Value:
    weights = r.constant(1)
    r.constant(2, 0.0)
    return spread(b, r.dy, weights, r.attribute("group", 1), Window.of(r.node, weights.shape[2:]))


def conv_transpose(b: Backward, r: Request) -> ir.Value:
    """The convolution that it is the transpose of, with the same weights."""
    weights = r.constant(1)
    r.constant(2, 0.0)
    if r.attribute("auto_pad", "").startswith("SAME") or r.attribute("output_shape"):
        raise NoRule("with padding that it works out itself")
    if np.greater_equal(r.attribute("output_padding", 0), r.attribute("strides", 1)).any():
        raise NoRule("whose output padding is as long as its stride")
    return b.op("Conv", r.dy, weights, **attributes_of(r.node, "output_padding"))


def gemm(b: Backward, r: Request) -> ir.Value:
    if r.index == 2:
        return b.op("Mul", r.unbroadcast(r.dy), r.attribute("beta", 1.0))
    alpha = r.attribute("alpha", 1.0)
    flip_a, flip_b = r.attribute("transA", 0), r.attribute("transB", 0)
    if r.index == 0:
        gradient = b.op("Gemm", r.dy, r.input(1), alpha=alpha, transB=1 - flip_b)
        return b.op("Transpose", gradient) if flip_a else gradient
    gradient = b.op("Gemm", r.input(0), r.dy, alpha=alpha, transA=1 - flip_a)
    return b.op("Transpose", gradient) if flip_b else gradient


def matmul(b: Backward, r: Request) -> ir.Value:
    if any(len(shape_of(value)) < 2 for value in r.node.inputs):
        raise NoRule("of a vector")
    other = _transposed(b, r, 1 - r.index)
    product = b.op("MatMul", r.dy, other) if r.index == 0 else b.op("MatMul", other, r.dy)
    return b.unbroadcast(product, r.output_shape[:-2] + r.input_shape[-2:], r.input_shape)


def einsum(b: Backward, r: Request) -> ir.Value:
    left, arrow, result = r.attribute("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != 2:
        raise NoRule("that is not a product of two tensors")
    own, other = terms[r.index], terms[1 - r.index]
    if "..." in result and "..." not in own:
        raise NoRule("that broadcasts a tensor which depends on the image")
    letters = own.replace(".", "")
    if len(set(letters)) < len(letters) or not set(own) <= set(other + result):
        raise NoRule("that sums within one tensor")
    sizes, others = (_label_sizes(terms[i], r.node.inputs[i]) for i in (r.index, 1 - r.index))
    kept = _label_sizes(result, r.node.outputs[0])
    # The product below has a size for each label that the result or the other tensor has.
    reached = {k: size for k, size in (others | kept).items() if k in sizes or isinstance(k, int)}
    if reached != sizes:
        raise NoRule("that broadcasts a tensor which depends on the image, or sums within one")
    return b.op("Einsum", r.dy, r.input(1 - r.index), equation=f"{result},{other}->{own}")


def attention(b: Backward, r: Request) -> ir.Value:
    queries, keys = (shape_of(value) for value in r.node.inputs[:2])
    mask = r.node.inputs[3] if r.node.inputs[3:] else None
    plain = len(queries) == 4 and queries[1] == keys[1] and not any(r.node.inputs[4:])
    windowed = max(r.attribute(f"{side}_window_size", -1) for side in ("left", "right")) >= 0
    padded = mask is not None and shape_of(mask)[-1] != keys[-2]  # with -inf, and not broadcast
    special = windowed or padded or r.attribute("is_causal") or r.attribute("softcap")
    if not plain or special or r.index > 2 or any(r.output_gradients[1:]):
        raise NoRule("in a form that language models use")
    scale = r.attribute("scale", queries[-1] ** -0.5)
    scores = b.op("Mul", b.op("MatMul", r.input(0), _transposed(b, r, 1)), scale)
    if mask is not None:
        is_switch = mask.dtype == ir.DataType.BOOL
        scores = b.op("Add", scores, b.op("Log", r.input(3)) if is_switch else r.input(3))
    weights, swap = b.op("Softmax", scores), [0, 1, 3, 2]
    if r.index == 2:
        return b.op("MatMul", b.op("Transpose", weights, perm=swap), r.dy)
    of_scores = through_softmax(b, b.op("MatMul", r.dy, _transposed(b, r, 2)), weights, -1)
    if r.index == 1:
        of_scores = b.op("Transpose", of_scores, perm=swap)
    return b.op("Mul", b.op("MatMul", of_scores, r.input(1 - r.index)), scale)


def _label_sizes(term: str, value: ir.Value | None) -> dict[str | int, int]:
    """The axes that an ellipsis stands for are numbered from the last, as they broadcast."""
    shape, (ahead, _, behind) = shape_of(value), term.partition("...")
    labels: list[str | int] = [*ahead, *range(len(shape) - len(ahead + behind), 0, -1), *behind]
    return dict(zip(labels, shape, strict=True))


def _transposed(b: Backward, r: Request, index: int) -> ir.Value:
    weights = optional_constant(r.node, index)
    if weights is not None:
        return b.constant(np.swapaxes(weights, -1, -2))
    rank = len(shape_of(r.node.inputs[index]))
    return b.op("Transpose", r.input(index), perm=[*range(rank - 2), rank - 1, rank - 2])
