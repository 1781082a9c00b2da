"""ZipMap, by which Custom Vision's and Core ML's converted models pair each score with its name."""

from __future__ import annotations

import onnx


def unzip(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Make such outputs plain scores, and return the class names of each.

    It works on the file's own form, since onnx-ir cannot read the type of a map.
    """
    names = {}
    for node in graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            keys = node.attribute
            words = [word.decode(errors="replace") for each in keys for word in each.strings]
            names[node.output[0]] = words or [str(number) for each in keys for number in each.ints]
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    for value in (*graph.output, *graph.value_info):
        if value.name in names:
            value.ClearField("type")
    return names
