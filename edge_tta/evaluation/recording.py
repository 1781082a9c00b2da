"""A user's own recording, with a few labelled time ranges."""

from __future__ import annotations

import itertools
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.sources import open_source

from .classes import Classes
from .images import LABEL_NAMES
from .render import Damage, Studio
from .tables import read_rows
from .trial import UNLABELLED, Trial, stamp

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,6}):)?(\d{1,9}(?:[.,]\d+)?)")


class Recording:
    """Every frame is shown, in order, up to the end of the last range."""

    def __init__(self, video: Path, ranges: Path, classes: Classes) -> None:
        self._video = video
        stream = open_source(str(video))
        if not stream.fps:
            raise EdgeTTAError(f"{video} has no frame rate, so times mean nothing. Give a video.")
        # Counted, because the length that a file declares is only an estimate.
        length = sum(1 for _ in stream.frames)
        labels, groups = np.full((2, length), UNLABELLED)
        columns = {"start": ("from", "begin"), "end": ("to", "stop"), "label": LABEL_NAMES}
        for group, (where, (*times, label)) in enumerate(read_rows(ranges, columns)):
            first, end = (math.ceil(_seconds(time, where) * stream.fps - 1e-6) for time in times)
            span = f"{where}: the range from {times[0]} to {times[1]}"
            if first >= min(end, length):
                raise EdgeTTAError(
                    f"{span} holds no frame of {video}, which lasts {length / stream.fps:.1f} s. "
                    "Correct its times."
                )
            if (labels[first:end] != UNLABELLED).any():
                raise EdgeTTAError(f"{span} overlaps an earlier one. Correct its times.")
            labels[first:end], groups[first:end] = classes.find(label, where), group
        if (labels == UNLABELLED).all():
            raise EdgeTTAError(f"{ranges} labels no frame. Add rows such as: 0:05,0:12.5,cat")
        last = np.flatnonzero(labels != UNLABELLED)[-1]
        self._labels, self._groups = labels[: last + 1], groups[: last + 1]

    def trial(self, damage: Damage, studio: Studio, frames: int | None) -> Trial:
        labels, groups = self._labels[:frames], self._groups[:frames]
        if (labels == UNLABELLED).all():
            raise EdgeTTAError(f"None of the first {frames} frames has a label. Raise --frames.")

        def pictures(start: int) -> Iterator[np.ndarray]:
            numbered = enumerate(open_source(str(self._video)).frames)
            for number, frame in itertools.islice(numbered, start, len(labels)):
                yield studio.damage(studio.fit(frame.image), damage, np.random.default_rng(number))

        # A record holds the true class's rank, so it is stale once a label is corrected.
        recipe = repr((stamp(self._video), damage, zlib.crc32(labels.tobytes()), studio.recipe))
        return Trial("recording", str(damage), labels, groups, pictures, recipe)


def _seconds(text: str, where: str) -> float:
    match = _TIME.fullmatch(text)
    if not match:
        raise EdgeTTAError(f"{where}: {text!r} is not a time. Write seconds, M:SS or H:MM:SS.")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds
