"""What an ONNX file's metadata says of its task, its preprocessing and its classes."""

from __future__ import annotations

import ast
import dataclasses
import json
import logging
import re
from collections.abc import Mapping

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.preprocessing import Preprocessing
from edge_tta.tasks import TASKS
from edge_tta.tasks.decoders import DECODERS

from .labels import read_labels
from .stated import IMAGENET, PIXELS_0_1, PIXELS_0_255, Fields, Stated, colours, fit_fields

log = logging.getLogger("edge_tta")

_FIRST_ULTRALYTICS_WITHOUT_MEAN = [8, 0, 53]
_PIXEL_RANGES: dict[str, Fields] = {
    "nominalrange_0_255": PIXELS_0_255,
    "normalized_0_1": PIXELS_0_1,
    "normalized_1_1": colours(0.5, 0.5),
    "nominalrange_16_235": colours(-16 / 219, 1 / 219),
}
_ULTRALYTICS_TASKS = {
    "detect": ("detect", "detection"),
    "segment": ("raw", "segmentation"),
    "pose": ("raw", "pose"),
    "obb": ("raw", "rotated-box"),
}
_ORDERS = {"rgb8": "RGB", "bgr8": "BGR"}
_UNREADABLE = ValueError, TypeError, SyntaxError, RecursionError, MemoryError, EdgeTTAError


def read_metadata(metadata: Mapping[str, str], rank: int = 0) -> Stated:
    """Damaged metadata says nothing, so that flags can still export the file.

    `rank` is that of the model's first output, if the file says.
    """
    entries = {key.lower(): value for key, value in metadata.items()}
    try:
        if "preprocessing" in entries:
            stated = _baked(entries)
        elif entries.get("author") == "Ultralytics" or {"names", "stride"} <= entries.keys():
            stated = _ultralytics(entries, rank)
        else:
            stated = Stated(_custom_vision({key: text.lower() for key, text in entries.items()}))
        dataclasses.replace(IMAGENET, **stated.fields)
    except _UNREADABLE as error:
        log.warning("The file's metadata cannot be read, so it is unused: %s", first_line(error))
        return Stated()
    return stated


def _baked(entries: Mapping[str, str]) -> Stated:
    fields = json.loads(entries["preprocessing"])
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in dict(fields).items()}
    labels = read_labels(list(json.loads(entries["labels"]))) if "labels" in entries else None
    fields = dataclasses.asdict(Preprocessing(**fields))
    task = entries.get("task") if entries.get("task") in TASKS else None
    decoders = tuple(DECODERS.keys() & {entries.get("decoder")})
    return Stated(fields, labels, True, task, f"baked {task}", decoders)


def _ultralytics(entries: Mapping[str, str], rank: int) -> Stated:
    names = ast.literal_eval(entries["names"]) if "names" in entries else None
    labels = read_labels(names) if isinstance(names, dict | list) else None
    if (kind := entries.get("task")) is None:  # YOLOv5 writes only its names and stride
        detector = Stated(labels=labels, task="detect", kind="YOLOv5", decoders=("yolov5",))
        return detector if rank == 3 else Stated(labels=labels)
    fields: Fields = {}
    if "imgsz" in entries:
        size = json.loads(entries["imgsz"])
        fields["height"], fields["width"] = (size, size) if isinstance(size, int) else size
    if kind in _ULTRALYTICS_TASKS:
        task, kind = _ULTRALYTICS_TASKS[kind]
        return Stated(fields, labels, task=task, kind=kind, decoders=("yolov8", "end2end"))
    if kind != "classify":
        return Stated(labels=labels)
    fields |= {"order": "RGB", **fit_fields("crop")}
    fields["stretch"] = fields.get("height") != fields.get("width")
    version = [int(number) for number in re.findall(r"\d+", entries.get("version", ""))]
    if not version or version >= _FIRST_ULTRALYTICS_WITHOUT_MEAN:
        fields |= PIXELS_0_1
    return Stated(fields, labels)


def _custom_vision(entries: Mapping[str, str]) -> Fields:
    """The `Image` keys are ONNX's own, and other tools write them too."""

    def step(name: str, default: str = "") -> str:
        return entries.get(f"customvision.preprocess.{name}", default)

    fields: Fields = {}
    if order := _ORDERS.get(entries.get("image.bitmappixelformat", "")):
        fields["order"] = order
    # Nothing says whether any other mean and std are in the graph, or are left to the caller.
    mean, std = (json.loads(step(name, "null")) or () for name in ("normalizemean", "normalizestd"))
    if set(mean) <= {0} and set(std) <= {1} and entries.get("image.colorspacegamma") != "linear":
        fields |= _PIXEL_RANGES.get(entries.get("image.nominalpixelrange", ""), {})
    height, width = (int(step(name, "0")) for name in ("targetheight", "targetwidth"))
    if height and width:
        fields |= {"height": height, "width": width}
    if step("cropmethod") == "fullimageshorterside":
        fields |= fit_fields("crop")
    elif step("resizemethod") == "stretch":
        fields |= fit_fields("stretch")
    return fields
