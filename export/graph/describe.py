"""A graph's inputs and outputs, as a manifest lists them."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from edge_tta.formats.manifest import Tensor

from .nodes import shape_of

ROLES = {
    f"edge_tta/{role}{suffix}": role + suffix
    for role in ("affine", "logits", "feature", "moments")
    for suffix in ("", "_gradient")
}


def describe(
    graph: ir.Graph, image: Tensor, roles: Mapping[str, str] = ROLES
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """A value that has no role is a saved activation."""

    def tensor(value: ir.Value) -> Tensor:
        assert value.name and value.dtype
        role = "image" if value.name == image.name else roles.get(value.name, "saved")
        layout = image.layout if role == "image" else None
        return Tensor(value.name, role, value.dtype.numpy().name, shape_of(value), layout)

    return tuple(map(tensor, graph.inputs)), tuple(map(tensor, graph.outputs))
