"""Gradient rules for linear operators with many modes, read off what the operator does to probes.

That keeps each mode exactly as ONNX Runtime computes it.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from ...graph import runtime
from ...graph.builder import Builder, empty_graph
from ...graph.nodes import attributes_of
from .context import Backward, NoRule, Request

EXACT_INTEGERS = 2**24  # in float32


def copies(b: Backward, r: Request) -> ir.Value:
    """For an operator whose every output is a copy of one input."""
    size = math.prod(r.input_shape)
    if size > EXACT_INTEGERS:
        raise NoRule(f"over more than {EXACT_INTEGERS} values")
    (origins,) = runner_of(r)(np.arange(size, dtype=np.float32).reshape(r.input_shape))
    return b.scatter(r.dy, b.constant(origins.astype(np.int64)), r.input_shape)


def resize(b: Backward, r: Request) -> ir.Value:
    """Resizing mixes along one axis at a time, so its transpose is one matrix for each axis."""
    if r.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NoRule("that crops")
    run, gradient, rank = runner_of(r), r.dy, len(r.input_shape)
    for axis, size in enumerate(r.input_shape):
        along = functools.partial(_along_axis, run, r.input_shape, axis)
        # An axis can keep its size and still be resampled, as by a scale of 1.1.
        uneven = np.random.default_rng(0).random(size, np.float32)
        if size == r.output_shape[axis] and np.allclose(along(uneven), uneven, rtol=0, atol=1e-5):
            continue
        columns = [along(probe) for probe in np.eye(size, dtype=np.float32)]
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], axis
        mixed = b.op("MatMul", b.op("Transpose", gradient, perm=swap), np.stack(columns, axis=1))
        gradient = b.op("Transpose", mixed, perm=swap)
    return gradient


def _along_axis(
    run: runtime.Runner, shape: tuple[int, ...], axis: int, values: np.ndarray
) -> np.ndarray:
    """What becomes of values that vary along this axis alone."""
    probe = np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
    line = tuple(slice(None) if other == axis else 0 for other in range(len(shape)))
    return run(probe.copy())[0][line].copy()


def runner_of(r: Request) -> runtime.Runner:
    assert r.node.graph is not None
    builder = Builder(empty_graph("probe", r.node.graph), "probe")
    settings = [r.constant(i) if value else None for i, value in enumerate(r.node.inputs) if i]
    # A quantised tensor is probed in float, and so is the value that pads it.
    settings = [s if s is None or s.itemsize > 1 else s.astype(np.float32) for s in settings]
    x = builder.input("x", r.input_shape)
    result = builder.op(r.node.op_type, x, *settings, **attributes_of(r.node))
    builder.output(result, "y", r.output_shape)
    return runtime.runner(ir.to_proto(runtime.model_of(builder.graph)).SerializeToString())
