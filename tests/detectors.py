"""Tiny models of every task but classify, whose answers are known in advance. No PyTorch.

Each finds one rectangle of each of the colours in `LABELS`, on a dull background, to within a pixel
or so of its own picture. It measures the colour's centre and spread, so two of one colour merge.

    camera = edge_tta.load(bundle("yolox")).adapter("frozen")
    camera(scene({"red": (10, 20, 50, 60)})).boxes    # about [[10, 20, 50, 60]], with SCORES[0]
"""

import functools
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx.parser

from edge_tta.export import export

LABELS = "red", "green", "blue"
SCORES = 0.9, 0.8, 0.7  # of each colour's box. A label that is present has a sigmoid near 1
SIZE = 64, 96  # the models' height and width
FRAME = 120, 160

# What `bundle` takes, with the options that it exports each by.
_PIXELS = {"mean": [0], "std": [1], "fit": "stretch"}
KINDS = {
    "yolox": {"decoder": "yolox"},
    "yolov5": {"decoder": "yolov5"},
    "yolov8": {"decoder": "yolov8"},
    "topk": {"decoder": "end2end"},  # [1, 8, 6], chosen by TopK
    "nms": {"decoder": "end2end"},  # [1, 8, 6], chosen by NMS and filled with zeros
    "nms-rows": {"decoder": "end2end"},  # [N, 7]
    "nms-apart": {"decoder": "end2end"},  # boxes, scores and labels
    "detr": {"decoder": "detr"},
    "multilabel": {"task": "multilabel", **_PIXELS},
    "raw": {"task": "raw", **_PIXELS},  # masks [1, 3, 64, 96] and boxes [3, 4]
    "raw-tail": {"task": "raw", **_PIXELS},  # masks, and each pixel's class in int64
}

_HEADER = '<ir_version: 10, opset_import: ["": 18]>'
_BODY = """
    colours = Conv(image, unmix, unmix_bias)
    normed = BatchNormalization(colours, gamma, beta, mean, variance)
    first = Relu(normed)
    folded = Conv<pads=[1,1,1,1]>(first, keep, keep_bias)
    second = Relu(folded)
    ramps = Conv(second, pick, pick_bias)
    masks = Clip(ramps, zero, one)
    planes = Reshape(masks, as_planes)
    sums = MatMul(planes, powers)
    area, firsts, seconds = Split<axis=1>(sums, in_three)
    some = Add(area, tiny)
    centres = Div(firsts, some)
    squares = Div(seconds, some)
    centred = Mul(centres, centres)
    spreads = Sub(squares, centred)
    positive = Relu(spreads)
    twelvefold = Mul(positive, twelve)
    widened = Add(twelvefold, one)
    sizes = Sqrt(widened)
    places = Add(centres, middle)
    boxes = Concat<axis=1>(places, sizes)
    presence = HardSigmoid<alpha=0.125, beta=-0.5>(area)
    scores = Mul(presence, sureness)
"""
# Every box comes twice, the second time a little less sure, for NMS to drop.
_TWICE = """
    both = Concat<axis=0>(boxes, boxes)
    lesser = Mul(scores, less)
    sure = Concat<axis=0>(scores, lesser)
"""
_AS_ROWS = """
    rows = Concat<axis=1>({boxes}, sure, classes)
    placed = MatMul(placing, rows)
    output = Add(placed, filler)
"""
_NMS = """
    corners = MatMul(both, to_corners)
    table = Mul(sure, classes)
    batch = Unsqueeze(corners, at_0)
    across = Transpose(table)
    by_class = Unsqueeze(across, at_0)
    chosen = NonMaxSuppression(batch, by_class, eight, half, least)
    kept = Gather<axis=1>(chosen, column_2)
    labels = Gather<axis=1>(chosen, column_1)
    kept_boxes = Gather(corners, kept)
    kept_sure = Gather(sure, kept)
    in_float = Cast<to=1>(labels)
    numbers = Unsqueeze(in_float, at_1)
"""
_HEADS = {
    "yolox": _TWICE
    + """
    strided = Div(both, strides)
    at, extent = Split<axis=1, num_outputs=2>(strided)
    offsets = Sub(at, cells)
    logarithms = Log(extent)
    """
    + _AS_ROWS.format(boxes="offsets, logarithms"),
    "yolov5": _TWICE + _AS_ROWS.format(boxes="both"),
    "yolov8": _TWICE
    + """
    table = Mul(sure, classes)
    rows = Concat<axis=1>(both, table)
    placed = MatMul(placing, rows)
    filled = Add(placed, filler)
    output = Transpose<perm=[0,2,1]>(filled)
    """,
    "topk": """
    corners = MatMul(boxes, to_corners)
    table = Mul(scores, each_class)
    wide = Pad(table, eight_more)
    flat = Reshape(wide, as_flat)
    best, places_of_best = TopK(flat, eight)
    row = Div(places_of_best, table_width)
    column = Mod(places_of_best, table_width)
    in_range = Min(column, last_class)
    kept_boxes = Gather(corners, row)
    in_float = Cast<to=1>(in_range)
    numbers = Unsqueeze(in_float, at_1)
    kept_sure = Unsqueeze(best, at_1)
    rows = Concat<axis=1>(kept_boxes, kept_sure, numbers)
    output = Unsqueeze(rows, at_0)
    """,
    "nms": _TWICE
    + _NMS
    + """
    rows = Concat<axis=1>(kept_boxes, kept_sure, numbers)
    count = Shape<end=1>(rows)
    spare = Sub(eight, count)
    pads = Concat<axis=0>(at_0, at_0, spare, at_0)
    padded = Pad(rows, pads)
    output = Unsqueeze(padded, at_0)
    """,
    "nms-rows": _TWICE
    + _NMS
    + """
    picture = Mul(numbers, zero)
    output = Concat<axis=1>(picture, kept_boxes, numbers, kept_sure)
    """,
    "nms-apart": _TWICE + _NMS + "kept_scores = Squeeze(kept_sure, at_1)",
    "detr": """
    table = Mul(scores, each_class)
    nothing = Sub(one, scores)
    chances = Concat<axis=1>(table, nothing)
    possible = Add(chances, tiny)
    logarithms = Log(possible)
    logits = Unsqueeze(logarithms, at_0)
    shares = Div(boxes, sides)
    inside = Min(shares, one)
    pred_boxes = Unsqueeze(inside, at_0)
    """,
    "multilabel": """
    feature = Transpose(presence)
    evidence = Gemm(feature, weigh, against)
    output = Sigmoid(evidence)
    """,
    "raw": "",
    "raw-tail": "classes_of_pixels = ArgMax<axis=1, keepdims=0>(masks)",
}
_OUTPUTS = {
    "nms-apart": "float[N,4] kept_boxes, int64[N] labels, float[N] kept_scores",
    "detr": "logits, pred_boxes",
    "raw": "masks, boxes",
    "raw-tail": "masks, classes_of_pixels",
}


