"""A whole evaluation: every method on every trial, and the folder of its results."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.formats.bundle import Bundle

from .data.trial import RUNS, Trial
from .metrics import Comparison, compare
from .records import FROZEN, Record
from .runs import Cell, Method, Runner
from .software import Software
from .sweep import Progress, Workers


class Study:
    def __init__(self, bundle: Bundle, folder: Path, workers: Workers) -> None:
        ours = (folder / RUNS).is_dir()
        if folder.exists() and not ours and (not folder.is_dir() or any(folder.iterdir())):
            raise EdgeTTAError(
                f"{folder} exists and holds no evaluation, so it will not be written to. "
                "Choose another folder with -o."
            )
        self._bundle, self._manifest = bundle, bundle.manifest
        self._folder, self._workers = folder.absolute(), workers
        self._runner = Runner(bundle, self._folder / RUNS, workers.threads, workers.device)
        # By stream, shift and method: each order's cell, and the one with its frozen answers.
        self._grid: dict[tuple[str, str, str], list[tuple[Cell, Cell]]] = defaultdict(list)

    def run(
        self, trials: Sequence[Trial], methods: Sequence[Method], progress: Progress
    ) -> list[Comparison]:
        rows = [self._cells(trial, methods) for trial in trials]
        self._complete([cell for row in rows for cell in row], progress)
        for trial, row in zip(trials, rows, strict=True):
            frozen = next(cell for cell in row if cell.with_frozen)
            for cell in row[: len(methods)]:
                self._grid[trial.stream, trial.shift, cell.method.text].append((cell, frozen))
        return [
            compare(method, [_read(*pair) for pair in pairs], self._manifest.classes)
            for (_, _, method), pairs in self._grid.items()
        ]

    def frozen_answers(self, trials: Sequence[Trial], progress: Progress) -> list[np.ndarray]:
        cells = [self._cell(trial, Method.parse("frozen")) for trial in trials]
        self._complete(cells, progress)
        return [cell.files.read()["index"] for cell in cells]

    def write_json(self, comparisons: Sequence[Comparison]) -> str:
        results: dict[str, Any] = {
            "source": self._manifest.source,
            "identity": self._manifest.identity,
            "results": [dataclasses.asdict(each) for each in comparisons],
        }
        text = json.dumps(results, indent=1)
        (self._folder / "results.json").write_text(text + "\n", encoding="utf-8")
        return text

    def write_plots(self, comparisons: Sequence[Comparison]) -> None:
        try:
            from .plots import draw
        except ImportError as error:
            raise missing_extra("plots", "Drawing plots", error) from error
        for stream, shift in dict.fromkeys(key[:2] for key in self._grid):
            name = re.sub(r"[^\w.+-]", "-", f"{stream}-{shift}")[:120]
            own = [each for each in comparisons if (each.stream, each.shift) == (stream, shift)]
            runs = (_read(*self._grid[stream, shift, each.method][0]) for each in own)
            draw(self._folder / f"{name}.png", own, runs, self._manifest.labels)

    @functools.cached_property
    def _software(self) -> Software:
        return self._workers.software(self._bundle, self._runner)

    def _cell(self, trial: Trial, method: Method) -> Cell:
        return self._runner.cell(trial, method, self._software)

    def _complete(self, cells: Sequence[Cell], progress: Progress) -> None:
        (self._folder / RUNS).mkdir(parents=True, exist_ok=True)
        # Two spellings of one method share their files.
        unique = {cell.files: cell for cell in sorted(cells, key=lambda cell: cell.with_frozen)}
        ordered = [unique[files] for files in dict.fromkeys(cell.files for cell in cells)]
        self._workers.run(self._bundle, self._runner, ordered, progress)

    def _cells(self, trial: Trial, methods: Sequence[Method]) -> list[Cell]:
        """One for each method. The frozen model's answers ride with one of them, if they can."""
        cells = [self._cell(trial, method) for method in methods]
        if not any(cell.with_frozen for cell in cells):
            fresh = next((at for at, cell in enumerate(cells) if not cell.files.done()), None)
            if fresh is None:
                return [*cells, self._cell(trial, Method.parse("frozen"))]
            cells[fresh] = dataclasses.replace(cells[fresh], with_frozen=True)
        return cells


def _read(cell: Cell, frozen: Cell) -> tuple[Trial, Record]:
    return cell.trial, cell.files.read() | frozen.files.read(FROZEN)
