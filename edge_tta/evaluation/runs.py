"""Running one method over one trial, so that a run that is stopped can carry on."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable
from edge_tta.formats.bundle import Bundle
from edge_tta.methods.parts.forgetting import Standing
from edge_tta.methods.parts.options import Options
from edge_tta.methods.registry import check_method
from edge_tta.model import Model, open_model
from edge_tta.result import Result

from .data.trial import Trial
from .records import COUNTS, PAGE_FRAMES, RunFiles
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
        name, _, settings = text.partition(":")
        options: dict[str, Any] = {}
        for setting in filter(None, settings.split(",")):
            option, _, options[option] = setting.strip().partition("=")
            with contextlib.suppress(ValueError, SyntaxError, TypeError):  # a bare word stays text
                options[option] = ast.literal_eval(options[option])
        check_method(name)
        if "smooth" in Options(options).given:
            raise EdgeTTAError(
                "Smoothing helps the frozen model too, so it is not counted as gain. "
                f"Leave smooth out of {text!r}."
            )
        return cls(text, name, options)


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
        files = RunFiles(self._folder / name[:24], len(trial.labels))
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
        camera = self._model.adapter(cell.method.name, **cell.method.options)
        if done:
            camera.load(files.state(done))
        page, due = files.page_at(done, cell.with_frozen), time.monotonic() + CHECKPOINT_SECONDS
        for position, picture in enumerate(trial.frames(done), done):
            if trial.paused is not None and trial.paused[position]:
                row = _examine(camera, picture, trial.labels[position])
            else:
                row = _answer(camera(picture, with_frozen=cell.with_frozen), trial.labels[position])
            stats = camera.stats
            row |= {name: getattr(stats, name) for name in COUNTS}
            row |= {"shifted": stats.health.shifted, "active": stats.health.active}
            for name in page.keys() & row:
                page[name][position % PAGE_FRAMES] = row[name]
            done = position + 1
            if done == files.length or done % PAGE_FRAMES == 0 or time.monotonic() > due:
                files.write(page, done, camera.save)
                page = files.page_at(done, cell.with_frozen)
                due = time.monotonic() + CHECKPOINT_SECONDS
            progress(done)
        if done < files.length:
            raise EdgeTTAError(
                f"The frames ran out after {done} of {files.length}. Check the recording."
            )


def _examine(camera: Adapter, picture: np.ndarray, label: int) -> dict[str, Any]:
    """Answer with the camera's theta on the source's statistics, and leave the camera be."""
    affine = camera.loop.parameters.on_source_statistics(camera.source.zeros())
    with camera.engine.workspace() as workspace:
        workspace.show(picture)
        adapted, frozen = (workspace.forward(a).read() for a in (affine, camera.source.affine))
    row: dict[str, Any] = {}
    for prefix, logits in (("", adapted), ("frozen_", frozen)):
        index = logits.argmax() if np.isfinite(logits).all() else -1
        answer = {"index": index, **Standing.of(logits, label)._asdict()}
        row |= {prefix + name: value for name, value in answer.items()}
    return row


def _answer(result: Result, label: int, prefix: str = "") -> dict[str, Any]:
    answer = Standing.of(result.logits, label)._asdict()
    answer |= {"index": result.index, "confidence": result.confidence}
    row = {prefix + name: value for name, value in answer.items()}
    return row | _answer(result.frozen, label, "frozen_") if result.frozen else row
