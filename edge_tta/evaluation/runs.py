"""Running one method over one trial, so that a run that is stopped can carry on."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable
from edge_tta.formats.bundle import Bundle
from edge_tta.methods.text import parse_method
from edge_tta.model import Model, open_model

from . import rows
from .coco_scores import LEAST_SCORE
from .data.trial import Trial
from .records import COUNTS, LISTS, RunFiles
from .software import Software, software_of

CHECKPOINT_SECONDS = 20


@dataclass(frozen=True)
class Method:
    text: str
    name: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> Method:
        """NAME, or NAME:option=value,option=value."""
        name, options = parse_method(text)
        if options.get("smooth") is not None:
            raise EdgeTTAError(
                "Smoothing helps the frozen model too, so it is not counted as gain. "
                f"Leave smooth out of {text!r}."
            )
        return cls(text, name, options)

    def frozen(self) -> Method:
        """What it is compared with: the frozen model, giving boxes from the same score."""
        threshold = self.options.get("threshold")
        return Method.parse("frozen" if threshold is None else f"frozen:threshold={threshold}")


@dataclass(frozen=True)
class Cell:
    """One method on one trial."""

    trial: Trial
    method: Method
    files: RunFiles
    with_frozen: bool  # it also records the frozen model's answers, for every cell of its trial
    software: Software  # what its name says that it is computed by


class Runner:
    """Keeps every run in a folder, under a name that changes with anything that would change it."""

    def __init__(
        self, bundle: Bundle, folder: Path, threads: int | None, device: str = "auto"
    ) -> None:
        self._bundle, self._folder, self._threads, self._device = bundle, folder, threads, device
        self._recipe = repr(bundle.manifest.to_json())

    @functools.cached_property
    def software(self) -> Software:
        """This opens the model, since only that tells which device `auto` stands for."""
        return software_of(self._model)

    def close(self) -> None:
        """Free the model, until a cell needs it."""
        vars(self).pop("_model", None)

    def cell(self, trial: Trial, method: Method, software: Software | None = None) -> Cell:
        """`software` is that of the machines that will run it, if this is not one of them."""
        software = software or self.software
        settings = sorted(software.items()), method.name, sorted(method.options.items())
        name = hashlib.sha256(repr((self._recipe, trial.recipe, settings)).encode()).hexdigest()
        files = RunFiles(self._folder / name[:24], len(trial.labels), trial.truth is not None)
        with_frozen = method.name == "frozen" or files.holds_frozen()
        return Cell(trial, method, files, with_frozen, software)

    def complete(self, cell: Cell, progress: Callable[[int], None]) -> None:
        if differing := dict(self.software.items() ^ cell.software.items()):
            name = min(differing)
            raise EdgeTTAError(
                f"The workers differ in {name}: {self.software.get(name, 'none')} against "
                f"{cell.software.get(name, 'none')}. Give every machine the same packages, name a "
                "--device, and run the command again to carry on."
            )
        with durable.sole_writer(cell.files.stem):
            if (done := cell.files.done()) < cell.files.length:
                self._play(cell, done, progress)

    @functools.cached_property
    def _model(self) -> Model:
        bundle = self._bundle
        # A trial's pictures are cropped already.
        whole = dataclasses.replace(bundle.manifest.preprocessing, crop=1.0)
        uncropped = dataclasses.replace(bundle.manifest, preprocessing=whole)
        bundle = dataclasses.replace(bundle, manifest=uncropped)
        return open_model(bundle, self._device, "auto", self._threads)

    def _play(self, cell: Cell, done: int, progress: Callable[[int], None]) -> None:
        trial, files = cell.trial, cell.files
        options = {name: value for name, value in cell.method.options.items() if value is not None}
        if self._model.task == "detect":
            options.setdefault("threshold", LEAST_SCORE)
        camera = self._model.adapter(cell.method.name, **options)
        if done:
            camera.load(files.state(done))
        page, due = files.page_at(done, cell.with_frozen), time.monotonic() + CHECKPOINT_SECONDS
        lists: dict[str, list[np.ndarray]] = defaultdict(list)  # since the last checkpoint
        for position, picture in enumerate(trial.frames(done), done):
            row = rows.answer(camera, trial, position, picture, cell.with_frozen)
            stats = camera.stats
            row |= {name: getattr(stats, name) for name in COUNTS}
            row |= {"shifted": stats.health.shifted, "active": stats.health.active}
            for name in page.keys() & row:
                if name in LISTS:
                    lists[name].append(row[name].astype(LISTS[name]))
                else:
                    page[name][position % files.page_frames] = row[name]
            done = position + 1
            if done == files.length or done % files.page_frames == 0 or time.monotonic() > due:
                page |= {name: np.concatenate([page[name], *more]) for name, more in lists.items()}
                lists.clear()
                files.write(page, done, camera.save)
                page = files.page_at(done, cell.with_frozen)
                due = time.monotonic() + CHECKPOINT_SECONDS
            progress(done)
        if done < files.length:
            raise EdgeTTAError(
                f"The frames ran out after {done} of {files.length}. Check the recording."
            )
