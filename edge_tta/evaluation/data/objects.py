"""Images that may each show any number of things: boxes, or a table with several labels a row."""

from __future__ import annotations

import dataclasses
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError

from .classes import ClassFinder
from .coco import from_coco
from .images import FILE_NAMES, LABEL_NAMES, Sample, listed_file, noting_pages
from .tables import TABLE_SUFFIXES, read_rows
from .truth import Truth
from .yolo import from_yolo

log = logging.getLogger("edge_tta")


def read_objects(data: Path, labels: Path | None, classes: ClassFinder, task: str) -> list[Sample]:
    source, root = (data, None) if data.is_file() else (labels, data)
    if source and not source.exists():
        raise EdgeTTAError(f"{source} does not exist. Check --labels.")
    if source is None or source.is_dir():
        samples = from_yolo(data, classes, source)
    elif source.suffix.lower() == ".json":
        samples = from_coco(source, classes, root)
    elif source.suffix.lower() in TABLE_SUFFIXES and task == "multilabel":
        samples = _from_table(source, classes, root or source.parent)
    else:
        table = ", a CSV file with the columns file and labels" * (task == "multilabel")
        raise EdgeTTAError(
            f"A {task} model is not scored on {source}. Give a COCO JSON file{table}, or a folder "
            "of images that have YOLO labels, such as images/val: its data.yaml is found from "
            "there. For a video, label some of its frames as images."
        )
    if data.is_file() and labels:
        raise EdgeTTAError(f"{data} holds the labels already. Leave out --labels.")
    if classes.passed_over:
        names = sorted(classes.passed_over)
        log.info("--only leaves out %d labels, such as %s.", len(names), ", ".join(names[:5]))
    if task == "multilabel":
        samples = list(map(_without_crowds, samples))
    if not any(sample.truth and sample.truth.counted.size for sample in samples):
        raise EdgeTTAError(
            f"{source or data} labels nothing{' of the classes in --only' * bool(classes.only)}, "
            "so there is nothing to score. Check the labels."
        )
    return noting_pages(samples)


def _without_crowds(sample: Sample) -> Sample:
    """A crowd of people shows people as well as one does."""
    assert sample.truth is not None
    ignored = np.zeros_like(sample.truth.ignored)
    return sample._replace(truth=dataclasses.replace(sample.truth, ignored=ignored))


def _from_table(path: Path, classes: ClassFinder, root: Path) -> list[Sample]:
    """An image may have several rows, and a row several labels, or none."""
    files: dict[Path, Path] = {}
    found: dict[Path, set[int]] = defaultdict(set)
    columns = {"file": FILE_NAMES, "labels": ("label", "classes", "tags", *LABEL_NAMES)}
    for where, (name, *cells) in read_rows(path, columns, last_repeats=True):
        file = listed_file(root, name, where)
        file = files.setdefault(file.resolve(), file)
        found[file].update(index for cell in cells for index in classes.find_all(cell, where))
    if empty := sum(not indices for indices in found.values()):
        log.info("Images with no label count as showing none of the classes: %d.", empty)
    return [Sample(file, 0, Truth.of_labels(sorted(indices))) for file, indices in found.items()]
