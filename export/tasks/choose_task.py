"""Settle the task and the decoders that may suit it: from the flags, or else from the model."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edge_tta.errors import EdgeTTAError
from edge_tta.tasks import TASKS
from edge_tta.tasks.decoders import DECODERS
from edge_tta.tasks.decoders.decoder import LETTERBOX

from ..read.stated import Stated

log = logging.getLogger("edge_tta")


@dataclass(frozen=True)
class Purpose:
    task: str
    decoders: tuple[str, ...] = ()  # of one family. A raw model takes only its preprocessing

    @property
    def takes_every_output(self) -> bool:
        return self.task in ("detect", "raw")

    @property
    def family(self) -> Mapping[str, Any]:
        """The preprocessing for whatever nothing else states."""
        if self.decoders:
            return DECODERS[self.decoders[0]].preprocessing
        return LETTERBOX if self.task == "detect" else {}  # enough to see which decoders would fit

    @property
    def output_names(self) -> tuple[str, ...]:
        """A model that has all of these keeps no other output."""
        is_decoded = self.task == "detect" and self.decoders
        return DECODERS[self.decoders[0]].output_names if is_decoded else ()


def check_task(task: str | None, decoder: str | None) -> str | None:
    """The task that the flags ask for. Checked before any slow work starts."""
    for flag, word, words in (("--task", task, TASKS), ("--decoder", decoder, DECODERS)):
        if word not in (None, *words):
            raise EdgeTTAError(f"{flag} takes {' or '.join(words)}, not {word!r}.")
    if decoder and task in ("classify", "multilabel"):
        raise EdgeTTAError(f"--task {task} has no boxes to decode. Leave out --decoder.")
    return task or (decoder and "detect")


def choose_task(task: str | None, decoder: str | None, stated: Stated) -> Purpose:
    if task not in (None, "raw") and stated.task not in (None, task):
        raise EdgeTTAError(
            f"The model says that it is a {stated.kind} model, which --task {task} would answer "
            f"wrongly. Export it with --task {stated.task}."
        )
    if task is None and stated.task:
        log.info(
            "The model says that it is a %s model, so its task is %s.", stated.kind, stated.task
        )
    task = task or stated.task or "classify"
    if task not in ("detect", "raw"):
        return Purpose(task)
    return Purpose(task, (decoder,) if decoder else stated.decoders)
