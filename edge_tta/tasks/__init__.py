"""What a model's outputs mean. A task is one file, and a line here."""

from __future__ import annotations

from edge_tta.errors import EdgeTTAError
from edge_tta.runtime.engine import Engine

from .classify import Classify
from .detect import Detect
from .multilabel import MultiLabel
from .raw import Raw
from .task import Task

__all__ = ["TASKS", "Task", "task_of"]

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
