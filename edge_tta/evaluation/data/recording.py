"""A user's own recording, with a few labelled time ranges."""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.sources import Stream, ValueRange, open_source

from .classes import Classes
from .images import LABEL_NAMES
from .render import Damage, Renderer
from .tables import read_rows
from .trial import UNLABELLED, Trial, stamp

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,6}):)?(\d{1,9}(?:[.,]\d+)?)")


class Recording:
    """Every frame is shown, in order, up to the end of the last range."""

    def __init__(
        self, video: Path, ranges: Path, classes: Classes, value_range: ValueRange | None = None
    ) -> None:
        self._video, self._value_range = video, value_range
        stream = self._open()
        # Each frame's own, because a camera's rate may vary, and a damaged frame leaves a gap.
        moments = [frame.time for frame in stream.frames]
        if None in moments:
            raise EdgeTTAError(f"{video} has no frame rate, so times mean nothing. Give a video.")
        clock = np.array(moments, float)
        lasts = clock[-1] + (1 / stream.fps if stream.fps else 0)
        labels, groups = np.full((2, len(clock)), UNLABELLED)
        columns = {"start": ("from", "begin"), "end": ("to", "stop"), "label": LABEL_NAMES}
        for group, (where, (*times, label)) in enumerate(read_rows(ranges, columns)):
            first, end = np.searchsorted(clock, [_seconds(time, where) - 1e-6 for time in times])
            span = f"{where}: the range from {times[0]} to {times[1]}"
            if first >= end:
                raise EdgeTTAError(
                    f"{span} holds no frame of {video}, which lasts {lasts:.1f} s. "
                    "Correct its times."
                )
            if (labels[first:end] != UNLABELLED).any():
                raise EdgeTTAError(f"{span} overlaps an earlier one. Correct its times.")
            labels[first:end], groups[first:end] = classes.find(label, where), group
        if (labels == UNLABELLED).all():
            raise EdgeTTAError(f"{ranges} labels no frame. Add rows such as: 0:05,0:12.5,cat")
        last = np.flatnonzero(labels != UNLABELLED)[-1]
        self._labels, self._groups = labels[: last + 1], groups[: last + 1]

    def trial(self, damage: Damage, renderer: Renderer, frames: int | None) -> Trial:
        labels, groups = self._labels[:frames], self._groups[:frames]
        if (labels == UNLABELLED).all():
            raise EdgeTTAError(f"None of the first {frames} frames has a label. Raise --frames.")

        def pictures(start: int) -> Iterator[np.ndarray]:
            numbered = enumerate(self._open().frames)
            for number, frame in itertools.islice(numbered, start, len(labels)):
                picture = renderer.fit(renderer.in_region(frame.image, self._video))
                yield renderer.damage(picture, damage, np.random.default_rng(number))

        # A record holds the true class's rank, so it is stale once a label is corrected.
        source = stamp(self._video), self._value_range
        recipe = repr((source, damage, zlib.crc32(labels.tobytes()), renderer.recipe))
        return Trial("recording", str(damage), labels, groups, pictures, recipe)

    def _open(self) -> Stream:
        if self._video.suffix.lower() == ".gif":  # as an image file, it would have no times
            from edge_tta.sources.video import open_video

            return open_video(self._video, self._value_range)
        return open_source(str(self._video), self._value_range)


def _seconds(text: str, where: str) -> float:
    match = _TIME.fullmatch(text)
    if not match:
        raise EdgeTTAError(f"{where}: {text!r} is not a time. Write seconds, M:SS or H:MM:SS.")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds
