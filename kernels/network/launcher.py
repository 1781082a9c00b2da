"""The Python half of native/launch.c, which lets ONNX Runtime run these programs as nodes."""

from __future__ import annotations

import ctypes
import functools
import logging
from collections.abc import Callable, Sequence

from ..gpu.cubins import Cubins
from ..gpu.cuda import Gpu
from ..native import LAUNCHER
from . import Variant

log = logging.getLogger("edge_tta")

Interpret = Callable[[Variant, int, Sequence[int]], None]
"""Takes a grid, and each argument as an address or as a number's 32 bits."""

_ONNX_FLOAT = 1
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_char_p,
    ctypes.c_uint,
    ctypes.POINTER(ctypes.c_uint64),
    ctypes.POINTER(ctypes.c_int),
    ctypes.c_size_t,
)


@functools.cache
def library() -> ctypes.PyDLL:
    """Raises OSError if it was not compiled. Calls keep the GIL, which serialises them."""
    return ctypes.PyDLL(str(LAUNCHER))


def launch_on(gpu: Gpu, code: Cubins) -> None:
    """Let the CUDA provider's sessions launch these programs."""
    for key, cubin in code.items():
        function = ctypes.c_void_p(int(gpu.load(cubin.code, Variant.parse(key).name)))
        shape = len(cubin.layout), cubin.threads, cubin.shared_bytes
        if library().edge_tta_add_program(key.encode(), function, *shape):
            raise MemoryError


def interpret_with(interpret: Interpret) -> None:
    """Let the CPU provider's sessions run any program, through this function."""
    library().edge_tta_set_interpreter(_callback(interpret))


@functools.cache  # which also keeps it alive
def _callback(interpret: Interpret) -> object:
    def call(key: bytes, grid: int, values: Sequence[int], types: Sequence[int], count: int) -> int:
        try:
            variant = Variant.parse(key.decode())
            for name, kind in zip(variant.types, types[:count], strict=True):
                if kind == _ONNX_FLOAT:
                    variant.types[name] = "*fp32"
            interpret(variant, grid, values[:count])
        except Exception:  # it can't pass through C
            log.exception("Triton's interpreter failed in %s.", key.decode())
            return 1
        return 0

    return _Callback(call)
