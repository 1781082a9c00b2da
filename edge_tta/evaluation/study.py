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
from .metrics import Outcome, Runs, compare
from .precision import compare_precision
from .records import Record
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
    ) -> list[Outcome]:
        pairs = [self._pairs(trial, methods) for trial in trials]
        self._complete([pair[at] for row in pairs for at in (0, 1) for pair in row], progress)
        for trial, row in zip(trials, pairs, strict=True):
            for cell, frozen in row:
                self._grid[trial.stream, trial.shift, cell.method.text].append((cell, frozen))
        return [
            self._compare(method, [_read(*pair) for pair in orders])
            for (_, _, method), orders in self._grid.items()
        ]

    def frozen_answers(self, trials: Sequence[Trial], progress: Progress) -> list[np.ndarray]:
        cells = [self._cell(trial, Method.parse("frozen")) for trial in trials]
        self._complete(cells, progress)
        return [cell.files.read()["index"] for cell in cells]

    def write_json(self, comparisons: Sequence[Outcome]) -> str:
        results: dict[str, Any] = {
            "source": self._manifest.source,
            "identity": self._manifest.identity,
            "task": self._manifest.task,
            "results": [dataclasses.asdict(each) for each in comparisons],
        }
        text = json.dumps(results, indent=1)
        (self._folder / "results.json").write_text(text + "\n", encoding="utf-8")
        return text

    def write_plots(self, comparisons: Sequence[Outcome]) -> None:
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

    def _compare(self, method: str, runs: Runs) -> Outcome:
        if self._manifest.task == "classify":
            return compare(method, runs, self._manifest.classes)
        return compare_precision(method, runs, self._manifest.task)

    def _pairs(self, trial: Trial, methods: Sequence[Method]) -> list[tuple[Cell, Cell]]:
        """Each method's cell, and the one with the frozen answers that it is compared with."""
        pairs: dict[str, tuple[Cell, Cell]] = {}
        for baseline in dict.fromkeys(method.frozen().text for method in methods):
            alike = [method for method in methods if method.frozen().text == baseline]
            cells = self._cells(trial, alike)
            frozen = next(cell for cell in cells if cell.with_frozen)
            pairs |= {cell.method.text: (cell, frozen) for cell in cells[: len(alike)]}
        return [pairs[method.text] for method in methods]

    def _cells(self, trial: Trial, methods: Sequence[Method]) -> list[Cell]:
        """One for each method. The frozen model's answers ride with one of them, if they can."""
        cells = [self._cell(trial, method) for method in methods]
        if not any(cell.with_frozen for cell in cells):
            fresh = next((at for at, cell in enumerate(cells) if not cell.files.done()), None)
            if fresh is None:
                return [*cells, self._cell(trial, methods[0].frozen())]
            cells[fresh] = dataclasses.replace(cells[fresh], with_frozen=True)
        return cells


def _read(cell: Cell, frozen: Cell) -> tuple[Trial, Record]:
    return cell.trial, cell.files.read() | frozen.files.read(frozen.files.frozen_columns)
