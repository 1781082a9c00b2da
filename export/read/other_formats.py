"""Files that get passed for an ONNX model, and the way from each to one."""

from __future__ import annotations

import re
from pathlib import Path

_LFS = rb"version https://git-lfs"
_FETCH = "Fetch the file itself with `git lfs pull`"
_FROM_TORCH = (
    "Build the module in Python and pass it to edge_tta.export.export or, for Ultralytics, run "
    "`yolo export format=onnx`"
)
_FROM_KERAS = "Load it in Keras, and convert it with tf2onnx"
_FROM_ORIGINAL = "Export the .onnx file that it was made from"
_FROM_FRAMEWORK = "Export it as ONNX from the framework that trained it"
# How a file starts, or its suffixes where the start doesn't tell; what it is; what to do.
_FORMATS = (
    (_LFS, (), "a Git LFS pointer", _FETCH),
    (rb"\s*<(?i:!doctype html|html)", (), "a web page", "Download the raw file"),
    (rb"....ORTM", (".ort",), "in ONNX Runtime's ORT format", _FROM_ORIGINAL),
    (rb"....TFL3", (".tflite",), "a TensorFlow Lite model", "Convert it with tf2onnx --tflite"),
    (rb"\x89HDF", (".h5", ".hdf5"), "a Keras HDF5 file", _FROM_KERAS),
    (rb"PK.{28}(metadata|config)\.json", (".keras",), "a Keras model", _FROM_KERAS),
    (rb"PK.*/data\.pkl|\x80\x02\x8a\x0a", (".pt", ".pth"), "a PyTorch file", _FROM_TORCH),
    (rb"....\0\0\0\0\{", (".safetensors",), "a safetensors file of weights", _FROM_TORCH),
    (None, (".pb",), "a TensorFlow graph", "Convert it with tf2onnx"),
    (None, (".engine", ".plan", ".trt"), "a TensorRT engine", _FROM_ORIGINAL),
    (None, (".mlmodel",), "a Core ML model", _FROM_FRAMEWORK),
    (rb"<\?xml.*<net ", (), "an OpenVINO model", _FROM_FRAMEWORK),
    (rb"PK\x03\x04|\x1f\x8b", (), "an archive", "Unpack it, and export the .onnx file inside"),
)


def other_format(path: Path) -> str | None:
    """An error's text, if the file is of a known kind. Nothing in it is loaded."""
    start = _start(path)
    for pattern, suffixes, kind, remedy in _FORMATS:
        if (pattern and re.match(pattern, start, re.DOTALL)) or path.suffix.lower() in suffixes:
            return f"{path} is {kind}, not an ONNX model. {remedy}."
    return None


def lfs_pointer(path: Path) -> str | None:
    """The same for a file of weights, which may start with any other bytes."""
    return f"{path} is a Git LFS pointer. {_FETCH}." if _start(path).startswith(_LFS) else None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)
