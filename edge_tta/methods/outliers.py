"""Give a frame whose activations blow up less weight in the statistics.

Statistics from earlier frames don't bound the next one's activations. Where a rarely active channel
fires, each layer amplifies the last, to thousands of times the usual variance. That one frame would
then flatten every other for hundreds of frames.
"""

from __future__ import annotations

from edge_tta.kernels import HOST

from .parameters import Parameters
from .part import Frame, Part

LIMIT = 3.0  # times the last frame's spread. Most frames have about 1
ANYTHING = 1e9  # the first frames of a shift are rightly far from the stored statistics


class Outliers(Part):
    """A frame's spread is its mean squared distance from the running means, in running variances.

    Past the limit, its weight falls with the square of that. Dropping it outright does harm, since
    a variance that is too low then stays so. The limit grows with each frame that breaks it, so a
    change that lasts gets in within a few. One that comes and goes is left to the detector.
    """

    name = "outliers"
    saved = ("last_spread",)

    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self.last_spread = parameters, ANYTHING
        self._total = parameters.spread = HOST.zeros(1)
        epsilons = parameters.source.channels.epsilon.read()[: parameters.streamed]
        self._channels = (epsilons > 0).sum()

    def stage(self, frame: Frame) -> bool:
        self._parameters.weight = (self._limit / max(self._spread, self._limit)) ** 2
        return True

    def commit(self, frame: Frame) -> None:
        self.last_spread = min(self._spread, self._limit)

    @property
    def _spread(self) -> float:
        return float(self._total.read()[0] / max(self._channels, 1))

    @property
    def _limit(self) -> float:
        return LIMIT * max(self.last_spread, 1.0)
