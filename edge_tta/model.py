"""A loaded bundle."""

from __future__ import annotations

import numbers
from pathlib import Path
from typing import Any

from edge_tta.adapter import Adapter
from edge_tta.bundle import Bundle
from edge_tta.engine import Engine
from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.kernels import HOST, Kernels, NumpyKernels
from edge_tta.methods.options import Options
from edge_tta.methods.parameters import SourceParameters

DEVICES = ("auto", "cpu", "cuda", "webgpu")
KERNELS = ("auto", "numpy", "triton")
MAX_THREADS = 256


class Model:
    """Read-only weights and sessions, shared by any number of adapters. Made by `load`."""

    def __init__(self, engine: Engine, kernels: Kernels) -> None:
        self._engine = engine
        self._source = SourceParameters(engine.bundle, kernels)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._source.manifest.labels

    @property
    def device(self) -> str:
        """Where the graphs really run."""
        return self._engine.device

    @property
    def kernels(self) -> str:
        """The back end that does the adaptation maths."""
        return self._source.kernels.name

    def adapter(self, method: str = "auto", **options: Any) -> Adapter:
        """A fresh state for one stream. Options include `window`, `lr` and `budget`."""
        return Adapter(self._engine, self._source, method, Options(options))


def load(
    path: str | Path, device: str = "auto", kernels: str = "auto", threads: int | None = None
) -> Model:
    """Open a bundle. `threads` limits ONNX Runtime, which otherwise uses every core."""
    return open_model(Bundle.read(path), device, kernels, threads)


def open_model(bundle: Bundle, device: str, kernels: str, threads: int | None) -> Model:
    if device not in DEVICES:
        raise EdgeTTAError(f"Unknown device {device!r}. Choose from {', '.join(DEVICES)}.")
    if device not in ("auto", "cpu"):
        raise EdgeTTAError(f"This release runs on the CPU only, not on {device}. Use device cpu.")
    if threads is not None and not (
        isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS
    ):
        raise EdgeTTAError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}."
        )
    backend = _kernels(kernels)
    engine = Engine(bundle, threads)
    engine.session("forward")
    return Model(engine, backend)


def _kernels(name: str) -> Kernels:
    if name not in KERNELS:
        raise EdgeTTAError(f"Unknown kernels {name!r}. Choose from {', '.join(KERNELS)}.")
    if name != "triton":
        return NumpyKernels()
    try:
        from edge_tta.kernels import triton_backend, triton_interpreter
    except ImportError as error:
        raise missing_extra("triton", 'kernels="triton"', error) from error
    if not triton_interpreter.is_interpreted():
        raise EdgeTTAError(
            "This release runs its Triton kernels only in Triton's interpreter. Set "
            'TRITON_INTERPRET=1 before Triton is imported, or use kernels="numpy".'
        )
    return triton_backend.TritonKernels(triton_interpreter.launch, HOST)
