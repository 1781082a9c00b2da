"""The rows of the check: which model is exported how, and how it is loaded."""

from dataclasses import dataclass, replace
from enum import Enum


@dataclass(frozen=True)
class Model:
    title: str
    name: str  # timm's, or one of a family's
    side: int
    plain_opset: int  # the provider takes all of it, so frozen inference is measured there
    most_launches: float | None = None  # in a learning step, for each of frozen inference's
    most_saved_bytes: float | None = None
    depth: int | None = None  # of a ViT that is cut short
    is_family: bool = False
    decoder: str | None = None  # of a detector, whose ONNX file is not made with PyTorch


@dataclass(frozen=True)
class Export:
    model: Model
    opset: int
    precision: str = "fp16"
    folded: bool = False

    @property
    def baseline(self) -> "Export":
        return replace(self, opset=self.model.plain_opset, folded=False)


class Mode(Enum):
    DEFAULT = ""
    NUMPY = "NumPy kernels"
    UNRECORDED = "no CUDA graphs"
    DETECTOR = "statistics and a backward pass"
    CPU_NODE = "must run unrecorded"


@dataclass(frozen=True)
class Row:
    name: str
    export: Export
    mode: Mode = Mode.DEFAULT

    @property
    def load_options(self) -> dict:
        options = {"kernels": "numpy" if self.mode is Mode.NUMPY else "triton"}
        return options | ({"cuda_graphs": False} if self.mode is Mode.UNRECORDED else {})

    @property
    def title(self) -> str:
        model = self.export.model
        notes = model.depth and f"{model.depth} blocks", self.export.folded and "folded"
        return ", ".join(filter(None, [model.title, f"{model.side} px", *notes, self.mode.value]))


RESNET_18 = Model("ResNet-18", "resnet18", 224, 13, 2.5)
RESNET_50 = Model("ResNet-50", "resnet50", 224, 13, 2.5, most_saved_bytes=32e6)
MOBILENET = Model("MobileNetV3-L", "mobilenetv3_large_100", 224, 14, 3)
VIT_TINY = Model("ViT-Ti", "vit_tiny_patch16_224", 64, 14, 3)
VIT_BASE = Model("ViT-B/16", "vit_base_patch16_224", 64, 14, 3, depth=4)  # ViT-Ti has all 12
WITH_CPU_NODE = Model("A model with Atan", "atan", 32, 13)
INTEGER = Model("An INT8 model", "int8", 16, 13)
YOLOX = Model("YOLOX-nano", "yolox_nano", 416, 11, 3, decoder="yolox")
WITH_TAIL = Model("A detector with NMS", "nms", 64, 18, decoder="end2end")

ROWS = [
    Row("resnet18-13", Export(RESNET_18, 13)),
    Row("resnet18-20", Export(RESNET_18, 20, folded=True)),
    Row("resnet18-23", Export(RESNET_18, 23)),
    Row("resnet18-fp32", Export(RESNET_18, 13, "fp32")),
    Row("resnet50", Export(RESNET_50, 13)),
    *(Row(f"mobilenet-{opset}", Export(MOBILENET, opset)) for opset in (14, 20, 23)),
    *(Row(f"vit-tiny-{opset}", Export(VIT_TINY, opset)) for opset in (14, 20, 23)),
    Row("vit-base", Export(VIT_BASE, 14)),
    Row("resnet18-numpy", Export(RESNET_18, 13), Mode.NUMPY),
    Row("mobilenet-numpy", Export(MOBILENET, 14), Mode.NUMPY),
    Row("resnet18-unrecorded", Export(RESNET_18, 13), Mode.UNRECORDED),
    Row("cpu-node", Export(WITH_CPU_NODE, 13, "fp32"), Mode.CPU_NODE),
    Row("int8", Export(INTEGER, 13, "fp32"), Mode.CPU_NODE),
    Row("yolox", Export(YOLOX, 11), Mode.DETECTOR),
    Row("tail", Export(WITH_TAIL, 18, "fp32"), Mode.DETECTOR),
]
# Others cover the same operators, so these run only when they are named.
SLOW_ROWS = "mobilenet-20", "vit-tiny-20", "vit-base", "mobilenet-numpy"


def family_rows() -> list[Row]:
    from families import FAMILIES, SIDE  # which imports PyTorch

    models = (Model(name, name, SIDE, 17, is_family=True) for name in FAMILIES)
    return [Row(model.name.lower(), Export(model, model.plain_opset)) for model in models]
