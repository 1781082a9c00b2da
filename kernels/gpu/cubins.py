"""The Triton programs as compiled code: their file in a bundle, and their launcher."""

from __future__ import annotations

import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from .cuda import Gpu, GpuError
from .replay import Function, Launch

ABI = 2
"""Counts changes to what the programs take or do. Code of another count is never launched."""
NETWORK_ABI = 1
"""The same for the programs of `kernels.network`. It is in the names of graphs and their code."""

SCRATCH = "PP"  # Triton ends each entry point with two pointers, which may be NULL if unused
_KERNELS = __name__.rsplit(".", 2)[0]
_FILE = re.compile(r"(kernels|network\.\d+)-sm_\d+\.safetensors")


class Cubin(NamedTuple):
    code: bytes
    layout: str  # of the entry point's parameters, in `struct`'s letters
    threads: int
    shared_bytes: int


Cubins = Mapping[str, Cubin]
"""By `key`, or for a program inside the network by its `Variant.key`."""


def key(name: str, block: int) -> str:
    return f"{name}/{block}"


def file_name(target: str) -> str:
    return f"kernels-{target}.safetensors"


def network_file_name(target: str) -> str:
    return f"network.{NETWORK_ABI}-{target}.safetensors"


def is_code(name: str) -> bool:
    return bool(_FILE.fullmatch(name))


def write(path: Path, cubins: Cubins) -> None:
    arrays = {key: np.frombuffer(cubin.code, np.uint8) for key, cubin in cubins.items()}
    launches = {key: json.dumps(cubin[1:]) for key, cubin in cubins.items()}
    path.write_bytes(safetensors.numpy.save(arrays, {"abi": str(ABI), **launches}))


def read(path: Path) -> Cubins:
    """Empty if they were compiled for another ABI."""
    data = path.read_bytes()  # not `safe_open`: a copy over a mapped file would end the process
    launches = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    if launches.pop("abi") != str(ABI):
        return {}
    arrays = safetensors.numpy.load(data)
    return {key: Cubin(arrays[key].tobytes(), *json.loads(each)) for key, each in launches.items()}


def compile_into(path: Path, target: str, keys: Iterable[str]) -> Path:
    """Needs Triton, but no GPU. In a process of its own, which gives Triton's memory back."""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["TRITON_DISABLE_LINE_INFO"] = "1"  # or the code would hold this machine's paths
    command = [sys.executable, "-m", f"{_KERNELS}.triton_compile", target, str(path)]
    run = subprocess.run(
        command, input="\n".join(keys), env=environment, capture_output=True, text=True
    )
    if run.returncode:
        cause = run.stderr.strip().rpartition("\n")[2]
        raise GpuError(
            f"Triton cannot compile for {target} ({cause}). Check the name: `edge-tta doctor` "
            "on the device gives it"
        )
    return path


class CubinLaunch:
    """A `triton_backend.Launch` that needs the driver alone."""

    def __init__(self, gpu: Gpu, cubins: Cubins) -> None:
        self._gpu = gpu
        self._functions = {
            key: Function(
                gpu.load(cubin.code, key.partition("/")[0]),
                struct.Struct(cubin.layout),
                cubin.threads,
                cubin.shared_bytes,
            )
            for key, cubin in cubins.items()
        }

    def __call__(self, name: str, block: int, grid: int, *arguments: float) -> None:
        function = self._functions[key(name, block)]
        self._gpu.queue(Launch(function, grid, function.layout.pack(*arguments, 0, 0)))
