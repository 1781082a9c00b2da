"""What a gradient rule works with."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.builder import Builder, empty_graph, shaped
from ...graph.nodes import attribute, constant_of, made_by, operand, shape_of


class NoRule(Exception):
    """A rule doesn't cover this form of its operator. The message says which form."""


class Backward(Builder):
    """The backward graph under construction."""

    def __init__(self, forward: ir.Graph) -> None:
        super().__init__(empty_graph("backward", forward), "backward")
        self.saved: list[ir.Value] = []
        self.terms: dict[ir.Value, list[ir.Value]] = {}  # of each forward value's gradient
        self._imported: dict[ir.Value, ir.Value] = {}

    def gradient(self, value: ir.Value) -> ir.Value | None:
        """That of a forward value whose readers have all been visited."""
        if terms := self.terms.get(value):
            shape = shape_of(value) if terms[1:] else ()
            terms[:] = [functools.reduce(lambda a, b: shaped(self.op("Add", a, b), shape), terms)]
        return terms[0] if terms else None

    def forward(self, value: ir.Value) -> ir.Value:
        """A forward value in float: copied if it is a constant, and otherwise saved."""
        if value not in self._imported:
            constant = constant_of(value)
            if constant is None:
                imported = self.stored(value)
                if value.dtype != ir.DataType.FLOAT:
                    imported = self.op("Cast", imported, to=ir.DataType.FLOAT)
            else:
                imported = self.constant(constant.astype(np.float32, copy=False))
            self._imported[value] = imported
        return self._imported[value]

    def stored(self, value: ir.Value) -> ir.Value:
        """A forward value that is saved, in its own type. Ask once."""
        self.saved.append(value)
        return self.input(str(value.name), shape_of(value), value.dtype)

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        earlier = made_by(value, "Reshape")
        return super().reshape(operand(earlier, 0) if earlier else value, shape)

    def step(self, x: ir.Value, above: float = 0.0, below: float | None = None) -> ir.Value:
        """1 where x is above a bound, or else below one, and 0 elsewhere.

        On a CPU, a product with this takes a seventh of the time of Where, which isn't vectorised.
        """
        comparison, bound = ("Greater", above) if below is None else ("Less", below)
        return self.op("Cast", self.op(comparison, x, float(bound)), to=ir.DataType.FLOAT)

    def is_between(self, x: ir.Value, low: float, high: float) -> ir.Value:
        return self.op("Mul", self.step(x, above=low), self.step(x, below=high))

    def scatter(self, values: ir.Value, positions: ir.Value, shape: Sequence[int]) -> ir.Value:
        """Zeros of this shape, with each value added at its flat position."""
        zeros = self.op("Expand", 0.0, [math.prod(shape)])
        flat = [self.op("Reshape", each, [-1]) for each in (positions, values)]
        return self.reshape(self.op("ScatterElements", zeros, *flat, reduction="add"), shape)

    def unbroadcast(self, gradient: ir.Value, full: Sequence[int], to: Sequence[int]) -> ir.Value:
        """Sum a gradient of shape `full` over the axes along which `to` was broadcast."""
        if axes := broadcast_axes(full, to):
            gradient = self.op("ReduceSum", gradient, axes)
        return gradient if len(full) == len(to) else self.reshape(gradient, to)


def broadcast_axes(full: Sequence[int], shape: Sequence[int]) -> list[int]:
    padded = [1] * (len(full) - len(shape)) + list(shape)
    return [axis for axis, size in enumerate(padded) if size != full[axis]]


@dataclass(frozen=True)
class Request:
    """Asks for the gradient of one input of a node, given those of its outputs."""

    backward: Backward
    node: ir.Node
    index: int
    output_gradients: Sequence[ir.Value | None]
    shared: list[ir.Value | None]  # by the requests for one node's inputs

    @property
    def dy(self) -> ir.Value:
        gradient = self.output_gradients[0]
        if gradient is None:
            raise NoRule("with its first output unused")
        return gradient

    @property
    def input_shape(self) -> tuple[int, ...]:
        return shape_of(self.node.inputs[self.index])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return shape_of(self.node.outputs[0])

    def input(self, index: int = 0) -> ir.Value:
        return self.backward.forward(operand(self.node, index))

    def output(self, index: int = 0) -> ir.Value:
        return self.backward.forward(self.node.outputs[index])

    def constant(self, index: int, default: Any = None) -> np.ndarray:
        """An input that must be the same for every image, or `default` if it is left out."""
        if index >= len(self.node.inputs) or self.node.inputs[index] is None:
            return np.asarray(default)
        constant = constant_of(self.node.inputs[index])
        if constant is None:
            raise NoRule(f"whose input {index} depends on the image")
        return constant

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def unbroadcast(self, gradient: ir.Value) -> ir.Value:
        return self.backward.unbroadcast(gradient, self.output_shape, self.input_shape)


Rule = Callable[[Backward, Request], ir.Value | None]
"""None says that no gradient flows to that input."""


def for_all_inputs(rule: Callable[[Backward, Request], Sequence[ir.Value | None]]) -> Rule:
    """For a rule that gives the gradients of all of a node's inputs at once."""

    def for_one(b: Backward, r: Request) -> ir.Value | None:
        r.shared[:] = r.shared or rule(b, r)
        return r.shared[r.index]

    return for_one
