"""Activations and their slopes, in float32. Clips are `where`s, since `maximum` would hide NaN."""

import math

import triton
import triton.language as tl

from . import Activation

CLIP = tl.constexpr(Activation.CLIP.value)
HARD_SIGMOID = tl.constexpr(Activation.HARD_SIGMOID.value)
HARD_SWISH = tl.constexpr(Activation.HARD_SWISH.value)
SIGMOID = tl.constexpr(Activation.SIGMOID.value)
SILU = tl.constexpr(Activation.SILU.value)
GELU = tl.constexpr(Activation.GELU.value)
GELU_TANH = tl.constexpr(Activation.GELU_TANH.value)

ROOT_HALF = tl.constexpr(math.sqrt(0.5))
BELL_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))
# GELU's tanh form is x sigmoid(LINEAR x + CUBIC x^3).
LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
CUBIC = tl.constexpr(2 * math.sqrt(2 / math.pi) * 0.044715)


@triton.jit
def _clip(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(x < low, low, tl.where(x > high, high, x))


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def activated(x: tl.tensor, p: tl.tensor, q: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == CLIP:
        x = _clip(x, p, q)
    elif ACTIVATION == HARD_SIGMOID:
        x = _clip(p * x + q, 0.0, 1.0)
    elif ACTIVATION == HARD_SWISH:
        x *= _clip(x * (1 / 6) + 0.5, 0.0, 1.0)
    elif ACTIVATION == SIGMOID:
        x = _sigmoid(x)
    elif ACTIVATION == SILU:
        x *= _sigmoid(x)
    elif ACTIVATION == GELU:
        x *= 0.5 + 0.5 * tl.erf(x * ROOT_HALF)
    elif ACTIVATION == GELU_TANH:
        x *= _sigmoid(x * (x * x * CUBIC + LINEAR))
    return x


@triton.jit
def slope(x: tl.tensor, p: tl.tensor, q: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """At a kink it is what PyTorch's autograd gives."""
    result = tl.full(x.shape, 1.0, tl.float32)
    if ACTIVATION == CLIP:
        result = tl.where((x > p) & (x < q), 1.0, 0.0)
    elif ACTIVATION == HARD_SIGMOID:
        result = tl.where((p * x + q > 0) & (p * x + q < 1), p, 0.0)
    elif ACTIVATION == HARD_SWISH:
        result = tl.where(x <= -3, 0.0, tl.where(x >= 3, 1.0, x * (1 / 3) + 0.5))
    elif ACTIVATION == SIGMOID:
        gate = _sigmoid(x)
        result = gate * (1 - gate)
    elif ACTIVATION == SILU:
        gate = _sigmoid(x)
        result = gate + x * gate * (1 - gate)
    elif ACTIVATION == GELU:
        result = 0.5 + 0.5 * tl.erf(x * ROOT_HALF) + x * tl.exp(x * x * -0.5) * BELL_PEAK
    elif ACTIVATION == GELU_TANH:
        gate = _sigmoid(x * (x * x * CUBIC + LINEAR))
        result = gate + x * gate * (1 - gate) * (x * x * CUBIC * 3 + LINEAR)
    return result
