"""Lets the backward and moments graphs compute for themselves what the forward graph doesn't save.

In a float model, the memory plan says which values those are. A quantised model saves integers
only, since saving a float next to a quantiser would undo the fusion that makes INT8 fast. There:

1. A dequantised value comes from its integers.
2. An integer convolution's float result, for gradients, from its quantised output. That is wrong
   only where the output saturates, and there the gradient is zero.
3. The same result for statistics, which must see past the saturation, by running the convolution
   again at a sample of positions.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder, shaped
from ..graph.nodes import attribute, constant_of, made_by, shape_of
from ..graph.quantisation import IntegerConv
from ..sites.find_sites import FoundSite
from ..sites.integer_convolutions import SMALLEST_SCALE, IntegerSite
from .rules.windows import Window


class Recomputation:
    def __init__(
        self,
        forward: ir.Graph,
        sites: Mapping[ir.Value, IntegerSite],
        planned: Container[ir.Value],
    ) -> None:
        self.sites, self.planned = sites, planned
        self.samples: dict[ir.Value, IntegerConv] = {}
        self._builder = Builder(forward, "saved")
        self._channels_last: dict[ir.Value, ir.Value] = {}

    def sampled(self, site: FoundSite) -> FoundSite:
        """The site as the moments graph is to see it."""
        if site.input not in self.sites:
            return site
        batch, channels, *area = shape_of(site.input)
        sample = ir.Value(name=f"edge_tta/sample/{len(self.samples)}")
        self.samples[sample] = self.sites[site.input].conv
        counts = [_positions(length).size for length in area]
        return dataclasses.replace(site, input=shaped(sample, (batch, channels, *counts)))

    def rewire(self, reader: ir.Graph, saved: Sequence[ir.Value]) -> list[ir.Value]:
        """Change a graph that reads `saved`, and return what it reads now."""
        inputs = {value.name: value for value in reader.inputs}
        names = {value.name for value in saved}
        reader.inputs[:] = [value for value in reader.inputs if value.name not in names]
        loader = _Loader(reader, self)
        for value in reversed(saved):  # earliest first, which keeps the recursion shallow
            loaded = shaped(loader.load(value), shape_of(value), value.dtype)
            inputs[value.name].replace_all_uses_with(loaded)
        return loader.saved

    def channels_last(self, integers: ir.Value) -> ir.Value:
        """As ONNX Runtime holds them between convolutions, so saving them costs no transpose."""
        if integers not in self._channels_last:
            batch, channels, *area = shape_of(integers)
            moved = self._builder.op("Transpose", integers, perm=[0, 2, 3, 1])
            self._channels_last[integers] = shaped(moved, (batch, *area, channels), integers.dtype)
        return self._channels_last[integers]


class _Loader(Builder):
    def __init__(self, reader: ir.Graph, plan: Recomputation) -> None:
        super().__init__(reader, "recomputed")
        self.saved: list[ir.Value] = []
        self._plan = plan
        self._loaded: dict[ir.Value, ir.Value] = {}
        self._repeated: dict[ir.Node, Sequence[ir.Value]] = {}

    def load(self, value: ir.Value) -> ir.Value:
        if value not in self._loaded:
            self._loaded[value] = self._compute(value)
        return self._loaded[value]

    def _compute(self, value: ir.Value) -> ir.Value:
        if (constant := constant_of(value)) is not None:
            return self.constant(constant)
        if value in self._plan.samples:
            return self._sample(self._plan.samples[value])
        if value in self._plan.sites:
            return self._recover(self._plan.sites[value])
        node = value.producer()
        if node and (value in self._plan.planned or node.op_type == "DequantizeLinear"):
            return self._repeat(node)[node.outputs.index(value)]
        is_planes = value.dtype == ir.DataType.UINT8 and len(shape_of(value)) == 4
        if self._plan.sites and is_planes and made_by(value, "QuantizeLinear"):
            return self._as_planes(self.load(self._plan.channels_last(value)))
        self.saved.append(value)
        return self.input(str(value.name), shape_of(value), value.dtype)

    def _repeat(self, node: ir.Node) -> Sequence[ir.Value]:
        if node not in self._repeated:
            operands = [each and self.load(each) for each in node.inputs]
            self._repeated[node] = self.repeat(node, operands)
        return self._repeated[node]

    def _recover(self, site: IntegerSite) -> ir.Value:
        integers = self.load(site.conv.quantiser.outputs[0])
        real = self.op("DequantizeLinear", integers, *site.conv.output_grid.operands)
        scale, shift = (self.load(value) for value in site.affine.inputs[1:] if value)
        zeros, ones = (np.full(shape_of(scale), number, np.float32) for number in (0, 1))
        inverse = self.op("Reciprocal", self.op("Max", scale, SMALLEST_SCALE))
        return self.op("BatchNormalization", real, inverse, zeros, shift, ones, epsilon=0.0)

    def _sample(self, conv: IntegerConv) -> ir.Value:
        """The sampled windows are gathered side by side, so the stride is the kernel's size."""
        kernel, lengths = conv.weights.shape[2:], shape_of(conv.node.outputs[0])[2:]
        window, sizes = Window.of(conv.node, kernel), shape_of(conv.input)[2:]
        picked, inside = self.load(self._plan.channels_last(conv.input)), []
        for axis in range(2):
            starts = _positions(lengths[axis]) * window.strides[axis] - window.before[axis]
            taps = np.add.outer(starts, np.arange(0, window.span[axis], window.dilations[axis]))
            clipped = taps.ravel().clip(0, sizes[axis] - 1).astype(np.int64)
            picked = self.op("Gather", picked, clipped, axis=axis + 1)
            inside.append(clipped == taps.ravel())
        real = self.op("DequantizeLinear", self._as_planes(picked), *conv.input_grid.operands)
        if not (unpadded := np.outer(*inside)).all():
            real = self.op("Mul", real, unpadded.astype(np.float32))
        weights, groups = constant_of(conv.node.inputs[1]), attribute(conv.node, "group", 1)
        return self.op("Conv", real, weights, conv.bias, strides=kernel, group=groups)

    def _as_planes(self, channels_last: ir.Value) -> ir.Value:
        return self.op("Transpose", channels_last, perm=[0, 3, 1, 2])


def _positions(length: int) -> np.ndarray:
    """Spread evenly, so that padded borders count about as much as they do in the whole map."""
    # An odd stride can't lock onto the grid of a JPEG, or of enlarged pixels.
    stride = 1 if length <= 4 else 2 if length <= 8 else math.isqrt(length) | 1
    steps = stride * np.arange(length // stride)
    return steps + (length - 1 - steps[-1]) // 2
