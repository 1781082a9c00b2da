"""What every gate for a varied stream does: it finds new views, and watches the frozen pass."""

from __future__ import annotations

from edge_tta.kernels import Drift
from edge_tta.runtime.engine import Workspace

from ..parts import Cause, Frame, Saved, Setup, Status
from .detector import ShiftDetector, can_detect
from .novelty import RecentViews


class ShiftGate:
    """The frozen pass goes first, and answers alone wherever it shows that the frame is unlike
    those which were learned from. So the first clean frame after a shift already has its answer.
    """

    def __init__(self, setup: Setup) -> None:
        source, always = setup.source, setup.options.get("always", False)
        self._parameters, self._counters = setup.parameters, setup.counters
        self._preprocessing = source.manifest.preprocessing
        self.views = RecentViews()
        self.detector = ShiftDetector(source, always) if can_detect(source) else None
        self.parts: list[Saved] = [self.views, *filter(None, [self.detector])]
        self._veto = self._is_unfamiliar if self.detector and not always else None
        self._vetoed = False  # the last frame that was judged; a hurried one can't be

    def watch(self, workspace: Workspace) -> None:
        assert self.detector
        self.detector.watch(workspace)

    def drift(self) -> Drift:
        assert self.detector
        return self.detector.measured_drift()

    def commit(self, frame: Frame, drift: Drift | None) -> Cause | None:
        self.views.commit(frame.plan, self._counters.frames)
        changed = self.detector and drift and self.detector.commit(frame, drift)
        return Cause.CHANGE if changed else None

    def _status(self, limit: Cause | None) -> Status:
        """`limit` is what would hold adapting back under a shift."""
        if (detector := self.detector) is None:
            return Status(limit or Cause.ALWAYS_ADAPTS)
        shifted = detector.shifted
        cause = limit or (Cause.ALWAYS_ADAPTS if detector.always else Cause.SHIFTED)
        if detector.idles:
            cause = Cause.UNDECIDED if shifted is None else Cause.NO_SHIFT
        drift = detector.lone_drift if detector.judges_alone else detector.drift
        return Status(cause, shifted, None if shifted is None else drift)

    def _is_unfamiliar(self) -> bool:
        assert self.detector
        seen = self.drift()
        self._vetoed = not seen.finite or self.detector.is_unfamiliar(seen)
        return self._vetoed
