"""A source to connect to, and what to say when that fails."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from edge_tta.errors import EdgeTTAError

_ADVICE = {
    "video": "it is a video, and is whole",
    "pipe": "a video is being written to it",
    "camera": "it is plugged in, that you may use it, and that no other program does",
    "url": "the camera is on, and its address and password are right",
    "pipeline": "it runs in gst-launch-1.0",
}


@dataclass(frozen=True)
class Target:
    address: str | int = field(repr=False)  # may hold a password
    name: str
    kind: Literal["video", "pipe", "camera", "url", "pipeline"]

    def unreadable(self, cause: str | None = None) -> EdgeTTAError:
        what = f"{self.name} ({cause})" if cause else self.name
        return EdgeTTAError(f"Cannot read a frame from {what}. Check that {_ADVICE[self.kind]}.")
