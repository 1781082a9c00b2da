"""What a model's outputs mean. A task is one file, and a line here."""

from __future__ import annotations

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.manifest import Manifest
from edge_tta.runtime.engine import Engine

from .classify import Classify
from .detect import Detect
from .multilabel import MultiLabel
from .objective import Objective
from .raw import Raw
from .task import Task

__all__ = ["TASKS", "Task", "objective_of", "task_of"]

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "multilabel": MultiLabel,
    "detect": Detect,
    "raw": Raw,
}


def task_of(engine: Engine) -> Task:
    name = engine.bundle.manifest.task
    if name not in TASKS:
        raise EdgeTTAError(f"This release has no task {name!r}. Upgrade edge-tta.")
    return TASKS[name](engine)


def objective_of(manifest: Manifest) -> Objective:
    return TASKS[manifest.task].objective(manifest)
