"""`auto` on a varied stream, for a model without a softmax: it has no entropy or confidence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edge_tta.kernels import Drift
from edge_tta.runtime.engine import Workspace

from ..parts import Cause, Frame, Plan, Saved, Setup, Status, rise
from .detector import FEWEST_FRAMES, UNFAMILIAR, ShiftDetector
from .fixed_camera.camera import CALM_PERIOD
from .gate import ShiftGate
from .levels import LevelsOn, is_flat_by_nature, stretcher
from .mixer import FRAMES_FOR_STATISTICS
from .tone import USUAL_TONE, StreamTone

# Of the way to the stream's statistics. The whole way erases what the frames have in common, which
# is often the subject.
SHARE = 0.5


class StatisticsGate(ShiftGate):
    """Under a shift, a frame gets its usual tone back, and then the stream's statistics."""

    detector: ShiftDetector

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        source, settings = setup.source, self._preprocessing
        self.tone: StreamTone | None = None
        self._view: Callable[[np.ndarray], np.ndarray] | None = None
        usual = source.bundle.arrays.get(USUAL_TONE)
        wanted = usual is not None or not is_flat_by_nature(source.bundle)
        if (levels := setup.options.get("levels", wanted)) and usual is not None:
            self._view = self.tone = StreamTone(usual, settings)
        elif levels:
            self._view = stretcher(settings.pad)
        self.alert = Alert()
        self.parts += [self.alert, *filter(None, (self.tone, levels and LevelsOn()))]
        self._parameters.set_share(0.0)

    def plan(self, picture: np.ndarray) -> Plan:
        detector, frames = self.detector, self._counters.frames
        calm = detector.verdict == 0 and not (detector.always or self.alert.raised)
        if calm and frames % CALM_PERIOD:
            return Plan(idle=True, wanted=False, view=self._view)
        inner = self._preprocessing.without_bars(picture)
        thumbnail, novel, _ = self.views.look(inner, frames + 1)
        adapts = not (detector.idles or (self.tone and self.tone.frames < FEWEST_FRAMES))
        return Plan(
            idle=not adapts or thumbnail is None,
            repeat=not novel,
            wanted=novel,
            compare=adapts,
            watch=(novel or adapts) and self._parameters.source.measured,
            frozen_is_surer=self._vetoed,
            view=self._view,
            thumbnail=thumbnail,
            veto=self._veto,
        )

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        detector, parameters = self.detector, self._parameters
        if self.tone and drift and not (detector.idles or detector.is_unfamiliar(drift)):
            self.tone.offer(frame.picture)
        change = super().commit(frame, drift)
        if drift:
            self.alert.raised = drift.length > UNFAMILIAR or detector.drift > 0.5
            # Statistics of one scene describe that scene, and normalising by them erases it.
            trust = rise(parameters.frames, *FRAMES_FOR_STATISTICS) * (1 - detector.sameness)
            parameters.set_share(SHARE * trust)
        return change

    def status(self) -> Status:
        return self._status(Cause.FEW_VIEWS if self.detector.sameness > 0.5 else None)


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
