"""The Triton programs as compiled code: their file in a bundle, and their launcher."""

from __future__ import annotations

import ctypes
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

ABI = 2
"""Counts changes to what the programs take or do. Code of another count is never launched."""

SPREADLESS_ABI = 1
"""The exception: it takes the same arguments, but its `stage` leaves every spread at 0."""

SCRATCH = "PP"  # Triton ends each entry point with two pointers, which may be NULL if unused
_FILE = re.compile(r"kernels-(sm_\d+)\.safetensors")


class Cubin(NamedTuple):
    code: bytes
    layout: str  # of the entry point's parameters, in `struct`'s letters
    threads: int
    shared_bytes: int


Cubins = Mapping[tuple[str, int], Cubin]
"""By program and block."""


def file_name(target: str) -> str:
    return f"kernels-{target}.safetensors"


def targets_in(file_names: Iterable[str]) -> list[str]:
    return [match[1] for match in map(_FILE.fullmatch, file_names) if match]


def write(path: Path, cubins: Cubins) -> None:
    keys = {f"{name}/{block}": cubin for (name, block), cubin in cubins.items()}
    arrays = {key: np.frombuffer(cubin.code, np.uint8) for key, cubin in keys.items()}
    launches = {key: json.dumps(cubin[1:]) for key, cubin in keys.items()}
    path.write_bytes(safetensors.numpy.save(arrays, {"abi": str(ABI), **launches}))


def read(path: Path, abi: int | None = None) -> Cubins:
    """Empty if they were compiled for another ABI. The default is this release's."""
    with safetensors.safe_open(path, "np") as file:
        launches = dict(file.metadata())
        if launches.pop("abi") != str(abi or ABI):
            return {}
        return {
            (name, int(block)): Cubin(file.get_tensor(key).tobytes(), *json.loads(launch))
            for key, launch in launches.items()
            for name, block in [key.split("/")]
        }


def compile_into(folder: Path, target: str, classes: int) -> Path:
    """Needs Triton, but no GPU. In a process of its own, which gives Triton's memory back."""
    path = folder / file_name(target)
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    arguments = target, str(classes), str(path)
    command = [sys.executable, "-m", f"{__package__}.triton_compile", *arguments]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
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
        self._programs = {key: _Program(gpu, key[0], cubin) for key, cubin in cubins.items()}

    def __call__(self, name: str, block: int, grid: int, *arguments: float) -> None:
        self._programs[name, block].launch(grid, arguments)


class _Program:
    def __init__(self, gpu: Gpu, name: str, cubin: Cubin) -> None:
        self._gpu = gpu
        self._function = gpu.load(cubin.code, name)
        self._shape = 1, 1, cubin.threads, 1, 1, cubin.shared_bytes, gpu.stream
        self._packer = struct.Struct(cubin.layout)
        self._values = ctypes.create_string_buffer(self._packer.size)
        # The driver takes the address of each value.
        offsets = (
            struct.calcsize(cubin.layout[: index + 1]) - struct.calcsize(letter)
            for index, letter in enumerate(cubin.layout)
        )
        start = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * len(cubin.layout))(*(start + at for at in offsets))

    def launch(self, grid: int, arguments: tuple[float, ...]) -> None:
        with self._gpu.lock:
            self._packer.pack_into(self._values, 0, *arguments, 0, 0)
            pointers = ctypes.addressof(self._pointers)
            self._gpu.call("cuLaunchKernel", self._function, grid, *self._shape, pointers, 0)
