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

from . import cubins, triton_catalogue
from .triton_backend import variants

_LETTERS = {"i32": "i", "fp32": "f"}


def compile_program(name: str, block: int, target: str) -> Any:
    program = triton_catalogue.find(name)
    source = ASTSource(program, {**_signature(name), "BLOCK": "constexpr"}, {"BLOCK": block})
    # `score` holds every class in one block, and many values for each thread compile for minutes.
    options = {"num_warps": min(max(block // 256, 4), 32)}
    capability = int(target.removeprefix("sm_"))
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def build(name: str, block: int, target: str) -> cubins.Cubin:
    compiled = compile_program(name, block, target)
    facts = compiled.metadata
    if facts.global_scratch_size or facts.profile_scratch_size:
        raise ValueError(f"{name} needs scratch memory, which the launcher does not give")
    layout = "".join(_LETTERS.get(kind, "P") for kind in _signature(name).values())
    threads = 32 * facts.num_warps
    return cubins.Cubin(compiled.asm["cubin"], layout + cubins.SCRATCH, threads, facts.shared)


def _signature(name: str) -> dict[str, str]:
    kinds = triton_catalogue.parameters(triton_catalogue.find(name))
    return {parameter: _type_code(kind) for parameter, kind in kinds.items()}


def _type_code(kind: Any) -> str:
    if kind.is_ptr():
        return "*" + _type_code(kind.element_ty)
    return "i32" if kind.is_int() else "fp32"


def use_old_assembler() -> None:
    """Triton's own is newer than JetPack 6's driver. GPUs from sm_100 on keep theirs."""
    for package in metadata.distributions(name="nvidia-cuda-nvcc-cu12"):
        ptxas = package.locate_file("nvidia/cuda_nvcc/bin/ptxas")
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))


def main(target: str, classes: str, path: str) -> None:
    use_old_assembler()
    cubins.write(Path(path), {key: build(*key, target) for key in variants(int(classes))})


if __name__ == "__main__":
    main(*sys.argv[1:])
