"""What a stream has done so far."""

from __future__ import annotations

from dataclasses import dataclass, fields

from .health import Health
from .saved import Saved


@dataclass(frozen=True)
class Stats:
    frames: int  # answered
    learned_frames: int  # taken into the statistics or a window: finite and, for auto, novel
    accepted_frames: int  # entered a loss, having passed the method's filters
    forward_passes: int  # those that the method needed
    backward_passes: int
    updates: int  # optimiser steps
    resets: int  # made by the reset policy, whole or selective
    skipped_frames: int  # dropped for non-finite logits, gradients or statistics
    health: Health


class Counters(Saved):
    name = "counters"
    saved = tuple(field.name for field in fields(Stats) if field.name != "health")
    survives_reset = True

    def __init__(self) -> None:
        self.frames = self.learned_frames = self.accepted_frames = 0
        self.forward_passes = self.backward_passes = 0
        self.updates = self.resets = self.skipped_frames = 0

    def snapshot(self, health: Health) -> Stats:
        return Stats(**{name: getattr(self, name) for name in self.saved}, health=health)


def totals(stats: Stats) -> dict[str, int]:
    return {name: getattr(stats, name) for name in Counters.saved}
