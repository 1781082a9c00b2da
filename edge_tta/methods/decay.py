"""The papers decay their averages once a batch. A shorter window takes its share of that."""

from .part import BATCH


def window_rate(decay: float, frames: int) -> float:
    """How far an average moves after this many frames. More than a batch counts as one."""
    return 1 - decay ** min(frames / BATCH, 1)
