"""Rates of moving averages, and the verdicts that are drawn from them."""

BATCH = 64
"""The papers' batch size. Their decays, periods and Fisher weights all assume it."""
SPANS = FAST, MIDDLING, SLOW = 16, 32, 128  # frames, of `auto`'s averages
RELEASE = 0.75  # of the limit that turned a verdict; the gap keeps it from flickering


def moving_rate(seen: int, added: int, floor: float) -> float:
    """The rate of a moving average that starts as a plain mean, so no early frame dominates it."""
    return max(added / (seen + added), floor)


def rise(value: float, start: float, end: float) -> float:
    """From 0 at `start` to 1 at `end`."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def window_rate(decay: float, frames: int) -> float:
    """A window's share of a decay that the papers apply once a batch, and at most all of it."""
    return 1 - decay ** min(frames / BATCH, 1)


def filtered_rate(seen: int, added: int, frames: int, published: bool) -> float:
    """For an average of what passed a filter, which EATA and SAR decay by 0.9 a batch."""
    if published:
        return 1 - 0.9 if seen else 1.0
    return moving_rate(seen, added, 1 - 0.9 ** (frames / BATCH))
