"""Turns `load`'s `device` and `kernels` into an engine and a back end that are known to work."""

from __future__ import annotations

import logging
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edge_tta.bundle import Bundle
from edge_tta.engine import Engine, Workspace
from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.kernels import HOST, Kernels, NumpyKernels, cubins
from edge_tta.kernels.cuda import GpuError
from edge_tta.kernels.triton_backend import TritonKernels, variants
from edge_tta.methods.parameters import SourceParameters
from edge_tta.synthetic import synthetic_frames

from . import cuda
from .cpu import CPU
from .webgpu import WebGpu

log = logging.getLogger("edge_tta")

LARGEST_DIFFERENCE = 0.05  # of the largest logit: well above float16's rounding


def open_engine(bundle: Bundle, device: str, threads: int | None, cuda_graphs: bool) -> Engine:
    if device == "auto":
        engine, reason = _best_engine(bundle, threads, cuda_graphs)
        log.info("Device auto chose %s: %s.", engine.device, reason)
        return engine
    if device == "cpu":
        engine = Engine(bundle, threads, CPU)
        engine.session("forward")
        return engine
    try:
        engine = Engine(bundle, threads, cuda.Cuda(cuda_graphs) if device == "cuda" else WebGpu())
        logits = _trial_logits(engine)  # some of a provider's libraries load only when they run
        # A young provider, over any maker's driver. INT8 rounds too coarsely to compare.
        if device == "webgpu" and not bundle.manifest.integer_convolutions:
            _compare(logits, _trial_logits(Engine(bundle, threads)))
    except (EdgeTTAError, GpuError) as error:
        raise EdgeTTAError(f"Cannot use {device}: {str(error).rstrip('.')}.") from error
    return engine


def _trial_logits(engine: Engine) -> np.ndarray:
    workspace = Workspace(engine)  # not one to keep: the kernels are yet to be chosen
    workspace.show(next(synthetic_frames(*engine.bundle.manifest.preprocessing.size)))
    return workspace.forward(SourceParameters(engine.bundle, NumpyKernels()).affine).read()


def _compare(logits: np.ndarray, on_cpu: np.ndarray) -> None:
    difference = np.abs(logits - on_cpu).max() / np.abs(on_cpu).max()
    if not difference <= LARGEST_DIFFERENCE:
        raise EdgeTTAError(
            f"its scores differ from the CPU's by {difference:.0%}. Update its plug-in and the "
            "GPU's driver, or use device cpu"
        )


def _best_engine(bundle: Bundle, threads: int | None, cuda_graphs: bool) -> tuple[Engine, str]:
    """Never WebGPU, which on a small GPU is often slower than the CPU beside it."""
    if not cuda.has_provider():
        reason = cuda.NO_PROVIDER
    elif bundle.manifest.integer_convolutions:
        reason = "the model's integer convolutions run only there"
    else:
        try:
            engine = open_engine(bundle, "cuda", threads, cuda_graphs)
            return engine, f"the CUDA provider works on {cuda.open_gpu().name}"
        except EdgeTTAError as error:
            log.warning("%s", error)
            reason = "CUDA does not work here"
    return open_engine(bundle, "cpu", threads, cuda_graphs), reason


def open_kernels(bundle: Bundle, name: str, device: str) -> Kernels:
    if name == "numpy" or (name == "auto" and device != "cuda"):
        return NumpyKernels()
    if name == "triton" and os.environ.get("TRITON_INTERPRET", "0") != "0":
        return interpreted_kernels()
    try:
        gpu = cuda.open_gpu()
        return TritonKernels(cubins.CubinLaunch(gpu, _code_for(bundle, gpu.target)), gpu)
    except GpuError as error:
        if name == "auto":
            log.warning("Using the slower numpy kernels: %s.", error)
            return NumpyKernels()
        raise EdgeTTAError(
            f'Cannot use the triton kernels: {error}. Or use kernels="numpy", or set '
            "TRITON_INTERPRET=1 before Triton is imported, to interpret them on the CPU."
        ) from error


def interpreted_kernels() -> Kernels:
    try:
        from edge_tta.kernels import triton_interpreter
    except ImportError as error:
        raise missing_extra("triton", "Interpreting the triton kernels", error) from error
    if not triton_interpreter.is_interpreted():
        raise EdgeTTAError("Set TRITON_INTERPRET=1 before Triton is imported, not after.")
    return TritonKernels(triton_interpreter.launch, HOST)


def _code_for(bundle: Bundle, target: str) -> cubins.Cubins:
    name, classes = cubins.file_name(target), bundle.manifest.classes
    if name in bundle.manifest.files:
        path, needed = bundle.file_path(name), set(variants(classes))
        code = cubins.read(path)
        if code.keys() >= needed:
            return code
        older = cubins.read(path, cubins.SPREADLESS_ABI)
        if older.keys() >= needed:
            log.warning(
                "With the bundle's older code for %s, auto can't guard its statistics against "
                "outliers. Export it again with `--target %s`.",
                target,
                target,
            )
            return older
        lack = f"the bundle's code for {target} is for another release of edge-tta"
    else:
        lack = f"the bundle has no code for this GPU, {target}"
    if find_spec("triton") is None:
        raise GpuError(f"{lack}. Export it again with `--target {target}`, or install Triton here")
    log.info("Compiling, since %s. `export --target %s` saves the wait.", lack, target)
    with tempfile.TemporaryDirectory() as folder:
        return cubins.read(cubins.compile_into(Path(folder), target, classes))
