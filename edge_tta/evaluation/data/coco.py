"""Boxes in COCO's JSON format."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_tta.errors import EdgeTTAError, file_errors, first_line

from .classes import ClassFinder
from .images import Sample
from .truth import Truth

_LISTS = "images", "annotations", "categories"


def from_coco(path: Path, classes: ClassFinder, root: Path | None) -> list[Sample]:
    """File names start at `root`. An image that has no box is background."""
    data = _read(path)
    names: dict[str, str] = {}
    for entry in data["categories"]:
        with _reading(path, "category", entry, "an id and a name"):
            _add(names, entry["id"], str(entry["name"]).strip(), path, "categories")
    images: dict[str, tuple[str, tuple[float, float]]] = {}
    for entry in data["images"]:
        with _reading(path, "image", entry, "an id, a file_name, and a width and height above 0"):
            size = float(entry["width"]), float(entry["height"])
            _require(all(0 < side < math.inf for side in size))
            _add(images, entry["id"], (entry["file_name"].replace("\\", "/"), size), path, "images")

    objects: dict[str, list[list[float]]] = {image: [] for image in images}
    for entry in data["annotations"]:
        with _reading(path, "annotation", entry, "an image_id that is one of its images"):
            rows, (_, size) = objects[str(entry["image_id"])], images[str(entry["image_id"])]
        with _reading(path, "annotation", entry, "a category_id that is one of its categories"):
            name = names[str(entry["category_id"])]
        with _reading(path, "annotation", entry, "a bbox of x, y, width and height in its image"):
            x, y, width, height = map(float, entry["bbox"])
            _require(0 <= width < math.inf and 0 <= height < math.inf)
            _require(-width <= x <= size[0] and -height <= y <= size[1])
        with _reading(path, "annotation", entry, "an iscrowd of 0 or 1"):
            crowd = int(entry.get("iscrowd") or 0)
        if (index := classes.find(name, f"{path}, category {entry['category_id']}")) is not None:
            rows.append([*np.divide([x, y, x + width, y + height], size * 2), index, crowd])

    root = root or _folder_of(path, next(iter(images.values()))[0])
    samples: dict[Path, Sample] = {}
    for image, (name, size) in images.items():
        if not (file := root / name).is_file():
            raise EdgeTTAError(
                f"{path} lists {name}, but there is no image {file}. Give the folder that its "
                f"file names start at, and then --labels {path}."
            )
        if file in samples:
            raise EdgeTTAError(f"{path} lists {name} twice. Give all its boxes one image id.")
        table = np.reshape(objects[image], (-1, 6))
        truth = Truth.of(table[:, :4].clip(0, 1), table[:, 4], table[:, 5])
        samples[file] = Sample(file, 0, truth.in_view(), size[0] / size[1])
    return list(samples.values())


def _read(path: Path) -> dict[str, list[Any]]:
    with file_errors(f"Cannot read the label file {path}", "Check its path."):
        content = path.read_bytes()  # not read_text, whose limit COCO's own files are over
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise EdgeTTAError(
            f"{path} is not JSON in UTF-8: {first_line(error)}. Export it again, as COCO JSON."
        ) from error
    if not (isinstance(data, dict) and all(isinstance(data.get(key), list) for key in _LISTS)):
        raise EdgeTTAError(
            f"{path} lacks COCO's lists: {', '.join(_LISTS)}. Export the labels as COCO JSON."
        )
    if not data["images"]:
        raise EdgeTTAError(f"{path} lists no image. Check that it is the right file.")
    return data


@contextmanager
def _reading(path: Path, kind: str, entry: object, needs: str) -> Iterator[None]:
    try:
        yield
    except EdgeTTAError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        if isinstance(entry, dict):
            entry = {key: value for key, value in entry.items() if key != "segmentation"}
        raise EdgeTTAError(
            f"{path}: each {kind} needs {needs}. Correct this one: {json.dumps(entry)[:200]}"
        ) from error


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _add(entries: dict[str, Any], key: object, value: Any, path: Path, kind: str) -> None:
    """By the id's text, since some tools quote it in one list and not in another."""
    if entries.setdefault(str(key), value) != value:
        raise EdgeTTAError(f"{path}: two {kind} have the id {key}. Give each its own.")


def _folder_of(path: Path, name: str) -> Path:
    """Beside val.json, or in val/ or images/ there."""
    folders = path.parent, path.with_suffix(""), path.parent / "images"
    return next((folder for folder in folders if (folder / name).is_file()), path.parent)
