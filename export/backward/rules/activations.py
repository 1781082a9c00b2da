"""Gradient rules for activations."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from .context import Backward, Request


def relu(b: Backward, r: Request) -> ir.Value:
    return b.op("Mul", r.dy, b.step(r.output()))


def leaky_relu(b: Backward, r: Request) -> ir.Value:
    alpha = r.attribute("alpha", 0.01)
    slope = b.op("Add", b.op("Mul", b.step(r.input()), 1.0 - alpha), alpha)
    return b.op("Mul", r.dy, slope)


def prelu(b: Backward, r: Request) -> ir.Value:
    alpha = r.constant(1)
    slope = b.op("Add", b.op("Mul", b.step(r.input()), np.asarray(1 - alpha)), alpha)
    return r.unbroadcast(b.op("Mul", r.dy, slope))


def elu(b: Backward, r: Request) -> ir.Value:
    return _exponential_unit(b, r, r.attribute("alpha", 1.0), 1.0)


def selu(b: Backward, r: Request) -> ir.Value:
    return _exponential_unit(b, r, r.attribute("alpha", 1.6732632), r.attribute("gamma", 1.050701))


def softplus(b: Backward, r: Request) -> ir.Value:
    return b.op("Mul", r.dy, b.op("Sigmoid", r.input()))


def mish(b: Backward, r: Request) -> ir.Value:
    x = r.input()
    t = b.op("Tanh", b.op("Softplus", x))
    t_slope = b.op("Mul", b.op("Sub", 1.0, b.op("Mul", t, t)), b.op("Sigmoid", x))
    return b.op("Mul", r.dy, b.op("Add", t, b.op("Mul", x, t_slope)))


def clip(b: Backward, r: Request) -> ir.Value:
    low, high = r.constant(1, -math.inf).item(), r.constant(2, math.inf).item()
    return b.op("Mul", r.dy, b.is_between(r.output(), low, high))


def sigmoid(b: Backward, r: Request) -> ir.Value:
    y = r.output()
    return b.op("Mul", r.dy, b.op("Mul", y, b.op("Sub", 1.0, y)))


def tanh(b: Backward, r: Request) -> ir.Value:
    y = r.output()
    return b.op("Mul", r.dy, b.op("Sub", 1.0, b.op("Mul", y, y)))


def hard_sigmoid(b: Backward, r: Request) -> ir.Value:
    slope = b.op("Mul", b.is_between(r.output(), 0.0, 1.0), r.attribute("alpha", 0.2))
    return b.op("Mul", r.dy, slope)


def hard_swish(b: Backward, r: Request) -> ir.Value:
    """The slope is x / 3 + 1 / 2, but jumps to 0 below -3 and to 1 above 3: a threshold each."""
    shortfall = b.op("Add", b.op("Mul", r.input(), -1 / 3), 0.5)
    slope = b.op("Sub", 1.0, b.op("ThresholdedRelu", shortfall, alpha=-0.5))
    return b.op("Mul", r.dy, b.op("ThresholdedRelu", slope, alpha=-0.5))


def erf(b: Backward, r: Request) -> ir.Value:
    bell = _bell(b, r.input(), 1.0)
    return b.op("Mul", r.dy, b.op("Mul", bell, 2 / math.sqrt(math.pi)))


def gelu(b: Backward, r: Request) -> ir.Value:
    """With gelu(x) = x (1 + t(x)) / 2, the slope is (1 + t + x t') / 2."""
    x, scale = r.input(), math.sqrt(2 / math.pi)
    if r.attribute("approximate", "none") == "tanh":
        cubic = b.op("Mul", b.op("Mul", x, x), 0.044715 * scale)
        t = b.op("Tanh", b.op("Mul", x, b.op("Add", cubic, scale)))
        inner_slope = b.op("Add", b.op("Mul", cubic, 3.0), scale)
        t_slope = b.op("Mul", b.op("Sub", 1.0, b.op("Mul", t, t)), inner_slope)
    else:
        t = b.op("Erf", b.op("Mul", x, math.sqrt(0.5)))
        t_slope = b.op("Mul", _bell(b, x, 0.5), scale)
    doubled = b.op("Add", b.op("Add", t, 1.0), b.op("Mul", x, t_slope))
    return b.op("Mul", r.dy, b.op("Mul", doubled, 0.5))


def _exponential_unit(b: Backward, r: Request, alpha: float, gamma: float) -> ir.Value:
    """The slope is gamma where x is above 0, and y + gamma alpha below."""
    y = r.output()
    signed = y if alpha >= 0 and gamma >= 0 else r.input()  # y has x's sign, and is saved anyway
    below = b.op("Add", y, gamma * alpha)
    slope = b.op("Add", below, b.op("Mul", b.step(signed), b.op("Sub", gamma, below)))
    return b.op("Mul", r.dy, slope)


def _bell(b: Backward, x: ir.Value, sharpness: float) -> ir.Value:
    return b.op("Exp", b.op("Mul", b.op("Mul", x, x), -sharpness))
