"""Graphs of a few nodes for the tests of single passes, and ways to run them."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx.parser
import onnx_ir as ir
import onnxruntime
from blocked_emulator import evaluator

from edge_tta.export.graph import runtime
from edge_tta.export.graph.builder import copy_of
from edge_tta.export.graph.fold_constants import fold_constants
from edge_tta.export.pipeline import derive_graphs
from edge_tta.export.plain.spell_out import spell_out, split_sites
from edge_tta.export.sites.find_sites import find_sites
from edge_tta.export.sites.site_nodes import mark_sites

BLOCK = 8


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


X = floats(1, 4, 6, 6)
# Any graph may name these. `NORM` is the parameters of a BatchNormalization.
USUAL = {"s": floats(4, seed=1), "t": floats(4, seed=2), "var": np.float32([1, 2, 3, 4])}
USUAL |= {"w": floats(4, 4, 3, 3), "point": floats(4, 4, 1, 1), "zero": 0.0, "six": 6.0}
NORM = "s, t, t, var"


def parsed(body, opset=18, x="float[1,4,6,6]", y="y", **constants):
    """From ONNX's text form, with no shapes but the input's."""
    opsets = f'["": {opset}, "com.microsoft": 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {opsets}> g ({x} x) => ({y}) {{ {body} }}"
    )
    read = {name for node in model.graph.node for name in node.input}
    made = {name for node in model.graph.node for name in node.output}
    for name, value in (USUAL | constants).items():
        if name in read - made:
            array = np.asarray(np.float32(value) if isinstance(value, float) else value)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    graph = ir.from_proto(model).graph
    graph.sort()
    return graph


def graph_of(body, opset=18, **constants):
    """With all shapes known."""
    graph = parsed(body, opset, **constants)
    fold_constants(graph, X)
    return graph


def rewritten(rewrite, graph):
    """The nodes that a pass leaves, which must give the same result."""
    (before,) = runtime.run(graph, X)
    rewrite(graph)
    np.testing.assert_allclose(runtime.run(graph, X)[0], before, atol=1e-5)
    fold_constants(graph, X)
    return list(graph)


def names(nodes):
    return " ".join(node.op_type for node in nodes)


def counts(graph):
    return Counter(node.op_type for node in graph)


def marked(body, **constants):
    """A forward graph with its Site nodes, its sites, and the pieces of its affine."""
    graph = graph_of(body, **constants)
    sites = find_sites(graph)
    return graph, sites, mark_sites(graph, sites)


def derived(body, choose=next, **constants):
    """The forward, backward and moments graphs, before any target has lowered them."""
    graphs = list(derive_graphs(*marked(body, **constants), choose)[0].values())
    for graph in graphs:
        runtime.infer_shapes(graph)
    return graphs


def run_in_turn(graphs, **given):
    """All inputs and outputs by name. An input that nothing gives is random."""
    values = {"x": X, **given}
    for original in graphs:
        original.sort()
        graph = copy_of(original)
        split_sites(graph)
        spell_out(graph)
        for value in graph.inputs:
            values.setdefault(value.name, floats(*value.shape, seed=len(value.name)))
        with tempfile.TemporaryDirectory() as folder:
            runtime.save(graph, path := Path(folder, "graph.onnx"))
            is_blocked = any(node.domain for node in graph)
            session = evaluator(path, BLOCK) if is_blocked else onnxruntime.InferenceSession(path)
            results = session.run(None, {value.name: values[value.name] for value in graph.inputs})
        values |= {value.name: each for value, each in zip(graph.outputs, results, strict=True)}
    return values


def assert_same_results(graphs, rewrite):
    """Of a forward, a backward and a moments graph, before and after `rewrite()`."""
    before = run_in_turn(graphs)
    rewrite()
    after = run_in_turn(graphs)
    for name in "y", "edge_tta/affine_gradient", "edge_tta/moments":
        largest = np.abs(before[name]).max()
        assert largest > 0
        np.testing.assert_allclose(after[name], before[name], atol=1e-5 * largest)
