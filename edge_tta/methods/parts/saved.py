"""State that is saved, loaded and reset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from edge_tta.formats.state import State
from edge_tta.kernels import Buffer


class Saved:
    """Stored states hold `name.attribute` for each of `saved`, so neither can be renamed."""

    name: ClassVar[str]  # several parts may share one
    saved: ClassVar[tuple[str, ...]] = ()
    growing: ClassVar[tuple[str, ...]] = ()  # those of `saved` that have any number of rows
    survives_reset: ClassVar[bool] = False
    survives_change: ClassVar[bool] = False  # of the input, but not a whole reset

    def state(self) -> dict[str, np.ndarray]:
        return {name: _as_array(getattr(self, name)) for name in self.saved}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """What `arrays` lacks stays as it is. Raises ValueError for an array that doesn't fit."""
        for name in filter(arrays.__contains__, self.saved):
            current, array = getattr(self, name), arrays[name]
            expected = current if isinstance(current, Buffer) else _as_array(current)
            shape = (expected.size,) if isinstance(expected, Buffer) else expected.shape
            if name in self.growing:
                shape = (len(np.atleast_1d(array)), *shape[1:])
            if (array.shape, array.dtype) != (shape, expected.dtype):
                raise ValueError(f"{self.name}.{name} has the wrong shape or type")
            if isinstance(current, Buffer):
                current.write(array)
            else:
                setattr(self, name, array.copy() if array.ndim else array.item())


def checked(
    part: str,
    arrays: Mapping[str, np.ndarray],
    name: str,
    shape: tuple[int | None, ...],
    dtype: type = np.float32,
) -> np.ndarray:
    """A stored array that must be there, and be finite. A side of None has any length but 0."""
    array = arrays.get(name, np.zeros(0))
    sides = zip(array.shape, shape, strict=False)
    fits = array.ndim == len(shape) and all(wanted in (None, side) for side, wanted in sides)
    if not (fits and array.size and array.dtype == dtype and np.isfinite(array).all()):
        raise ValueError(f"{part}.{name} has the wrong shape, type or values")
    return array


def state_of(parts: Iterable[Saved]) -> State:
    state: dict[str, dict[str, np.ndarray]] = {}
    for part in parts:
        state.setdefault(part.name, {}).update(part.state())
    return state


def _as_array(value: Buffer | np.ndarray | int | float) -> np.ndarray:
    if isinstance(value, Buffer):
        return value.read()
    if isinstance(value, np.ndarray):
        return value.copy()
    return np.array(value, np.int64 if isinstance(value, int) else np.float64)
