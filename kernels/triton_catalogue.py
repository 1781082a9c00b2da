"""Finds a Triton program by name, and the variant of it that a key stands for."""

from __future__ import annotations

from typing import Any

from . import triton_loss_programs, triton_programs
from .network import Variant, layers, sites

MODULES = (triton_programs, triton_loss_programs)
_NETWORK = (sites, layers)


def find(name: str) -> Any:
    return next(getattr(module, name) for module in (*MODULES, *_NETWORK) if hasattr(module, name))


def variant_of(key: str) -> Variant:
    """The loop's programs have their types in their annotations, and BLOCK as their last word."""
    name, _, block = key.partition("/")
    if not block:
        return Variant.parse(key)
    program = find(name)
    kinds = program.fn.__annotations__
    types = {parameter: _type_code(kinds[parameter]) for parameter in program.arg_names[:-1]}
    return Variant(name, types, {"BLOCK": int(block)})


def constants_of(variant: Variant) -> dict[str, int | None]:
    """With a None for each tensor that the variant leaves out."""
    names = find(variant.name).arg_names
    if [name for name in names if name in variant.types] != list(variant.types):
        raise ValueError(f"{variant.name} takes {', '.join(names)}, in that order")
    return {name: variant.constants.get(name) for name in names if name not in variant.types}


def _type_code(kind: Any) -> str:
    if kind.is_ptr():
        return "*" + _type_code(kind.element_ty)
    return "i32" if kind.is_int() else "fp32"
