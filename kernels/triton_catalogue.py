"""Finds a Triton program by name, and reads its entry point from its annotations."""

from __future__ import annotations

from typing import Any

from . import triton_loss_programs, triton_programs

MODULES = (triton_programs, triton_loss_programs)


def find(name: str) -> Any:
    return next(getattr(module, name) for module in MODULES if hasattr(module, name))


def parameters(program: Any) -> dict[str, Any]:
    """The type of each run-time parameter. BLOCK, the one constant, follows them."""
    return {name: program.fn.__annotations__[name] for name in program.arg_names[:-1]}
