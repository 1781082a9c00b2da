"""Boxes in YOLO's text format: a file for each image, and a line for each box."""

from __future__ import annotations

import functools
import logging
import os
from pathlib import Path

import numpy as np
import yaml

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.text import read_text

from .classes import ClassFinder
from .images import Sample, pictures_in
from .truth import Truth

log = logging.getLogger("edge_tta")

NAME_FILES = "data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names"
LARGEST_SHARE = 1.05  # tools let a box reach a little past its image


def from_yolo(folder: Path, classes: ClassFinder, labels: Path | None) -> list[Sample]:
    """An image whose file is missing or empty is background."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - resolving a link would lose labels/
    files = {image: _label_file(image, folder, labels) for image in pictures_in(folder)}
    if not any(files.values()):
        raise EdgeTTAError(
            f"Found no YOLO labels for the {len(files)} images in {folder}: NAME.txt in "
            f"{labels or 'labels/ beside images/, or beside each image'}. Give --labels their "
            "folder, a COCO JSON file, or for a multilabel model a CSV file."
        )
    if missing := [image for image, file in files.items() if file is None]:
        log.warning(
            "Images with no label file count as background: %d of %d, such as %s.",
            *(len(missing), len(files), missing[0]),
        )

    names_of = functools.cache(_read_names)

    @functools.cache
    def names_for(place: Path) -> Path | None:
        near = (
            each for start in (place.absolute(), folder) for each in [start, *start.parents][:3]
        )
        found = next((each / n for each in near for n in NAME_FILES if (each / n).is_file()), None)
        if found is None:
            log.warning(
                "No data.yaml or classes.txt names the classes of %s, so its numbers are taken "
                "for the model's own.",
                place,
            )
        return found

    def truth(file: Path | None) -> Truth:
        boxes, indices = [], []
        for where, number, box in _read_boxes(file) if file else ():
            assert file is not None
            if (source := names_for(file.parent)) is None:
                index = classes.by_number(number, where)
            elif number in (names := names_of(source)):
                index = classes.find(names[number], f"{source}, class {number}")
            else:
                raise EdgeTTAError(f"{where}: {source} has no class {number}. Number them from 0.")
            if index is not None:
                boxes.append(box)
                indices.append(index)
        return Truth.of(boxes, indices).in_view()

    return [Sample(image, 0, truth(file)) for image, file in files.items()]


def _label_file(image: Path, folder: Path, labels: Path | None) -> Path | None:
    beside = image.with_suffix(".txt")
    if labels:
        places = [labels / beside.relative_to(folder)]
    else:
        parts = beside.parts
        last = [at for at, part in enumerate(parts) if part == "images"][-1:]
        places = [*(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in last), beside]
    return next(filter(os.path.lexists, places), None)


def _read_boxes(file: Path) -> list[tuple[str, int, np.ndarray]]:
    """Each one's place in the file, its class's number, and its corners."""
    boxes = []
    for line, text in enumerate(read_text(file, "label file").splitlines(), 1):
        if not text.strip():
            continue
        where = f"{file}, line {line}"
        try:
            number, x, y, width, height = map(float, text.split())
        except ValueError as error:
            raise EdgeTTAError(
                f"{where}: {text.strip()[:60]!r} is not five numbers with spaces between. Write "
                "CLASS X Y WIDTH HEIGHT, as in: 0 0.5 0.5 0.2 0.1. Export masks, poses and rotated "
                "boxes as plain boxes."
            ) from error
        if not (number.is_integer() and number >= 0):
            raise EdgeTTAError(f"{where}: {number:g} is no class. Put a whole number from 0 first.")
        if not all(0 <= share <= LARGEST_SHARE for share in (x, y, width, height)):
            raise EdgeTTAError(
                f"{where}: a box's centre and size are shares of its image, from 0 to 1. Divide "
                "pixels by the image's width and height."
            )
        corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        boxes.append((where, int(number), corners.clip(0, 1)))
    return boxes


def _read_names(path: Path) -> dict[int, str]:
    log.info("The labels' class names are from %s.", path)
    text = read_text(path, "class file")
    if path.suffix not in (".yaml", ".yml"):
        lines = [line.strip() for line in text.rstrip().splitlines()]
        if "" in lines:
            raise EdgeTTAError(
                f"{path}, line {lines.index('') + 1} is empty, so the later classes' numbers are "
                "in doubt. Name that class, or delete the line."
            )
        return dict(enumerate(lines))
    try:
        # Every value stays text: a class may be called no, or 007.
        names = yaml.load(text, yaml.BaseLoader)["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): name.strip() for number, name in pairs}
    except yaml.MarkedYAMLError as error:
        where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
        raise EdgeTTAError(f"{where} is not YAML: {error.problem}. Correct it.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise EdgeTTAError(f"{path} is not YAML: {first_line(error)}. Correct it.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise EdgeTTAError(
            f"{path} does not list its classes. Give it a line such as: names: [person, car]"
        ) from error
