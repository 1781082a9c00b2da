"""Who answers each frame, whether it is learned from, and whether the input has shifted."""

from __future__ import annotations

import numpy as np

from edge_tta.kernels import Drift, Score
from edge_tta.runtime.engine import Workspace

from ..papers.asr import AdaptiveSelectiveReset
from ..parts import Cause, Frame, Plan, Setup, Status
from .confidence import FrozenConfidence
from .detector import ShiftDetector, can_detect
from .disagreement import Disagreement
from .levels import LevelsOn, is_flat_by_nature, stretcher
from .mixer import LogitMixer
from .novelty import RecentViews
from .recall import Recall


class ShiftGate:
    def __init__(self, setup: Setup, asr: AdaptiveSelectiveReset | None, recalls: bool) -> None:
        source, get = setup.source, setup.options.get
        self._parameters, self._counters = setup.parameters, setup.counters
        self.views, self.confidence = RecentViews(), FrozenConfidence()
        self.mixer = LogitMixer(setup.parameters, setup.scorer, self.confidence)
        self.detector = ShiftDetector(source, get("always", False)) if can_detect(source) else None
        self.levels = LevelsOn() if get("levels", not is_flat_by_nature(source.bundle)) else None
        self._preprocessing = source.manifest.preprocessing
        self._stretch = stretcher(self._preprocessing.pad)
        self.recall = None
        if self.detector and recalls:
            self.recall = Recall(setup.parameters, self.detector, asr)
        self.disagreement = None
        # Without statistics the two models part slowly, and what gradients change is no noise.
        if self.detector and source.manifest.has_statistics and not self.detector.always:
            self.disagreement = Disagreement(setup.classes, self.detector)
        parts = self.views, self.confidence, self.mixer, self.detector, self.levels, self.recall
        self.parts = [part for part in (*parts, self.disagreement) if part]

    def plan(self, picture: np.ndarray) -> Plan:
        inner = self._preprocessing.without_bars(picture)
        thumbnail, novel, wanted = self.views.look(inner, self._counters.frames + 1)
        detector = self.detector
        watch = wanted and detector is not None and self._parameters.source.measured
        idle = detector is not None and detector.idles
        # Where no detector says that the input has shifted, the frozen model's confidence has to.
        stretches = self.levels and (detector or self.confidence.uncertainty > 0)
        return Plan(
            idle=idle,
            repeat=not novel,
            wanted=wanted,
            compare=not idle,
            on_trial=not idle and self._is_slight,
            watch=watch,
            # Alone, the less sure one can be far the worse.
            frozen_is_surer=self.mixer.say < 0.5 or self._is_slight,
            view=self._stretch if stretches else None,
            thumbnail=thumbnail,
        )

    def watch(self, workspace: Workspace) -> None:
        assert self.detector
        self.detector.watch(workspace)

    def drift(self) -> Drift:
        assert self.detector
        return self.detector.measured_drift()

    def tally(self, score: Score) -> None:
        parameters = self._parameters
        # Until statistics are in use, only levels can part the two, and agreeing shows nothing.
        telling = not parameters.suspended and (parameters.share or score.disagrees)
        if self.disagreement and telling:
            self.disagreement.commit(score.disagrees)

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        plan, detector = frame.plan, self.detector
        self.views.commit(None if plan.repeat else plan.thumbnail, self._counters.frames)
        if not (plan.repeat and detector):
            self.confidence.commit(frame.score.reference_confidence)
        if plan.learns:
            self.mixer.commit(frame.score)
        if not (detector and drift):
            return None
        frames, limit = detector.frames, detector.change_limit  # a change clears both
        changed = detector.commit(frame, drift, self.confidence.recent_uncertainty)
        self._parameters.suspend(detector.judges_alone)
        if self.disagreement and not detector.verdict:
            self.disagreement.clear()
        elif self.disagreement and changed:
            self.disagreement.doubt()
        if self.recall and detector.shifted:
            self.recall.commit(changed, frames, limit)
        return Cause.CHANGE if changed else None

    def status(self) -> Status:
        detector = self.detector
        cause = Cause.SHIFTED if detector and not detector.always else Cause.ALWAYS_ADAPTS
        if self._parameters.share_in_use == 0:
            cause = Cause.FEW_VIEWS
        if self._is_slight:
            cause = Cause.SLIGHT
        if detector is None:
            return Status(cause)
        shifted = detector.shifted
        if detector.idles:
            cause = Cause.UNDECIDED if shifted is None else Cause.NO_SHIFT
        drift = detector.lone_drift if detector.judges_alone else detector.drift
        return Status(cause, shifted, None if shifted is None else drift)

    @property
    def _is_slight(self) -> bool:
        # A view that is judged alone is not one of those that the share describes.
        return bool(self.disagreement and self.disagreement.slight) and not (
            self._parameters.suspended
        )
