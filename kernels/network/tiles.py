"""How programs address a tensor of positions and channels.

It is [positions, channels] if LAST, and otherwise [channels, positions]. An instance takes a tile
of POSITIONS by CHANNELS. ALIGN divides the length of the last axis, which allows wide loads.
"""

import triton
import triton.language as tl


@triton.jit
def tile(
    channels: tl.tensor, POSITIONS: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This instance's row of tiles, its positions and its channels."""
    across = (channels + CHANNELS - 1) // CHANNELS
    row, column = tl.program_id(0) // across, tl.program_id(0) % across
    return (
        row,
        row * POSITIONS + tl.arange(0, POSITIONS),
        column * CHANNELS + tl.arange(0, CHANNELS),
    )


@triton.jit
def locate(
    position: tl.tensor,
    channel: tl.tensor,
    positions: tl.tensor,
    channels: tl.tensor,
    LAST: tl.constexpr,
    ALIGN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each value's offset, and whether it is inside the tensor."""
    if LAST:
        channels = channels // ALIGN * ALIGN  # changes nothing, but shows the compiler the factor
        at = position[:, None] * channels + channel[None, :]
    else:
        positions = positions // ALIGN * ALIGN
        at = channel[None, :] * positions + position[:, None]
    return at, (position < positions)[:, None] & (channel < channels)[None, :]


@triton.jit
def floats(values: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(values, inside, 0).to(tl.float32)
