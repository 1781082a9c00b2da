"""Triton programs that run inside the network, as nodes of the graphs for CUDA.

This module says how a graph names one. It needs no Triton, so export and devices can import it.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from ..gpu import cubins

ABI = cubins.NETWORK_ABI
DOMAIN = "edge_tta.triton"  # of `Launch`, the operator in native/launch.c
TILE = 4096  # values for one program instance
WARPS = 8
TOTAL_WIDTH = 128  # sums for one instance of `total`


class Activation(IntEnum):
    """Two take the numbers p and q."""

    NONE = 0
    CLIP = 1  # to [p, q], which covers ReLU and ReLU6
    HARD_SIGMOID = 2  # p x + q, clipped to [0, 1]
    HARD_SWISH = 3
    SIGMOID = 4
    SILU = 5
    GELU = 6
    GELU_TANH = 7


class Variant(NamedTuple):
    """A program as it is compiled. A parameter that is named in neither mapping is None."""

    name: str
    types: dict[str, str]  # of the run-time parameters, in order, such as *fp16, i32 or fp32
    constants: dict[str, int]

    @property
    def key(self) -> str:
        types = (f"{name}:{kind}" for name, kind in self.types.items())
        constants = (f"{name}={value:d}" for name, value in self.constants.items())
        return " ".join([self.name, *types, *constants])

    @classmethod
    def parse(cls, key: str) -> Variant:
        name, *words = key.split()
        types = (word.split(":") for word in words if ":" in word)
        constants = (word.split("=") for word in words if "=" in word)
        return cls(name, dict(types), {constant: int(value) for constant, value in constants})
