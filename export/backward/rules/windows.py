"""The sliding window of a convolution or pooling node, and the convolution that undoes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...graph.nodes import attribute, shape_of
from .context import Backward, NoRule


@dataclass(frozen=True)
class Window:
    """One value for each spatial axis."""

    strides: np.ndarray
    dilations: np.ndarray
    span: np.ndarray  # the kernel's reach, dilation included
    before: np.ndarray  # padding ahead of the input; negative if the first window starts inside it
    after: np.ndarray  # how far the last window reaches past the input; negative if it stops short
    counts: np.ndarray  # of windows

    @classmethod
    def of(cls, node: ir.Node, kernel: Sequence[int]) -> Window:
        axes = len(kernel)
        strides = np.array(attribute(node, "strides") or [1] * axes)
        dilations = np.array(attribute(node, "dilations") or [1] * axes)
        span = (np.array(kernel) - 1) * dilations + 1
        sizes, counts = (shape_of(value)[2:] for value in (node.inputs[0], node.outputs[0]))
        overhang = (np.array(counts) - 1) * strides + span - sizes
        mode = attribute(node, "auto_pad", "")
        if mode.startswith("SAME"):
            # Strides longer than the kernel can leave a negative total. ONNX Runtime splits that
            # too, rounds towards 0, and for a convolution first adds 1.
            total = overhang + ((overhang < 0) & ("Conv" in node.op_type))
            before = np.trunc((total + (mode == "SAME_LOWER")) / 2).astype(np.int64)
        else:
            pads = mode != "VALID" and attribute(node, "pads")
            before = np.array(pads or [0] * axes)[:axes]
        return cls(strides, dilations, span, before, overhang - before, np.array(counts))


def pooling_window(node: ir.Node) -> Window:
    kernel = attribute(node, "kernel_shape")
    window = Window.of(node, kernel)
    if attribute(node, "auto_pad", "").startswith("SAME") and (window.span != kernel).any():
        # ONNX Runtime pads these as if they had no dilation, which is not what ONNX specifies.
        raise NoRule("with both dilations and SAME padding")
    if (window.before < 0).any():  # its kernels then disagree on where the windows lie
        raise NoRule("with SAME padding, and strides far longer than its kernel")
    return window


def spread(b: Backward, dy: ir.Value, weights: np.ndarray, groups: int, window: Window) -> ir.Value:
    """The input gradient of a convolution with these weights."""
    shared = {"group": groups, "dilations": window.dilations.tolist()}
    pads = np.concatenate([window.span - 1 - window.before, window.span - 1 - window.after])
    if (window.strides == 1).all() and (pads >= 0).all():
        # Conv with flipped weights is the same maths as ConvTranspose, and much better optimised.
        return b.op("Conv", dy, flipped(weights, groups), pads=pads.tolist(), **shared)
    gradient = b.op(
        "ConvTranspose",
        dy,
        weights,
        strides=window.strides.tolist(),
        pads=np.maximum([*window.before, *window.after], 0).tolist(),
        output_padding=np.maximum(-window.after, 0).tolist(),
        **shared,
    )
    skipped = np.maximum(-window.before, 0).tolist()
    if not any(skipped):
        return gradient
    return b.op("Pad", gradient, [0, 0, *skipped, 0, 0, *[0] * len(skipped)])


def flipped(weights: np.ndarray, groups: int) -> np.ndarray:
    outputs, inputs, *kernel = weights.shape
    swapped = weights.reshape(groups, outputs // groups, inputs, *kernel).swapaxes(1, 2)
    merged = swapped.reshape(groups * inputs, outputs // groups, *kernel)
    return np.flip(merged, tuple(range(2, weights.ndim)))