def scene(boxes, size=FRAME, seed=0):
    """A BGR frame of that height and width. `boxes` maps labels to x1, y1, x2, y2."""
    cells = np.random.default_rng(seed).integers(60, 110, (6, 8, 3), np.uint8)
    frame = cv2.resize(cells, size[::-1])
    for label, (left, top, right, bottom) in boxes.items():
        frame[top:bottom, left:right] = np.where(np.array(LABELS[::-1]) == label, 245, 5)
    return frame


def scenes(count, size=FRAME, seed=0):
    """Frames, each with its boxes: none to three, which never overlap."""
    random, (height, width) = np.random.default_rng(seed), size
    for _ in range(count):
        boxes, third = {}, width // 3
        for place, label in enumerate(random.permutation(LABELS).tolist()):
            wide, high = (int(random.integers(side // 2, side)) for side in (third, height // 2))
            left = place * third + int(random.integers(third - wide))
            top = int(random.integers(height - high))
            if random.random() < 0.7:
                boxes[label] = left, top, left + wide, top + high
        yield scene(boxes, size, random), boxes


def model(path, kind, classes=3, size=SIZE, metadata=None):
    """Write the ONNX file of one of `KINDS`, which knows the first `classes` colours."""
    inputs, outputs = f"float[1,3,{size[0]},{size[1]}] image", _OUTPUTS.get(kind, "output")
    made = onnx.parser.parse_model(
        f"{_HEADER} g ({inputs}) => ({outputs}) {{{_BODY}{_HEADS[kind]}}}"
    )
    read = {name for node in made.graph.node for name in node.input}
    for name, value in _constants(kind, classes, size).items():
        array = np.asarray(value)
        if name in read:
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(made, metadata or {})
    onnx.save(made, path)
    return path


def giving(path, **outputs):
    """Write an ONNX file that has a site, and gives these floats whatever the picture."""
    lines = "".join(f"{name} = Add(nothing, {name}_values) " for name in outputs)
    made = onnx.parser.parse_model(
        f"""{_HEADER} g (float[1,3,{SIZE[0]},{SIZE[1]}] image) => ({", ".join(outputs)})
        <float[1,3,1,1] w = {{1, 2, 3}}, float[1] b = {{1}}, float zero = {{0}}> {{
            mixed = Conv(image, w, b)  mean = ReduceMean<keepdims=0>(mixed)
            nothing = Mul(mean, zero)  {lines}
        }}"""
    )
    for name, values in outputs.items():
        array = np.asarray(values, np.float32)
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{name}_values"))
    onnx.save(made, path)
    return path


def export_kind(folder, kind, classes=3, size=SIZE, **options):
    """A new bundle in `folder`, beside its source."""
    named = {} if kind.startswith("raw") else {"labels": LABELS[:classes]}
    source = model(folder / f"{kind}.onnx", kind, classes, size)
    return export(source, folder / f"{kind}.tta", **KINDS[kind] | named | options)


@functools.cache
def bundle(kind):
    """Calibrated on `scenes`, and made once in a process: don't change it. Its source is the file
    of the same name with .onnx.
    """
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    return export_kind(folder, kind, calibrate=[frame for frame, _ in scenes(32, seed=99)])


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="detectors-")


def _constants(kind, classes, size):
    height, width = size
    # How far each colour exceeds the others, and the brightness, from the family's own pixels.
    unmix, mean, std = np.vstack([1.5 * np.eye(3) - 0.5, np.full(3, 1 / 3)]), 0.0, 1.0
    if kind == "yolox":
        unmix, std = unmix[:, ::-1], 1 / 255
    elif kind == "detr":
        mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    keep = np.zeros((4, 4, 3, 3))
    keep[:, :, 1, 1] = np.eye(4)
    y, x = np.indices(size).reshape(2, -1) - (np.array(size)[:, None] - 1) / 2

    # The two copies of a box lie in YOLOX's second and third levels, away from their first cell.
    grids = [(-(-height // stride), -(-width // stride)) for stride in (8, 16, 32)]
    starts = np.cumsum([0, *map(np.prod, grids)])
    spots = [(level, 1 + number) for level in (1, 2) for number in range(classes)]
    spots = [(level, at + grids[level][1] * (level == 1)) for level, at in spots]
    count = starts[-1] * (3 if kind == "yolov5" else 1)
    placing = np.zeros((count, 2 * classes))
    if kind.startswith("yolo"):
        placing[[starts[level] + at for level, at in spots], range(2 * classes)] = 1
    unused = [0.5, 0.5, 0, 0] if kind == "yolox" else [width / 2, height / 2, 8, 8]
    unused += [0.001] * (classes + (kind != "yolov8"))
    return {
        "unmix": (unmix * std)[..., None, None],
        "unmix_bias": (unmix * mean).sum(axis=1),
        "gamma": np.full(4, 0.25),
        "beta": np.array([0.5, 0.5, 0.5, 0.85]),
        "mean": np.array([0, 0, 0, 0.35]),
        "variance": np.full(4, 0.0625),
        "keep": keep,
        "keep_bias": np.full(4, -0.25),
        "pick": 2.5 * np.eye(classes, 4)[..., None, None],
        "pick_bias": np.full(classes, -1.3),
        "as_planes": [classes, -1],
        "powers": np.stack([np.ones_like(x), x, y, x * x, y * y], axis=1),
        "in_three": [1, 2, 2],
        "middle": [width / 2, height / 2],
        "sureness": np.array(SCORES[:classes])[:, None],
        "each_class": np.eye(classes),
        "classes": np.vstack([np.eye(classes)] * 2),
        "placing": placing,
        "filler": (1 - placing.sum(axis=1))[None, :, None] * unused,
        "strides": [[8.0 * 2**level] for level, _ in spots],
        "cells": np.array([divmod(at, grids[level][1])[::-1] for level, at in spots], float),
        "to_corners": np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
        "sides": np.array([width, height] * 2, float),
        "weigh": 8 * np.eye(classes),
        "against": np.full(classes, -4.0),
        **{"zero": 0.0, "tiny": 1e-4, "least": 0.01, "half": 0.5, "less": 0.9, "one": 1.0},
        **{"twelve": 12.0, "at_0": [0], "at_1": [1], "eight": [8], "as_flat": [-1]},
        **{"column_1": 1, "column_2": 2, "eight_more": [0, 0, 0, 8]},
        **{"table_width": classes + 8, "last_class": classes - 1},
    }
