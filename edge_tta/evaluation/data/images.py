"""Labelled images: a folder with a sub-folder for each class, or a CSV file."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import NamedTuple

from edge_tta.errors import EdgeTTAError
from edge_tta.sources import image_files
from edge_tta.sources.images import count_pages

from .classes import Classes
from .tables import read_rows
from .trial import RUNS
from .truth import Truth

log = logging.getLogger("edge_tta")

FILE_NAMES = ("filename", "file name", "file_name", "path", "image")
LABEL_NAMES = ("class", "category")


class Sample(NamedTuple):
    file: Path
    label: int  # 0 where `truth` says what it shows
    truth: Truth | None = None
    aspect: float | None = None  # its width over its height, as its labels have it


def pictures_in(folder: Path) -> list[Path]:
    """Without our own plots."""
    return [file for file in image_files(folder) if not (file.parent / RUNS).is_dir()]


def listed_file(root: Path, name: str, where: str) -> Path:
    file = root / name.replace("\\", "/")
    if not file.is_file():
        raise EdgeTTAError(f"{where}: there is no image {file}. Give paths from {root}.")
    return file


def from_folder(folder: Path, classes: Classes) -> list[Sample]:
    samples = []
    for file in pictures_in(folder):
        name, *below = file.relative_to(folder).parts
        if not below:
            raise EdgeTTAError(
                f"{file} is in no class's sub-folder. Move it into one, or give a CSV file with "
                "the columns file and label."
            )
        samples.append(Sample(file, classes.find(name, f"The folder {folder / name}")))
    if not samples:
        raise EdgeTTAError(f"{folder} holds no images. Put them in a sub-folder for each class.")
    return noting_pages(samples)


def from_table(path: Path, classes: Classes, root: Path) -> list[Sample]:
    """File names are relative to `root`."""
    samples: dict[Path, Sample] = {}
    unlabelled = 0
    for where, (name, label) in read_rows(path, {"file": FILE_NAMES, "label": LABEL_NAMES}):
        if not label:
            unlabelled += 1
            continue
        file = listed_file(root, name, where)
        sample = Sample(file, classes.find(label, where))
        if samples.setdefault(file.resolve(), sample).label != sample.label:
            raise EdgeTTAError(f"{where}: {name} has another label further up. Keep one of them.")
    if not samples:
        raise EdgeTTAError(f"{path} labels no image. Fill in its label column.")
    if unlabelled:
        log.warning("Left out the %d rows of %s that have no label.", unlabelled, path)
    return noting_pages(list(samples.values()))


def noting_pages(samples: list[Sample]) -> list[Sample]:
    if paged := [sample.file for sample in samples if count_pages(sample.file) > 1]:
        log.warning(
            "A labelled file is scored as one picture, its first. Files with more: %d, such as %s.",
            *(len(paged), paged[0]),
        )
    return samples
