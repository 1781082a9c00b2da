"""Compiles the Triton programs for one kind of GPU, on any machine. `cubins` runs this."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from . import network, triton_catalogue
from .gpu import cubins

_LETTERS = {"i32": "i", "fp32": "f"}
_MOST_SHARED_BYTES = 48 << 10  # that a launch may ask for without further ado


def compile_program(key: str, target: str) -> Any:
    variant = triton_catalogue.variant_of(key)
    program, constants = triton_catalogue.find(variant.name), triton_catalogue.constants_of(variant)
    signature = {name: variant.types.get(name, "constexpr") for name in program.arg_names}
    if key == variant.key:
        # A graph's tensors each start an allocation, so loads can be wide.
        pointers = (index for index, kind in enumerate(signature.values()) if kind[0] == "*")
        facts, warps = {(index,): [["tt.divisibility", 16]] for index in pointers}, network.WARPS
    else:
        # `score` holds every class in one block, and many values a thread compile for minutes.
        facts, warps = {}, min(max(variant.constants["BLOCK"] // 256, 4), 32)
    gpu = GPUTarget("cuda", int(target.removeprefix("sm_")), 32)
    source = ASTSource(program, signature, constants, facts)
    return triton.compile(source, target=gpu, options={"num_warps": warps})


def build(key: str, target: str) -> cubins.Cubin:
    compiled = compile_program(key, target)
    facts = compiled.metadata
    if facts.global_scratch_size or facts.profile_scratch_size or facts.shared > _MOST_SHARED_BYTES:
        raise ValueError(f"{key} needs scratch memory, which the launcher does not give")
    kinds = triton_catalogue.variant_of(key).types.values()
    layout = "".join(_LETTERS.get(kind, "P") for kind in kinds)
    threads = 32 * facts.num_warps
    return cubins.Cubin(compiled.asm["cubin"], layout + cubins.SCRATCH, threads, facts.shared)


def use_old_assembler() -> None:
    """Triton's own is newer than JetPack 6's driver. GPUs from sm_100 on keep theirs."""
    for package in metadata.distributions(name="nvidia-cuda-nvcc-cu12"):
        ptxas = package.locate_file("nvidia/cuda_nvcc/bin/ptxas")
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))


def main(target: str, path: str) -> None:
    use_old_assembler()
    cubins.write(Path(path), {key: build(key, target) for key in sys.stdin.read().splitlines()})


if __name__ == "__main__":
    main(*sys.argv[1:])
