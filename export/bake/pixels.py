"""A baked file's input as grey levels, for the steps that mend a picture before the model."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from edge_tta.formats.manifest import Tensor
from edge_tta.preprocessing import Preprocessing

from ..graph.builder import Builder


class Pixels:
    """One row for each channel, since reducing and broadcasting are slow over a last axis of 3."""

    def __init__(self, b: Builder, image: ir.Value, tensor: Tensor, settings: Preprocessing):
        self.builder, self.size = b, settings.size
        self._dtype, self._tensor, self._settings = image.dtype, tensor, settings
        black, self._step = (
            self.for_channels(255 * np.array(each[::-1])) for each in (settings.mean, settings.std)
        )
        self._last, channels = tensor.layout in ("NHWC", "HWC"), len(settings.mean)
        rows = b.op("Reshape", image, [-1, channels] if self._last else [channels, -1])
        rows = b.op("Transpose", rows) if self._last else rows
        self._input = b.op("Cast", rows, to=ir.DataType.FLOAT)
        self.values = b.op("Round", b.op("Add", b.op("Mul", self._input, self._step), black))
        self.inside: ir.Value | None = None  # 1 between the bars, and 0 on them
        if settings.pad:  # as the input gives the bars' colour, since an integer one rounds it
            bar = settings.normalise(np.array([[settings.pad[::-1]]], np.uint8), dtype=tensor.dtype)
            self.inside = self._between_bars(np.rint(bar.reshape(-1, 1) * self._step + black))

    def for_channels(self, bgr: np.ndarray) -> np.ndarray:
        """A column that lines up with the rows."""
        if len(self._settings.mean) == 1:
            bgr = bgr.mean(keepdims=True)
        return np.array(bgr if self._settings.order == "BGR" else bgr[::-1], np.float32)[:, None]

    def mean_of(self, values: ir.Value) -> ir.Value:
        b, inside = self.builder, self.inside
        if inside is None:
            return b.op("ReduceMean", values, [1])
        total = b.op("ReduceSum", b.op("Mul", values, inside), [1])
        return b.op("Div", total, b.op("Max", b.op("ReduceSum", inside, [1]), 1.0))

    def as_input(self, levels: ir.Value) -> ir.Value:
        """The model's input, with these in place of the picture between the bars."""
        b = self.builder
        change = b.op("Sub", b.op("Clip", b.op("Round", levels), 0.0, 255.0), self.values)
        if self.inside is not None:
            change = b.op("Mul", change, self.inside)
        values = b.op("Add", self._input, b.op("Div", change, self._step))
        if np.dtype(self._tensor.dtype).kind != "f":
            ends = np.iinfo(self._tensor.dtype)
            values = b.op("Clip", b.op("Round", values), float(ends.min), float(ends.max))
        rows = b.op("Cast", values, to=self._dtype)
        return b.op("Reshape", b.op("Transpose", rows) if self._last else rows, self._tensor.shape)

    def _between_bars(self, colour: np.ndarray) -> ir.Value:
        """Each pixel whose row and column both hold more than the bars' colour."""
        b = self.builder
        apart = b.op("ReduceMax", b.op("Abs", b.op("Sub", self.values, colour)), [0])
        shown = b.op("Reshape", b.op("Min", apart, 1.0), list(self.size))
        inside = b.op("Mul", b.op("ReduceMax", shown, [1]), b.op("ReduceMax", shown, [0]))
        return b.op("Reshape", inside, [1, -1])
