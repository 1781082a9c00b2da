"""Launches a Triton program on the CPU, over the buffers' own memory, with no PyTorch tensor."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle

from . import triton_catalogue

# The interpreter patches Triton's modules while it runs, so only one launch may run at a time.
_lock = threading.Lock()


def is_interpreted() -> bool:
    """Triton decides this from TRITON_INTERPRET when it is imported."""
    return all(isinstance(f, InterpretedFunction) for f in (triton_catalogue.find("score"), tl.sum))


def launch(name: str, block: int, grid: int, *arguments: float) -> None:
    program = triton_catalogue.find(name)
    kinds = triton_catalogue.parameters(program).values()
    values = [_tensor(value, kind) for value, kind in zip(arguments, kinds, strict=True)]
    with _lock, np.errstate(all="ignore"):
        program[(grid,)](*values, block)


def _tensor(value: float, kind: Any) -> Any:
    dtype = np.uint64 if kind.is_ptr() else np.int32 if kind.is_int() else np.float32
    return tl.tensor(TensorHandle(np.array([value], dtype), kind), kind)
