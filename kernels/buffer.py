"""Flat arrays that kernels and ONNX Runtime both reach by address, and where they come from."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class Buffer:
    """Memory that the loop treats as opaque: it moves whole buffers and leaves maths to kernels.

    This kind lies in the host's memory. Only a kernel back end may touch `host`.
    """

    def __init__(self, host: np.ndarray) -> None:
        self.host = host
        self.size, self.dtype, self.address = host.size, host.dtype, host.ctypes.data

    @staticmethod
    def of(values: ArrayLike, dtype: DTypeLike = np.float32) -> Buffer:
        return HOST.of(values, dtype)

    def rows(self, count: int) -> list[Buffer]:
        """Views of `count` equal parts."""
        return [Buffer(row) for row in self.host.reshape(count, -1)]

    def read(self) -> np.ndarray:
        return self.host.copy()

    def write(self, values: np.ndarray) -> None:
        self.host.reshape(values.shape)[...] = values

    def writable(self) -> np.ndarray | None:
        """Its own memory, to fill in place. None where that is not the host's alone."""
        return self.host if type(self) is Buffer else None

    def copy_from(self, other: Buffer) -> None:
        self.write(other.host if type(other) is Buffer else other.read())

    def clear(self) -> None:
        self.host.fill(0)

    def swap(self, other: Buffer) -> None:
        """Trade memory with a buffer of the same kind and size. Views and bindings don't follow."""
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__


class Memory:
    """Makes buffers on the host. A subclass makes them on a GPU."""

    def zeros(self, size: int, dtype: DTypeLike = np.float32) -> Buffer:
        return Buffer(np.zeros(size, dtype))

    def of(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> Buffer:
        array = np.asarray(values, dtype)
        buffer = self.zeros(array.size, dtype)
        buffer.write(array)
        return buffer

    def inbox(self, size: int, dtype: DTypeLike) -> Buffer:
        """A buffer that the host writes for every frame."""
        return self.zeros(size, dtype)

    def report(self, size: int) -> Buffer:
        """A small buffer that a kernel writes for the host to read."""
        return self.zeros(size)


HOST = Memory()
