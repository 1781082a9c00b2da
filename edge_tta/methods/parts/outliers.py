"""Give a frame whose activations blow up less weight in the statistics.

Statistics from earlier frames don't bound the next one's activations. Where a rarely active channel
fires, each layer amplifies the last, to thousands of times the usual variance. That one frame would
then flatten every other for hundreds of frames.
"""

from __future__ import annotations

from edge_tta.kernels import HOST
from edge_tta.runtime.source import SourceParameters

from .saved import Saved

LIMIT = 3.0  # times the last frame's spread. Most frames have about 1
ANYTHING = 1e9  # the first frames of a shift are rightly far from the stored statistics


class Outliers(Saved):
    """A frame's spread is its mean squared distance from the running means, in running variances.

    Past the limit, its weight falls with the square of that. Dropping it outright does harm, since
    a variance that is too low then stays so. The limit grows with each frame that breaks it, so a
    change that lasts gets in within a few. One that comes and goes is left to the detector.
    """

    name = "outliers"
    saved = ("last_spread",)

    def __init__(self, source: SourceParameters, streamed: int) -> None:
        self.last_spread = ANYTHING
        self.spread = HOST.zeros(1)  # the staged frame's, summed over channels
        self._channels = max((source.channels.epsilon.read()[:streamed] > 0).sum(), 1)

    def commit(self) -> float:
        """The staged frame's weight."""
        spread = float(self.spread.read()[0] / self._channels)
        limit = LIMIT * max(self.last_spread, 1.0)
        self.last_spread = min(spread, limit)
        return (limit / max(spread, limit)) ** 2
