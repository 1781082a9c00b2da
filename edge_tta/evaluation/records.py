"""A run's answers on disk, written so that a kill at any moment loses only the last seconds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable

PAGE_FRAMES = 1 << 16  # a checkpoint rewrites one page, however long the run is
COUNTS = ("learned_frames", "forward_passes", "backward_passes", "resets")
_ANSWER = {
    **dict.fromkeys(("index", "rank"), np.int32),
    **dict.fromkeys(("confidence", "log_probability"), np.float32),
}
_CONDUCT = {"shifted": np.float32, "active": np.bool_, **dict.fromkeys(COUNTS, np.int32)}
FROZEN = {f"frozen_{name}": kind for name, kind in _ANSWER.items()}

# Where a frame has no one class, these have a value for each guess or true object.
LISTED_PAGE_FRAMES = 1 << 12
_GUESS = {
    **dict.fromkeys(("frame", "indices"), np.int32),
    "scores": np.float32,
    **dict.fromkeys(("hits", "ignored"), np.int16),
}
_FROZEN_GUESS = {f"frozen_{name}": kind for name, kind in _GUESS.items()}
LISTS = {**_GUESS, **_FROZEN_GUESS, **dict.fromkeys(("true_frame", "true_indices"), np.int32)}

Record = dict[str, np.ndarray]
"""A value for each frame. Counts are running totals, and `shifted` is NaN where it is unknown."""


@dataclass(frozen=True)
class RunFiles:
    """The files of one run: pages of its record, and the state that goes with the last of them."""

    stem: Path
    length: int
    listed: bool = False  # its answers are in LISTS

    @property
    def page_frames(self) -> int:
        return LISTED_PAGE_FRAMES if self.listed else PAGE_FRAMES

    @property
    def frozen_columns(self) -> Mapping[str, Any]:
        return _FROZEN_GUESS if self.listed else FROZEN

    @property
    def own_columns(self) -> dict[str, Any]:
        answers: Mapping[str, Any] = LISTS if self.listed else _ANSWER
        return {n: kind for n, kind in answers.items() if n not in _FROZEN_GUESS} | _CONDUCT

    def done(self) -> int:
        pages = list(self._pages())
        return int(_load(pages[-1])["done"]) if pages else 0

    def holds_frozen(self) -> bool:
        first = itertools.islice(self._pages(), 1)
        return any(self.frozen_columns.keys() <= _load(page).keys() for page in first)

    def read(self, columns: Mapping[str, Any] | None = None) -> Record:
        columns = columns or self.own_columns
        pages = [{name: page[name] for name in columns} for page in map(_load, self._pages())]
        return {name: np.concatenate([page[name] for page in pages]) for name in columns}

    def page_at(self, position: int, with_frozen: bool) -> Record:
        """The page that takes this frame."""
        if position % self.page_frames:
            return _load(self._page(position // self.page_frames))
        size = min(self.page_frames, self.length - position)
        columns = {**self.own_columns, **(self.frozen_columns if with_frozen else {})}
        return {name: np.zeros(size * (name not in LISTS), kind) for name, kind in columns.items()}

    def state(self, done: int) -> Path:
        return self.stem.with_suffix(f".{done}.state")

    def write(self, page: Record, done: int, save_state: Callable[[Path], None]) -> None:
        """The page names its state, and goes in last: any kill leaves a matching pair."""
        state = self.state(done)
        if done < self.length:
            save_state(state)
        data = safetensors.numpy.save({**page, "done": np.array(done)})
        durable.replace(self._page((done - 1) // self.page_frames), data)
        for file in self.stem.parent.glob(f"*{self.stem.name}.*.state*"):
            if file != state:
                file.unlink()

    def _page(self, number: int) -> Path:
        return self.stem.with_suffix(f".{number}.safetensors")

    def _pages(self) -> Iterator[Path]:
        return itertools.takewhile(Path.exists, map(self._page, itertools.count()))


def _load(path: Path) -> Record:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise EdgeTTAError(
            f"{path} is damaged. Delete the files whose names begin as its does, and that run "
            "starts again."
        ) from error
