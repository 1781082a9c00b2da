"""The other layers whose gradients take ONNX Runtime many launches."""

import triton
import triton.language as tl

from .activations import activated, slope
from .tiles import floats, locate, tile


@triton.jit
def _span(size: tl.tensor, ALIGN: tl.constexpr, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return at, at < size // ALIGN * ALIGN


@triton.jit
def activation(
    x: tl.tensor,
    y: tl.tensor,
    size: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    ACTIVATION: tl.constexpr,
    ALIGN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, inside = _span(size, ALIGN, BLOCK)
    tl.store(y + at, activated(floats(x + at, inside), p, q, ACTIVATION), inside)


@triton.jit
def activation_gradient(
    x: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    size: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    ACTIVATION: tl.constexpr,
    ALIGN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, inside = _span(size, ALIGN, BLOCK)
    slopes = slope(floats(x + at, inside), p, q, ACTIVATION)
    tl.store(dx + at, floats(dy + at, inside) * slopes, inside)


@triton.jit
def max_pool(
    x: tl.tensor,  # of height by width positions
    y: tl.tensor,  # of rows by columns
    winners: tl.tensor,  # optional, uint8: each window's first largest tap, in reading order
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.tensor,  # padding
    left: tl.tensor,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    _, position, channel = tile(channels, POSITIONS, CHANNELS)
    largest = tl.full([POSITIONS, CHANNELS], float("-inf"), tl.float32)
    winner = tl.full([POSITIONS, CHANNELS], 0, tl.int32)
    for tap in tl.static_range(KERNEL * KERNEL):
        row = position // columns * STRIDE - top + tap // KERNEL
        column = position % columns * STRIDE - left + tap % KERNEL
        at, inside = locate(row * width + column, channel, height * width, channels, LAST, ALIGN)
        inside &= ((row >= 0) & (column >= 0) & (column < width))[:, None]
        values = floats(x + at, inside)
        wins = inside & ((values > largest) | (values != values))
        largest, winner = tl.where(wins, values, largest), tl.where(wins, tap, winner)
    at, inside = locate(position, channel, rows * columns, channels, LAST, ALIGN)
    tl.store(y + at, largest, inside)
    if winners is not None:
        tl.store(winners + at, winner, inside)


@triton.jit
def max_pool_gradient(
    winners: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    channels: tl.tensor,  # the rest are as in `max_pool`
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Each position asks the windows that cover it, so nothing is added atomically."""
    _, position, channel = tile(channels, POSITIONS, CHANNELS)
    down, across = position // width + top, position % width + left
    gradient = tl.full([POSITIONS, CHANNELS], 0.0, tl.float32)
    for up in tl.static_range((KERNEL + STRIDE - 1) // STRIDE):
        for back in tl.static_range((KERNEL + STRIDE - 1) // STRIDE):
            row, column = down // STRIDE - up, across // STRIDE - back
            tap_row, tap_column = down - row * STRIDE, across - column * STRIDE
            window = row * columns + column
            at, inside = locate(window, channel, rows * columns, channels, LAST, ALIGN)
            covers = (row >= 0) & (column >= 0) & (column < columns) & (tap_column < KERNEL)
            inside &= (covers & (tap_row < KERNEL))[:, None]
            won = tl.load(winners + at, inside, 0) == (tap_row * KERNEL + tap_column)[:, None]
            gradient += tl.where(won, floats(dy + at, inside), 0.0)
    at, inside = locate(position, channel, height * width, channels, LAST, ALIGN)
    tl.store(dx + at, gradient, inside)


@triton.jit
def gate_gradient(
    x: tl.tensor,
    gate: tl.tensor,  # [channels]
    dy: tl.tensor,  # of gate x, as in squeeze-and-excitation
    dx: tl.tensor,  # optional
    dgate: tl.tensor,  # optional
    positions: tl.tensor,
    channels: tl.tensor,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """An instance walks all positions of its channels, since the next node needs whole sums."""
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    factor = floats(gate + channel, channel < channels)[None, :]
    products = tl.full([POSITIONS, CHANNELS], 0.0, tl.float32)
    first = 0
    while first < positions:
        position = first + tl.arange(0, POSITIONS)
        at, inside = locate(position, channel, positions, channels, LAST, ALIGN)
        gradient = floats(dy + at, inside)
        products += gradient * floats(x + at, inside)
        if dx is not None:
            tl.store(dx + at, gradient * factor, inside)
        first += POSITIONS
    if dgate is not None:
        tl.store(dgate + channel, tl.sum(products, 0), channel < channels)


@triton.jit
def softmax_gradient(
    y: tl.tensor,  # the softmax over channels
    dy: tl.tensor,
    dx: tl.tensor,
    positions: tl.tensor,
    channels: tl.tensor,
    ALIGN: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,  # all of them
) -> None:
    _, position, channel = tile(channels, POSITIONS, CHANNELS)
    at, inside = locate(position, channel, positions, channels, True, ALIGN)
    shares, gradient = floats(y + at, inside), floats(dy + at, inside)
    tl.store(dx + at, shares * (gradient - tl.sum(gradient * shares, 1)[:, None]), inside)
