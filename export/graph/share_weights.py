"""Point large constants at their copies in saved graphs' weights files, where they have one."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir


def share_weights(graph: ir.Graph, *saved: Path) -> None:
    """Of equal copies, that of the first of the saved graphs is taken."""
    files: dict[tuple[ir.DataType, int], list[ir.ExternalTensor]] = {}
    for value in (value for path in saved for value in ir.load(path).graph.initializers.values()):
        if isinstance(stored := value.const_value, ir.ExternalTensor):
            files.setdefault((stored.dtype, stored.size), []).append(stored)
    for value in graph.initializers.values():
        tensor = value.const_value
        assert tensor is not None
        for copy in files.get((tensor.dtype, tensor.size), ()):
            if _holds(copy, tensor.numpy().ravel()):
                where = copy.location, copy.offset, copy.length, copy.dtype
                shape = ir.Shape(tensor.shape.numpy())
                value.const_value = ir.ExternalTensor(
                    *where, shape=shape, name=str(value.name), base_dir=copy.base_dir
                )
                break


def _holds(stored: ir.ExternalTensor, values: np.ndarray) -> bool:
    """Its first values settle most cases. Nothing is mapped, which would count as memory."""
    return all(
        np.fromfile(stored.path, values.dtype, part.size, "", stored.offset or 0).tobytes()
        == part.tobytes()
        for part in (values[:64], values)
    )
