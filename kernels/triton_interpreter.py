"""Launches a Triton program on the CPU, over the buffers' own memory, with no PyTorch tensor."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle

from . import triton_catalogue
from .gpu import cubins
from .network import Variant

# The interpreter patches Triton's modules while it runs, so only one launch may run at a time.
_lock = threading.Lock()


def is_interpreted() -> bool:
    """Triton decides this from TRITON_INTERPRET when it is imported."""
    return all(isinstance(f, InterpretedFunction) for f in (triton_catalogue.find("score"), tl.sum))


def launch(name: str, block: int, grid: int, *arguments: float) -> None:
    """A `triton_backend.Launch`."""
    variant = triton_catalogue.variant_of(cubins.key(name, block))
    kinds = variant.types.values()
    _run(variant, grid, [np.array([v], _dtype(k)) for v, k in zip(arguments, kinds, strict=True)])


def launch_node(variant: Variant, grid: int, slots: Sequence[int]) -> None:
    """A `network.launcher.Interpret`."""
    pairs = zip(slots, variant.types.values(), strict=True)
    _run(variant, grid, [np.array([slot], np.uint64).view(_dtype(k))[:1] for slot, k in pairs])


def _run(variant: Variant, grid: int, values: Sequence[np.ndarray]) -> None:
    arguments: dict[str, Any] = triton_catalogue.constants_of(variant)
    for (name, code), value in zip(variant.types.items(), values, strict=True):
        kind = tl.str_to_ty(code, None)
        arguments[name] = tl.tensor(TensorHandle(value, kind), kind)
    with _lock, np.errstate(all="ignore"):
        triton_catalogue.find(variant.name)[(grid,)](**arguments)


def _dtype(code: str) -> type:
    return {"i32": np.int32, "fp32": np.float32}.get(code, np.uint64)
