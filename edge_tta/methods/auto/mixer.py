"""Answer with both models: to the adapted one, few classes in view look just like a shift."""

from __future__ import annotations

from edge_tta.kernels import Score, ScoreRule

from ..parts import BATCH, FAST, FEW_CLASSES, SLOW, Parameters, Saved, Scorer, moving_rate, rise
from .confidence import FrozenConfidence

# Ranges over which trust rises from 0 to 1. Shuffled photographs have a variety of 13 to 40, eight
# scenes about 7, and one street about 2.
FRAMES_FOR_STATISTICS = 4, 16
VARIETY_FOR_STATISTICS = 3, 6
VARIETY_FOR_CENTRING = 8, 12
# Of the centre, over classes. Most shifts leave 0.4 to 0.9; a shift and dogs alone, 1 to 3.
SHIFT_VARIANCE = 1.0


class LogitMixer(Saved):
    """Mixes the two sets of logits by confidence, and takes off their running mean.

    A shift pushes every frame towards a few classes, which centring undoes. It would undo a real
    class skew too. So it fades out where the frozen model is often sure. And of a centre that is
    larger than a shift accounts for, only the shift's share is taken off.

    Averages over a few scenes describe those scenes rather than the shift, and subtracting them
    erases what is in view. So centring and statistics both need *variety*: the
    number of directions in which logits vary, or one over the mean squared cosine between frames.
    """

    name = "answer"
    saved = ("frames", "resemblance", "say", "centre_variance")

    def __init__(
        self, parameters: Parameters, scorer: Scorer, confidence: FrozenConfidence
    ) -> None:
        self._parameters, self._scorer, self._confidence = parameters, scorer, confidence
        self._manifest = parameters.source.manifest
        self.frames = 0
        self.resemblance = 1.0
        self.say = 0.5  # the adapted model's mean weight in the mix
        self.centre_variance = 0.0
        if self._manifest.has_statistics:
            parameters.set_share(0.0)

    def mixing(self, rule: ScoreRule) -> ScoreRule:
        """`rule`, with how to mix the next answer."""
        need = self._confidence.uncertainty
        need *= SHIFT_VARIANCE / max(self.centre_variance, SHIFT_VARIANCE)
        rule.mix_reference = True
        if not self._parameters.suspended:
            rule.centring = need * self._seen * rise(self._variety, *VARIETY_FOR_CENTRING)
        rule.centre_rate = moving_rate(self.frames, 1, 1 / 256)
        return rule

    def commit(self, score: Score) -> None:
        if self.frames >= 2:  # the first frame has no centre to deviate from
            rate = moving_rate(self.frames - 2, 1, 1 / SLOW)
            self.resemblance += rate * (score.resemblance**2 - self.resemblance)
        own, frozen = score.confidence, score.reference_confidence
        self.say += moving_rate(self.frames, 1, 1 / BATCH) * (own / (own + frozen) - self.say)
        self.frames += 1
        if self.frames % FAST == 0:  # on a GPU, reading the centre is a download
            self.centre_variance = float(self._scorer.centre.read().var(dtype=float))
        if self._manifest.has_statistics:
            # K logits can vary in only K - 1 directions.
            variety = self._variety * max(FEW_CLASSES / (self._manifest.classes - 1), 1)
            self._parameters.set_share(self._seen * rise(variety, *VARIETY_FOR_STATISTICS))

    @property
    def _seen(self) -> float:
        return rise(self.frames, *FRAMES_FOR_STATISTICS)

    @property
    def _variety(self) -> float:
        return 1 / max(self.resemblance, 1e-3)
