"""A loaded bundle."""

from __future__ import annotations

import numbers
from pathlib import Path
from typing import Any

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Kernels
from edge_tta.methods.parts.options import Options
from edge_tta.runtime.choice import open_engine, open_kernels
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.tasks import task_of

DEVICES = ("auto", "cpu", "cuda", "webgpu")
KERNELS = ("auto", "numpy", "triton")
MAX_THREADS = 256


class Model:
    """Read-only weights and sessions, shared by any number of adapters. Made by `load`."""

    def __init__(self, engine: Engine, kernels: Kernels) -> None:
        engine.deliver_to(kernels.memory)
        self.engine = engine
        self.source = SourceParameters(engine.bundle, kernels)
        self._task = task_of(engine)

    @property
    def task(self) -> str:
        """What its results hold: "classify", "multilabel", "detect" or "raw"."""
        return self.source.manifest.task

    @property
    def labels(self) -> tuple[str, ...]:
        return self.source.manifest.labels

    @property
    def device(self) -> str:
        """Where the graphs really run."""
        return self.engine.device

    @property
    def kernels(self) -> str:
        """The back end that does the adaptation maths."""
        return self.source.kernels.name

    def adapter(self, method: str = "auto", **options: Any) -> Adapter:
        """A fresh state for one stream. Options include `window`, `lr` and `budget`."""
        return Adapter(self._task, self.source, method, Options(options))


def load(
    path: str | Path,
    device: str = "auto",
    kernels: str = "auto",
    threads: int | None = None,
    *,
    cuda_graphs: bool = True,
) -> Model:
    """Open a bundle.

    Args:
        device: where the graphs run. "auto" takes CUDA if it works and else the CPU, and logs why.
        kernels: what does the adaptation maths. "auto" is "triton" on CUDA and "numpy" elsewhere.
        threads: limits ONNX Runtime, which otherwise uses every core.
        cuda_graphs: on CUDA, record a frame's work once and replay it, which saves the CPU's time.
    """
    return open_model(Bundle.read(path), device, kernels, threads, cuda_graphs)


def open_model(
    bundle: Bundle, device: str, kernels: str, threads: int | None, cuda_graphs: bool = True
) -> Model:
    if device not in DEVICES:
        raise EdgeTTAError(f"Unknown device {device!r}. Choose from {', '.join(DEVICES)}.")
    if kernels not in KERNELS:
        raise EdgeTTAError(f"Unknown kernels {kernels!r}. Choose from {', '.join(KERNELS)}.")
    if threads is not None and not (
        isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS
    ):
        raise EdgeTTAError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}."
        )
    engine = open_engine(bundle, device, kernels, threads, cuda_graphs)
    return Model(engine, open_kernels(bundle, kernels, engine.device))
