"""How each family of detectors writes its boxes. A decoder is one file, and a line here."""

from __future__ import annotations

from .decoder import Boxes, Decoder, Misfit
from .detr import Detr
from .end2end import EndToEnd
from .yolov5 import YoloV5
from .yolov8 import YoloV8
from .yolox import YoloX

__all__ = ["DECODERS", "Boxes", "Decoder", "Misfit"]

DECODERS: dict[str, type[Decoder]] = {
    "yolox": YoloX,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "end2end": EndToEnd,
    "detr": Detr,
}
