"""Earlier saves of a state, kept beside it as FILE.1, FILE.2 and so on."""

from __future__ import annotations

import itertools
import logging
import os
from pathlib import Path

from edge_tta.formats import durable, state

log = logging.getLogger("edge_tta")

HOUR = 3600
# A snapshot that is pushed out moves on only if it is this much newer than the next one. Were they
# all minutes old, none would be from before the trouble that someone wants to undo.
SPACINGS = 0, HOUR, 24 * HOUR, 7 * 24 * HOUR


class Snapshots:
    """FILE.1 may be another camera's state, so only those on FILE's own list are ever replaced."""

    def __init__(self, path: Path, name_is_ours: bool) -> None:
        """Beside a name that we made up, every state is a snapshot, with a list or without."""
        self._path, self._name_is_ours = path, name_is_ours
        self._warned = False

    def keep(self) -> None:
        """Make one of the state as it is now. For its `sole_writer`."""
        if not self._path.exists():
            return
        places = self._places()
        moves, newer = [], self._path
        for place, spacing in zip(places, SPACINGS, strict=True):
            if not place.exists():
                moves.append((newer, place))
                break
            # Either way round: a device without a clock battery may boot in the past.
            if abs(newer.stat().st_mtime - place.stat().st_mtime) < spacing:
                break
            moves.append((newer, place))
            newer = place
        if not self._name_is_ours:  # first, so that a kill leaves no snapshot off the list
            state.list_as_snapshots(self._path, [self._path, *places])
        for origin, place in reversed(moves):
            if origin == self._path:
                _duplicate(origin, place)
            else:
                origin.replace(place)

    def _places(self) -> list[Path]:
        """The first numbers that no one else's file has."""
        places: list[Path] = []
        others: list[Path] = []
        for number in itertools.count(1):
            place = self._path.with_name(f"{self._path.name}.{number}")
            (places if self._may_take(place) else others).append(place)
            if len(places) == len(SPACINGS):
                break
        if others and not self._warned:
            self._warned = True
            log.warning(
                "The snapshots of %s are %s, since it did not make %s. Delete those if they are "
                "old snapshots.",
                self._path,
                *(", ".join(path.name for path in paths) for paths in (places, others)),
            )
        return places

    def _may_take(self, place: Path) -> bool:
        if not os.path.lexists(place):
            return True
        return state.is_state(place) if self._name_is_ours else state.is_snapshot(self._path, place)


def _duplicate(origin: Path, place: Path) -> None:
    """The origin stays, so that there is a state at every moment."""
    place.unlink(missing_ok=True)
    try:
        place.hardlink_to(origin)
    except OSError:  # FAT has no links
        durable.replace(place, origin.read_bytes(), private=True)
