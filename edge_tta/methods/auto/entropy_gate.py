"""`auto` on a varied stream, for a classifier: who answers each frame, and what is learned."""

from __future__ import annotations

import numpy as np

from edge_tta.kernels import Drift, Score

from ..papers.asr import AdaptiveSelectiveReset
from ..parts import Cause, Frame, Plan, Setup, Status
from .confidence import FrozenConfidence
from .disagreement import Disagreement
from .gate import ShiftGate
from .levels import LevelsOn, is_flat_by_nature, stretcher
from .mixer import LogitMixer
from .recall import Recall


class EntropyGate(ShiftGate):
    def __init__(self, setup: Setup, asr: AdaptiveSelectiveReset | None, recalls: bool) -> None:
        super().__init__(setup)
        source, detector, self.confidence = setup.source, self.detector, FrozenConfidence()
        self.mixer = LogitMixer(setup.parameters, setup.scorer, self.confidence)
        levels = setup.options.get("levels", not is_flat_by_nature(source.bundle))
        self._stretch = stretcher(self._preprocessing.pad) if levels else None
        self.recall = Recall(setup.parameters, detector, asr) if detector and recalls else None
        self.disagreement = None
        # Without statistics the two models part slowly, and what gradients change is no noise.
        if detector and source.manifest.has_statistics and not detector.always:
            self.disagreement = Disagreement(setup.classes, detector)
        optional = levels and LevelsOn(), self.recall, self.disagreement
        self.parts += [self.confidence, self.mixer, *filter(None, optional)]

    def plan(self, picture: np.ndarray) -> Plan:
        inner = self._preprocessing.without_bars(picture)
        thumbnail, novel, wanted = self.views.look(inner, self._counters.frames + 1)
        detector, parameters = self.detector, self._parameters
        idle = detector is not None and detector.idles
        # A view that is judged alone is answered without what it would be vetoed for.
        alone = parameters.suspended and not novel
        veto = None if idle or alone or thumbnail is None else self._veto
        # Where no detector says that the input has shifted, the frozen model's confidence has to.
        stretches = detector or self.confidence.uncertainty > 0
        return Plan(
            idle=idle,
            repeat=not novel,
            wanted=wanted,
            compare=not idle,
            on_trial=not idle and self._is_slight,
            watch=bool((wanted or veto) and detector and parameters.source.measured),
            # Alone, the less sure one can be far the worse.
            frozen_is_surer=self.mixer.say < 0.5 or self._is_slight or bool(veto and self._vetoed),
            view=self._stretch if stretches else None,
            thumbnail=thumbnail,
            veto=veto,
        )

    def tally(self, score: Score) -> None:
        parameters = self._parameters
        # Until statistics are in use, only levels can part the two, and agreeing shows nothing.
        telling = not parameters.suspended and (parameters.share or score.disagrees)
        if self.disagreement and telling:
            self.disagreement.commit(score.disagrees)

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        plan, detector = frame.plan, self.detector
        if not (plan.repeat and detector):
            self.confidence.commit(frame.score.reference_confidence)
        if plan.learns:
            self.mixer.commit(frame.score)
        if not (detector and drift):
            return super().commit(frame, drift)
        frames, limit = detector.frames, detector.change_limit  # a change clears both
        change = super().commit(frame, drift)
        self._parameters.suspend(detector.judges_alone)
        if self.disagreement and not detector.verdict:
            self.disagreement.clear()
        elif self.disagreement and change:
            self.disagreement.doubt()
        if self.recall and detector.shifted:
            self.recall.commit(change is not None, frames, limit)
        return change

    def status(self) -> Status:
        if self._is_slight:
            return self._status(Cause.SLIGHT)
        return self._status(Cause.FEW_VIEWS if self._parameters.share_in_use == 0 else None)

    @property
    def _is_slight(self) -> bool:
        # A view that is judged alone is not one of those that the share describes.
        return bool(self.disagreement and self.disagreement.slight) and not (
            self._parameters.suspended
        )
