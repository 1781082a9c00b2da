"""A site's work, in one pass over its activations in each direction.

Activations are float16 or float32, and the maths is float32. `tiles` says how they lie. A site's
scale and then its shift start at `affine_at` in the flat affine.

Each instance writes its own channel sums, [2, channels] for each row of tiles, from `sums_at` in a
buffer that all sites share. `total` adds those up, so that no run differs from another by rounding.
"""

import triton
import triton.language as tl

from . import TOTAL_WIDTH
from .activations import activated, slope
from .tiles import floats, locate, tile

WIDTH = tl.constexpr(TOTAL_WIDTH)
DEPTH = tl.constexpr(32)  # rows that `total` adds at once


@triton.jit
def _store_sums(
    sums: tl.tensor,
    row: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
) -> None:
    at = sums + 2 * row * channels + channel
    tl.store(at, tl.sum(first, 0), channel < channels)
    tl.store(at + channels, tl.sum(second, 0), channel < channels)


@triton.jit
def _per_channel(values: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tensor:
    return floats(values + channel, channel < channels)[None, :]


@triton.jit
def _biased(
    x: tl.tensor, inside: tl.tensor, bias: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    values = floats(x, inside)
    if bias is not None:
        values = tl.where(inside, values + _per_channel(bias, channel, channels), 0.0)
    return values


@triton.jit
def site(
    x: tl.tensor,
    affine: tl.tensor,
    bias: tl.tensor,  # optional: the convolution's, which is added to x first
    residual: tl.tensor,  # optional
    y: tl.tensor,  # activation(scale x + shift + residual)
    slopes: tl.tensor,  # optional: the activation's, which x alone can't give after a residual
    sums: tl.tensor,  # of x and of its square
    positions: tl.tensor,
    channels: tl.tensor,
    affine_at: tl.tensor,
    sums_at: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    ACTIVATION: tl.constexpr,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    row, position, channel = tile(channels, POSITIONS, CHANNELS)
    at, inside = locate(position, channel, positions, channels, LAST, ALIGN)
    values = _biased(x + at, inside, bias, channel, channels)
    result = values * _per_channel(affine + affine_at, channel, channels)
    result += _per_channel(affine + affine_at + channels, channel, channels)
    if residual is not None:
        result += floats(residual + at, inside)
    tl.store(y + at, activated(result, p, q, ACTIVATION), inside)
    if slopes is not None:
        tl.store(slopes + at, slope(result, p, q, ACTIVATION), inside)
    _store_sums(sums + sums_at, row, channel, channels, values, values * values)


@triton.jit
def site_gradient(
    x: tl.tensor,
    affine: tl.tensor,
    bias: tl.tensor,  # optional
    slopes: tl.tensor,  # optional, as `site` wrote them
    dy: tl.tensor,
    more_dy: tl.tensor,  # optional: from y's second reader
    dx: tl.tensor,  # optional
    dresidual: tl.tensor,  # optional
    sums: tl.tensor,  # the gradients of the scale and of the shift
    positions: tl.tensor,
    channels: tl.tensor,
    affine_at: tl.tensor,
    sums_at: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    ACTIVATION: tl.constexpr,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    row, position, channel = tile(channels, POSITIONS, CHANNELS)
    at, inside = locate(position, channel, positions, channels, LAST, ALIGN)
    values, gradient = _biased(x + at, inside, bias, channel, channels), floats(dy + at, inside)
    scale = _per_channel(affine + affine_at, channel, channels)
    if more_dy is not None:
        gradient += floats(more_dy + at, inside)
    if slopes is not None:
        gradient *= floats(slopes + at, inside)
    else:
        shift = _per_channel(affine + affine_at + channels, channel, channels)
        gradient *= slope(values * scale + shift, p, q, ACTIVATION)
    if dx is not None:
        tl.store(dx + at, gradient * scale, inside)
    if dresidual is not None:
        tl.store(dresidual + at, gradient, inside)
    _store_sums(sums + sums_at, row, channel, channels, gradient * values, gradient)


@triton.jit
def _normalised(
    x: tl.tensor, inside: tl.tensor, channels: tl.tensor, epsilon: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Each position's channels at mean 0 and variance 1, and the factor that took them there."""
    values = floats(x, inside)
    centred = tl.where(inside, values - tl.sum(values, 1)[:, None] / channels, 0.0)
    factor = 1 / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / channels + epsilon)
    factor = tl.where(inside, factor, 0.0)  # an epsilon of 0 would make the padding NaN
    return centred * factor, factor


@triton.jit
def layer_norm(
    x: tl.tensor,
    affine: tl.tensor,
    y: tl.tensor,
    sums: tl.tensor,  # of the normalised x and of its square
    positions: tl.tensor,
    channels: tl.tensor,
    affine_at: tl.tensor,
    sums_at: tl.tensor,
    epsilon: tl.tensor,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,  # all of them
) -> None:
    row, position, channel = tile(channels, POSITIONS, CHANNELS)
    at, inside = locate(position, channel, positions, channels, True, ALIGN)
    values, _ = _normalised(x + at, inside, channels, epsilon)
    result = values * _per_channel(affine + affine_at, channel, channels)
    result += _per_channel(affine + affine_at + channels, channel, channels)
    tl.store(y + at, result, inside)
    _store_sums(sums + sums_at, row, channel, channels, values, values * values)


@triton.jit
def layer_norm_gradient(
    x: tl.tensor,
    affine: tl.tensor,
    dy: tl.tensor,
    more_dy: tl.tensor,  # optional
    dx: tl.tensor,  # optional
    sums: tl.tensor,  # the gradients of the scale and of the shift
    positions: tl.tensor,
    channels: tl.tensor,
    affine_at: tl.tensor,
    sums_at: tl.tensor,
    epsilon: tl.tensor,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,  # all of them
) -> None:
    row, position, channel = tile(channels, POSITIONS, CHANNELS)
    at, inside = locate(position, channel, positions, channels, True, ALIGN)
    values, factor = _normalised(x + at, inside, channels, epsilon)
    gradient = floats(dy + at, inside)
    if more_dy is not None:
        gradient += floats(more_dy + at, inside)
    _store_sums(sums + sums_at, row, channel, channels, gradient * values, gradient)
    if dx is not None:
        gradient *= _per_channel(affine + affine_at, channel, channels)
        along = values * tl.sum(gradient * values, 1)[:, None] + tl.sum(gradient, 1)[:, None]
        tl.store(dx + at, factor * (gradient - along / channels), inside)


@triton.jit
def total(
    sums: tl.tensor,
    table: tl.tensor,  # int32, a row for each instance
    result: tl.tensor,
) -> None:
    """A table's row says where its sums start, how far apart and how many their rows are, how many
    columns they have, where their totals go, and what to divide those by.
    """
    entry = table + 6 * tl.program_id(0)
    start, stride, rows = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    column = tl.arange(0, WIDTH)
    wanted = column < tl.load(entry + 3)
    totals = tl.full([DEPTH, WIDTH], 0.0, tl.float32)
    first = 0
    while first < rows:  # the interpreter can't run `for` to a run-time bound
        row = first + tl.arange(0, DEPTH)[:, None]
        inside = (row < rows) & wanted[None, :]
        totals += tl.load(sums + start + row * stride + column[None, :], inside, 0.0)
        first += DEPTH
    tl.store(result + tl.load(entry + 4) + column, tl.sum(totals, 0) / tl.load(entry + 5), wanted)
