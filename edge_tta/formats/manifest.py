"""The manifest of a bundle. docs/formats.md describes it field by field."""

from __future__ import annotations

import dataclasses
import inspect
import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from edge_tta.preprocessing import Preprocessing

FORMAT = "edge-tta-bundle"
VERSION = 3  # the newest that this release reads
GRAPHS = ("forward", "backward", "moments")  # a later release may add others to a bundle

Record = TypeVar("Record")


@dataclass(frozen=True)
class Tensor:
    """A graph's input or output. Tensors of one name share one buffer across graphs."""

    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    layout: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Graph:
    file: str
    weights: str | None
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    programs: tuple[str, ...] = ()  # the keys of the Triton programs that it launches

    @property
    def files(self) -> list[str]:
        return [self.file, self.weights] if self.weights else [self.file]


@dataclass(frozen=True)
class Site:
    """A per-channel scale and shift that can adapt."""

    name: str
    kind: str  # the layer it came from: batch, group, instance, layer, rms or folded
    channels: int
    epsilon: float | None  # set where the site normalises by stored statistics
    top: bool  # in the last stage, which SAR leaves alone


@dataclass(frozen=True)
class File:
    size: int
    crc32: int


@dataclass(frozen=True)
class Manifest:
    identity: str
    source: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    sites: tuple[Site, ...]
    all_layers: bool
    calibration_frames: int
    graphs: dict[str, Graph]
    files: dict[str, File]
    integer_convolutions: int = 0
    float_convolutions: tuple[str, ...] = ()  # by name, for a quantised source only
    limited_by: tuple[str, ...] = ()  # operators with no gradient rule; nothing before them adapts
    task: str = "classify"
    decoder: str | None = None  # a detector's
    # The parts that the forward graph's flat `logits` joins, for every task but classify. They are
    # the source's own outputs, unless a `tail` graph makes those from them.
    outputs: tuple[Tensor, ...] = ()

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def has_softmax(self) -> bool:
        """Whether its classes compete for a frame, as an entropy needs."""
        return self.task == "classify"

    @property
    def softmax_classes(self) -> int:
        """The width that the loop's kernels are compiled for."""
        return self.classes if self.has_softmax else 1

    @property
    def channels(self) -> int:
        return sum(site.channels for site in self.sites)

    @property
    def features(self) -> int:
        """0 for a model that has no such vector, as a detector hasn't."""
        return sum(each.size for each in self.graphs["forward"].outputs if each.role == "feature")

    @property
    def source_outputs(self) -> tuple[Tensor, ...]:
        """A length that varies from frame to frame is -1."""
        return self.graphs["tail"].outputs if "tail" in self.graphs else self.outputs

    @property
    def is_half(self) -> bool:
        """Whether it was exported with --precision fp16."""
        return any(tensor.dtype == "float16" for tensor in self.graphs["forward"].outputs)

    @property
    def has_statistics(self) -> bool:
        return any(site.epsilon is not None for site in self.sites)

    def describe_task(self) -> str:
        shapes = (f"{each.name} {list(each.shape)}" for each in self.source_outputs)
        classes = f"{self.classes} class" + "es" * (self.classes != 1)
        return {
            "multilabel": f"independent scores for {classes}",
            "detect": f"{self.decoder} boxes of {classes}",
            "raw": f"raw outputs {', '.join(shapes)}",
        }.get(self.task, classes)

    def to_json(self) -> dict[str, Any]:
        """With the oldest version that reads it rightly, since devices are upgraded last."""
        version = 2 if self.preprocessing.needs_version_2 else 1
        if self.task != "classify" or self.preprocessing.needs_version_3:
            version = 3
        return {"format": FORMAT, "version": version, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Manifest:
        return _record(
            cls,
            data,
            preprocessing=_record(Preprocessing, data["preprocessing"]),
            sites=tuple(_record(Site, site) for site in data["sites"]),
            outputs=tuple(_record(Tensor, part) for part in data.get("outputs", ())),
            graphs={name: _graph(graph) for name, graph in data["graphs"].items()},
            files={name: _record(File, file) for name, file in data["files"].items()},
        )


def _graph(data: dict[str, Any]) -> Graph:
    inputs, outputs = ([_record(Tensor, t) for t in data[side]] for side in ("inputs", "outputs"))
    return _record(Graph, data, inputs=tuple(inputs), outputs=tuple(outputs))


def _record(kind: type[Record], data: dict[str, Any], **parsed: Any) -> Record:
    """Keys that this release doesn't know are passed over, so later ones can add optional ones."""
    known = inspect.signature(kind).parameters
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items() if k in known}
    return kind(**{**values, **parsed})
