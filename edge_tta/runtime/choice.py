"""Turns `load`'s `device` and `kernels` into an engine and a back end that are known to work."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from edge_tta.errors import EdgeTTAError, first_line, missing_extra
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import HOST, Kernels, NumpyKernels, native
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.gpu.cuda import GpuError
from edge_tta.kernels.network import launcher
from edge_tta.kernels.triton_backend import TritonKernels, variants

from . import cuda, trial
from .cpu import CPU
from .cuda_graphs import FUSED, STOCK, CudaSet
from .engine import Engine
from .webgpu import WebGpu

log = logging.getLogger("edge_tta")


def open_engine(
    bundle: Bundle, device: str, kernels: str, threads: int | None, cuda_graphs: bool
) -> Engine:
    if device == "auto":
        engine, reason = _best_engine(bundle, kernels, threads, cuda_graphs)
        log.info("Device auto chose %s: %s.", engine.device, reason)
        return engine
    if device == "cpu":
        engine = Engine(bundle, threads, CPU, _interpreted_graphs(bundle, kernels))
        engine.session("forward")
        return engine
    try:
        if device == "cuda":
            return _cuda_engine(bundle, kernels, threads, cuda_graphs)
        engine = Engine(bundle, threads, WebGpu())
        found = trial.run_trial(engine)
        # A young provider, over any maker's driver. INT8 rounds too coarsely to compare.
        if not bundle.manifest.integer_convolutions:
            expected = trial.run_trial(Engine(bundle, threads))
            trial.check_values(found, expected, bundle.manifest.is_half)
    except (EdgeTTAError, GpuError) as error:
        raise EdgeTTAError(f"Cannot use {device}: {str(error).rstrip('.')}.") from error
    return engine


def _cuda_engine(bundle: Bundle, kernels: str, threads: int | None, record: bool) -> Engine:
    graphs, half = bundle.manifest.graphs, bundle.manifest.is_half
    stock = cuda.Cuda(record, half)  # first, since it says if there is no CUDA at all

    def tried(device: cuda.Cuda, kind: CudaSet | None) -> Engine:
        engine = Engine(bundle, threads, device, kind)
        # Every graph runs now: libraries load late, and a run shows what is left to the CPU.
        trial.check_values(trial.run_trial(engine), bundle.arrays, half)
        return engine

    if kernels != "numpy" and not bundle.manifest.integer_convolutions:
        try:
            _check_fused_graphs(bundle)
            target, keys = stock.gpu.target, FUSED.programs(graphs)
            code = code_for(bundle, cubins.network_file_name(target), target, keys)
            launcher.launch_on(stock.gpu, code)
            return tried(cuda.Cuda(record, half, channels_last=half), FUSED)
        except (EdgeTTAError, GpuError) as error:
            log.warning("Using the slower stock graphs on CUDA: %s.", str(error).rstrip("."))
    return tried(stock, STOCK if STOCK.is_in(graphs) else None)


def _check_fused_graphs(bundle: Bundle) -> None:
    if not FUSED.is_in(bundle.manifest.graphs):
        raise EdgeTTAError("the bundle has no fused ones for this release. Export it again")
    try:
        launcher.library()
    except OSError as error:
        cause = first_line(error) if native.LAUNCHER.exists() else "it was not compiled"
        raise EdgeTTAError(
            f"the library that launches fused kernels is missing ({cause}). {native.HOW_TO_BUILD}"
        ) from error


def _interpreted_graphs(bundle: Bundle, kernels: str) -> CudaSet | None:
    """The graphs that CUDA gets, so that their values can be checked without a GPU."""
    if not _is_interpreted(kernels):
        return None
    interpreter = load_interpreter()
    try:
        _check_fused_graphs(bundle)
    except EdgeTTAError as error:
        log.warning("Only the loop's kernels are interpreted, and not the graphs': %s.", error)
        return None
    launcher.interpret_with(interpreter.launch_node)
    log.info("Running the fused graphs for CUDA on the CPU, in Triton's interpreter.")
    return FUSED


def _best_engine(
    bundle: Bundle, kernels: str, threads: int | None, cuda_graphs: bool
) -> tuple[Engine, str]:
    """Never WebGPU, which on a small GPU is often slower than the CPU beside it."""
    if not cuda.has_provider():
        reason = cuda.NO_PROVIDER
    elif bundle.manifest.integer_convolutions:
        reason = "the model's integer convolutions run only there"
    else:
        try:
            engine = open_engine(bundle, "cuda", kernels, threads, cuda_graphs)
            return engine, f"the CUDA provider works on {cuda.open_gpu().name}"
        except EdgeTTAError as error:
            log.warning("%s", error)
            reason = "CUDA does not work here"
    return open_engine(bundle, "cpu", kernels, threads, cuda_graphs), reason


def open_kernels(bundle: Bundle, name: str, device: str) -> Kernels:
    if name == "numpy" or (name == "auto" and device != "cuda"):
        return NumpyKernels()
    if _is_interpreted(name):
        return interpreted_kernels()
    try:
        gpu, keys = cuda.open_gpu(), variants(bundle.manifest.softmax_classes)
        code = code_for(bundle, cubins.file_name(gpu.target), gpu.target, keys)
        return TritonKernels(cubins.CubinLaunch(gpu, code), gpu)
    except GpuError as error:
        if name == "auto":
            log.warning("Using the slower numpy kernels: %s.", error)
            return NumpyKernels()
        raise EdgeTTAError(
            f'Cannot use the triton kernels: {error}. Or use kernels="numpy", or set '
            "TRITON_INTERPRET=1 before Triton is imported, to interpret them on the CPU."
        ) from error


def interpreted_kernels() -> Kernels:
    return TritonKernels(load_interpreter().launch, HOST)


def _is_interpreted(kernels: str) -> bool:
    return kernels == "triton" and os.environ.get("TRITON_INTERPRET", "0") != "0"


def load_interpreter() -> ModuleType:
    try:
        from edge_tta.kernels import triton_interpreter
    except ImportError as error:
        raise missing_extra("triton", "Interpreting the triton kernels", error) from error
    if not triton_interpreter.is_interpreted():
        raise EdgeTTAError("Set TRITON_INTERPRET=1 before Triton is imported, not after.")
    return triton_interpreter


def code_for(bundle: Bundle, file: str, target: str, keys: Sequence[str]) -> cubins.Cubins:
    if file in bundle.manifest.files:
        code = cubins.read(bundle.file_path(file))
        if code.keys() >= set(keys):
            return code
        lack = f"the bundle's code for {target} is for another release of edge-tta"
    else:
        lack = f"the bundle has no code for this GPU, {target}"
    if find_spec("triton") is None:
        raise GpuError(f"{lack}. Export it again with `--target {target}`, or install Triton here")
    log.info("Compiling, since %s. `export --target %s` saves the wait.", lack, target)
    with tempfile.TemporaryDirectory() as folder:
        return cubins.read(cubins.compile_into(Path(folder, file), target, keys))
