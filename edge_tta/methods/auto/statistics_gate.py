"""`auto` on a varied stream, for a model without a softmax: it has no entropy or confidence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edge_tta.kernels import Drift
from edge_tta.runtime.engine import Workspace

from ..parts import Cause, Frame, Plan, Saved, Setup, Status
from .detector import FEWEST_FRAMES, UNFAMILIAR, ShiftDetector, rise
from .fixed_camera.camera import CALM_PERIOD
from .levels import LevelsOn, is_flat_by_nature, stretcher
from .mixer import FRAMES_FOR_STATISTICS
from .novelty import RecentViews
from .tone import USUAL_TONE, StreamTone

# Of the way to the stream's statistics, for a model that pools its picture into one feature. The
# whole way erases what the frames have in common, which for such a model is often the subject.
POOLED_SHARE = 0.5


class StatisticsGate:
    """Under a shift, a frame gets its usual tone back, and then the stream's statistics.

    Such outputs can't be mixed. So the frozen pass goes first, and answers alone wherever it shows
    that the frame is unlike those which were learned from.
    """

    def __init__(self, setup: Setup) -> None:
        source, get = setup.source, setup.options.get
        self._parameters, self._counters = setup.parameters, setup.counters
        self._preprocessing = settings = source.manifest.preprocessing
        self.views, self.detector = RecentViews(), ShiftDetector(source, get("always", False))
        self.tone: StreamTone | None = None
        self._view: Callable[[np.ndarray], np.ndarray] | None = None
        usual = source.bundle.arrays.get(USUAL_TONE)
        levels = get("levels", usual is not None or not is_flat_by_nature(source.bundle))
        if levels and usual is not None:
            self._view = self.tone = StreamTone(usual, settings)
        elif levels:
            self._view = stretcher(settings.pad)
        self.alert, self._share = Alert(), POOLED_SHARE if source.manifest.features else 1.0
        self._vetoed = False  # the last frame that was judged; a hurried one can't be
        parts = self.views, self.detector, self.alert, self.tone, levels and LevelsOn()
        self.parts = [part for part in parts if part]
        self._parameters.set_share(0.0)

    def plan(self, picture: np.ndarray) -> Plan:
        detector, frames = self.detector, self._counters.frames
        calm = detector.verdict == 0 and not (detector.always or self.alert.raised)
        if calm and frames % CALM_PERIOD:
            return Plan(idle=True, wanted=False, view=self._view)
        inner = self._preprocessing.without_bars(picture)
        thumbnail, novel, _ = self.views.look(inner, frames + 1)
        adapts = self._adapts and not (self.tone and self.tone.frames < FEWEST_FRAMES)
        return Plan(
            idle=not adapts or thumbnail is None,
            repeat=not novel,
            wanted=novel,
            compare=adapts,
            watch=(novel or adapts) and self._parameters.source.measured,
            frozen_is_surer=self._vetoed,
            view=self._view,
            thumbnail=thumbnail,
            veto=None if detector.always else self._is_unfamiliar,
        )

    def watch(self, workspace: Workspace) -> None:
        self.detector.watch(workspace)

    def drift(self) -> Drift:
        return self.detector.measured_drift()

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        self.views.commit(frame.plan.thumbnail, self._counters.frames)
        if drift is None:
            return None
        if self.tone and self._adapts and not self.detector.is_unfamiliar(drift):
            self.tone.offer(frame.picture)
        changed = self.detector.commit(frame, drift, uncertainty=0.0)
        self.alert.raised = drift.length > UNFAMILIAR or self.detector.drift > 0.5
        self._parameters.set_share(
            self._share * rise(self._parameters.frames, *FRAMES_FOR_STATISTICS)
        )
        return Cause.CHANGE if changed else None

    def status(self) -> Status:
        detector, shifted = self.detector, self.detector.shifted
        cause = Cause.ALWAYS_ADAPTS if detector.always else Cause.SHIFTED
        if detector.idles:
            cause = Cause.UNDECIDED if shifted is None else Cause.NO_SHIFT
        return Status(cause, shifted, None if shifted is None else detector.drift)

    @property
    def _adapts(self) -> bool:
        return not self.detector.idles

    def _is_unfamiliar(self) -> bool:
        seen = self.drift()
        self._vetoed = not seen.finite or self.detector.is_unfamiliar(seen)
        return self._vetoed


class ClosedGate:
    """For a model with no statistics and no calibration, where nothing says what is usual."""

    def plan(self, picture: np.ndarray) -> Plan:
        return Plan(idle=True, wanted=False)

    def watch(self, workspace: Workspace) -> None:
        pass

    def drift(self) -> Drift:
        raise AssertionError("No plan asks for it.")

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        return None

    def status(self) -> Status:
        return Status(Cause.UNCALIBRATED)


class Alert(Saved):
    """After a frame that hints at a shift, the next one is watched too."""

    name = "alert"
    saved = ("raised",)
    survives_reset = True

    def __init__(self) -> None:
        self.raised = False
