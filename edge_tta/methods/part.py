"""The hooks through which a part joins the loop, and the state that it keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from edge_tta.kernels import Buffer, Score, ScoreRule, UpdateRule
from edge_tta.runtime.engine import Workspace

from .forgetting import Retention

FEW_CLASSES = 20  # up to this many, every class is a common one
BATCH = 64
"""The papers' batch size. Their decays, periods and Fisher weights all assume it."""


class Cause(IntEnum):
    """Why a stream is as it is. Stored states hold these numbers, so only ever add to them."""

    NEVER_ADAPTS = 0
    ALWAYS_ADAPTS = 1
    PERIOD = 2
    LOW_LOSS = 3
    CONCENTRATION = 4
    CHANGE = 5
    SHIFT_BEGAN = 6
    SHIFT_ENDED = 7
    NO_SHIFT = 8
    MEASURING = 9
    FEW_VIEWS = 10
    SHIFTED = 11
    UNDECIDED = 12


@dataclass
class Status:
    """What parts say of the stream. A later part has the last word."""

    cause: Cause  # of adapting, or of not doing so
    shifted: bool | None = None
    drift: float | None = None
    retention: Retention | None = None


@dataclass(frozen=True)
class Frame:
    """A frame that has been predicted. Its activations are still in the workspace."""

    picture: np.ndarray
    workspace: Workspace
    score: Score
    compared: bool  # a reference pass ran, so `score.disagrees` means something
    idle: bool  # only the frozen model ran
    repeat: bool  # it shows a view that was learned from already
    frozen: Score | None = None  # the source model's answer, if it was scored


@dataclass
class Closing:
    """A window that is closing. Parts fill in what should happen."""

    update: UpdateRule
    workspace: Workspace
    elapsed: int = 0  # frames since the last window closed
    frames: int = 0  # those of them that were learned from
    accepted: int = 0  # the frames in the loss
    loss: float = 0.0  # their mean entropy at the perturbed theta, for SAM only
    full_reset: bool = False
    cause: Cause | None = None  # of the reset, whole or selective


class Part:
    """Hooks in the order that they run. Only `commit`, `plan` and `finish` may change state."""

    name: ClassVar[str]
    # Attributes to save. Renaming one, or a part, would orphan it in stored states.
    saved: ClassVar[tuple[str, ...]] = ()
    survives_reset: ClassVar[bool] = False
    survives_change: ClassVar[bool] = False  # of the input, but not a whole reset
    watches: ClassVar[bool] = False  # takes in idle and repeated frames too

    def repeats(self, picture: np.ndarray) -> bool:
        """Whether the next frame shows nothing new."""
        return False

    def awaits(self) -> bool:
        """Whether this part wants that frame even though it is a repeat."""
        return False

    def idles(self) -> bool:
        """Whether the frozen model alone should answer the next frame."""
        return False

    def needs_both_passes(self) -> bool:
        """Whether the frozen model should answer if there is time for only one pass."""
        return False

    def reference(self) -> Buffer | None:
        """An affine for a second pass, if this part needs to compare the next frame with one."""
        return None

    def prepare(self, rule: ScoreRule) -> None:
        """Say how to score the next frame."""

    def observe(self, workspace: Workspace) -> None:
        """Read the frozen pass's activations, if the method runs one, before they are lost."""

    def observe_reference(self, workspace: Workspace) -> None:
        """The same for a second pass, where that is not the frozen one."""

    def view(self, picture: np.ndarray) -> np.ndarray:
        """The picture as the adapted model should see it."""
        return picture

    def answer(self, logits: Buffer, score: Score) -> Score:
        """The adapted model's score, with any correction to its answer or its selection."""
        return score

    def admits(self, frame: Frame) -> bool:
        """Whether anything should learn from the frame."""
        return True

    def stage(self, frame: Frame) -> bool:
        """Do the frame's work into scratch buffers. False drops the frame for every part."""
        return True

    def commit(self, frame: Frame) -> None:
        """Take the staged results into the state."""

    def restarts(self) -> Cause | None:
        """Why the frame just committed makes all that was learned useless, if it does."""
        return None

    def plan(self, closing: Closing) -> None:
        """Add to the update that ends the window."""

    def finish(self, closing: Closing) -> None:
        """React to the update."""

    def report(self, status: Status) -> None:
        """Say how the stream is doing."""

    def state(self) -> dict[str, np.ndarray]:
        values = {name: getattr(self, name) for name in self.saved}
        return {name: _as_array(value) for name, value in values.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """What `arrays` lacks stays as it is. Raises ValueError for an array that doesn't fit."""
        for name in filter(arrays.__contains__, self.saved):
            current, array = getattr(self, name), arrays[name]
            expected = current if isinstance(current, Buffer) else _as_array(current)
            shape = (expected.size,) if isinstance(current, Buffer) else ()
            if (array.shape, array.dtype) != (shape, expected.dtype):
                raise ValueError(f"{self.name}.{name} has the wrong shape or type")
            if isinstance(current, Buffer):
                current.write(array)
            else:
                setattr(self, name, array.item())


def _as_array(value: Buffer | int | float) -> np.ndarray:
    if isinstance(value, Buffer):
        return value.read()
    return np.array(value, np.int64 if isinstance(value, int) else np.float64)


def rise(value: float, start: float, end: float) -> float:
    """From 0 at `start` to 1 at `end`."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def moving_rate(seen: int, added: int, floor: float) -> float:
    """The rate of a moving average that starts as a plain mean, so no early frame dominates it."""
    return max(added / (seen + added), floor)
