"""The passes before sites are marked, and `bake`'s, each on a small graph."""

import numpy as np
import onnx_ir as ir
import pytest
from small_graphs import NORM, X, floats, graph_of, names, parsed, rewritten

from edge_tta import EdgeTTAError
from edge_tta.export.bake.merge_affines import merge_affines
from edge_tta.export.canonical.fix_input import find_input, fix_input
from edge_tta.export.canonical.leave_training import leave_training
from edge_tta.export.canonical.single_image import single_image
from edge_tta.export.canonical.spell_norms import spell_norms
from edge_tta.export.canonical.tidy_quantisers import restore_symmetry, tidy_quantisers
from edge_tta.export.canonical.unfuse import unfuse
from edge_tta.export.canonical.unpack_sequences import unpack_sequences
from edge_tta.export.canonical.widen_floats import widen_floats
from edge_tta.export.graph import runtime
from edge_tta.export.graph.fold_constants import fold_constants
from edge_tta.export.graph.narrow_splits import narrow_splits
from edge_tta.export.graph.nodes import shape_of
from edge_tta.export.graph.quantisation import Grid
from edge_tta.export.graph.rewrite import rewrite_nodes
from edge_tta.export.graph.share_weights import share_weights
from edge_tta.export.graph.tidy import tidy
from edge_tta.export.tasks.choose_output import choose_output
from edge_tta.export.tasks.expose_head import expose_head

CONSTANTS = {"last": [-1], "two": np.int64(2), "one": np.int64(1), "row": floats(6), "step": 0.05}
CONSTANTS |= {"u0": np.uint8(0), "u9": np.uint8(9), "i0": np.int8(0), "e": 0.1, "axes": [0, 2, 3]}
ROUND_TRIP = "q = QuantizeLinear({0}, step, {1}) y = DequantizeLinear(q, step, {1})"
STATISTICS = "m = ReduceMean(x, last) p = Mul(x, x) v = ReduceMean(p, last) "
KERAS = STATISTICS + "a = Add(v, e) d = Sqrt(a) i = Reciprocal(d) k = Mul(i, row) xk = Mul(x, k) "
KERAS += "mk = Mul(m, k) o = Sub({}) y = Add(xk, o)"


@pytest.mark.parametrize(
    ("rewrite", "body", "form"),
    [
        (unfuse, 'y = com.microsoft.FusedConv<activation="Relu">(x, w)', "Conv Relu"),
        (unfuse, "y = com.microsoft.QuickGelu(x)", "Mul Sigmoid Mul"),
        (unfuse, "y = Conv(x, w)", None),
        (
            unpack_sequences,
            "q = SplitToSequence<axis=1>(x, two) y = SequenceAt(q, one)",
            "Slice Reshape",
        ),
        (unpack_sequences, "n = Neg(x) q = SequenceConstruct(x, n) y = SequenceAt(q, one)", None),
        (spell_norms, "y = RMSNormalization(x, row)", "Mul ReduceMean Add Sqrt Div Mul"),
        (
            spell_norms,
            KERAS.format("row, mk"),
            "ReduceMean Mul ReduceMean Add Sqrt Reciprocal Sub Mul Mul Add",
        ),
        (spell_norms, KERAS.format("mk, row"), None),
        (spell_norms, f"y = BatchNormalization(x, {NORM})", None),
        (
            tidy_quantisers,
            "r = Relu(x) " + ROUND_TRIP.format("r", "u0"),
            "QuantizeLinear DequantizeLinear",
        ),
        (tidy_quantisers, "r = Relu(x) " + ROUND_TRIP.format("r", "u9"), None),
        (merge_affines, f"c = Conv(x, w, s) y = BatchNormalization(c, {NORM})", "Conv"),
        (merge_affines, f"c = Conv(x, w) n = BatchNormalization(c, {NORM}) y = Add(n, c)", None),
        (
            merge_affines,
            "n = LayerNormalization(x, row) m = Mul(n, row) y = Add(m, row)",
            "LayerNormalization",
        ),
        (merge_affines, "n = LayerNormalization(x, row) m = Mul(n, e) y = Add(m, row)", None),
        (narrow_splits, "a, b = Split<axis=1, num_outputs=2>(x) y = Add(a, b)", None),
        (leave_training, f"n = BatchNormalization(x, {NORM}) y = Dropout(n)", None),
        (widen_floats, "i = Cast<to=6>(x) y = Cast<to=1>(i)", None),
    ],
)
def test_a_pass_leaves_its_form_or_with_none_leaves_the_graph(rewrite, body, form):
    graph = graph_of(body, 23, **CONSTANTS)
    before = list(graph)
    after = rewritten(rewrite, graph)
    assert names(after) == form if form else after == before


@pytest.mark.parametrize(("zero", "restored"), [("i0", "int8"), ("u9", "uint8")])
def test_integers_become_unsigned_and_signed_again_where_that_is_symmetric(zero, restored):
    graph = graph_of(ROUND_TRIP.format("x", zero), **CONSTANTS)
    assert Grid.of(rewritten(tidy_quantisers, graph)[0]).dtype == "uint8"
    assert Grid.of(rewritten(restore_symmetry, graph)[0]).dtype == restored


def test_training_mode_gives_way_to_stored_statistics():
    body = f"n, m, v = BatchNormalization<training_mode=1>(x, {NORM}) y = Dropout(n, half, on)"
    graph = parsed(body, half=0.5, on=True)
    assert leave_training(graph) and names(graph) == "BatchNormalization Identity"
    expected = runtime.run(parsed(f"y = BatchNormalization(x, {NORM})"), X)
    np.testing.assert_array_equal(runtime.run(graph, X), expected)


def test_half_floats_are_widened_but_for_the_input():
    graph = parsed("y = Mul(x, third)", x="float16[1,4,6,6]", third=np.float16(1 / 3))
    assert widen_floats(graph) and names(graph) == "Cast Mul"
    halved = X.astype(np.float16)
    expected = halved.astype(np.float32) * np.float32(np.float16(1 / 3))
    np.testing.assert_array_equal(runtime.run(graph, halved)[0], expected)


@pytest.mark.parametrize(
    ("shape", "layout", "size", "fixed"),
    [("N,H,W,3", "NHWC", None, (1, 5, 7, 3)), ("2,1,5,7", "NCHW", (5, 7), (2, 1, 5, 7))],
)
def test_an_input_gets_the_sizes_that_it_leaves_open(shape, layout, size, fixed):
    graph = parsed("y = Neg(x)", x=f"float[{shape}]")
    image = find_input(graph)
    fix_input(graph, image.shape(5, 7))
    assert (image.layout, image.size, shape_of(graph.inputs[0])) == (layout, size, fixed)
    np.testing.assert_array_equal(runtime.run(graph, floats(*fixed))[0], -floats(*fixed))


def test_a_fixed_batch_leaves_shapes_and_repeated_constants_only():
    body, row = "f = Reshape(x, flat) a = Add(f, rows) y = Mul(a, row)", floats(144)
    graph = parsed(body, x="float[2,4,6,6]", flat=[2, 144], rows=np.stack([row, row]), row=row)
    single_image(graph, X.repeat(2, 0))
    assert [shape_of(node.inputs[1]) for node in graph] == [(2,), (1, 144), (144,)]
    np.testing.assert_allclose(runtime.run(graph, X)[0], (X.reshape(1, -1) + row) * row)


def test_only_what_does_not_depend_on_the_image_is_folded():
    body = "z = Shape(x) o = Expand(six, z) i = Identity(x) n = Neg(i) y = Add(n, o)"
    graph = parsed(body)
    assert names(rewritten(lambda graph: fold_constants(graph, X), graph)) == "Neg Add"
    assert shape_of(graph[0].outputs[0]) == X.shape


def test_tidying_drops_what_reaches_no_output():
    graph = parsed("dead = Conv(x, w) y = Mul(x, six)")
    tidy(graph)
    assert (names(graph), [*graph.initializers], [*graph.opset_imports]) == ("Mul", ["six"], [""])
    np.testing.assert_array_equal(runtime.run(graph, X)[0], 6 * X)


def test_a_rewritten_node_keeps_its_place_in_the_file():
    graph = graph_of("n = Neg(x) r = Relu(x) a = Abs(x) y = Sum(a, r, n)")
    rewrites = {"Neg": lambda b, n: [b.op("Mul", n.inputs[0], -1.0)], "Abs": lambda *_: []}
    nodes = rewritten(lambda graph: rewrite_nodes(graph, "test", rewrites), graph)
    assert names(nodes) == "Mul Relu Abs Sum"


def test_only_equal_weights_are_shared(tmp_path):
    stored = floats(6, 1000)
    other = np.where(stored == stored[-1, -1], 0, stored)  # it starts alike
    runtime.save(graph_of("y = MatMul(x, a)", a=stored), tmp_path / "first.onnx")
    graph = graph_of("p = MatMul(x, a) q = MatMul(x, b) y = Sub(p, q)", a=stored, b=other)
    rewritten(lambda graph: share_weights(graph, tmp_path / "first.onnx"), graph)
    files = [getattr(value.const_value, "location", None) for value in graph.initializers.values()]
    assert files == ["first.weights", None]


@pytest.mark.parametrize(("outputs", "name"), [("other, y", "y"), ("y", None)])
def test_the_chosen_output_is_the_only_one(outputs, name):
    graph = parsed("other = Relu(x) y = Neg(x)", y=outputs)
    choose_output(graph, name)
    assert names(graph) == "Neg"
    np.testing.assert_array_equal(runtime.run(graph, X), [-X])


def test_one_of_several_outputs_must_be_named():
    with pytest.raises(EdgeTTAError, match="2 outputs"):
        choose_output(parsed("other = Relu(x) y = Neg(x)", y="other, y"), None)


@pytest.mark.parametrize(("last", "cut"), [("Softmax", "Softmax"), ("Identity", None)])
def test_the_head_gives_logits_and_the_feature(last, cut):
    matrix = floats(144, 5)
    graph = graph_of(f"f = Flatten(x) z = MatMul(f, matrix) y = {last}(z)", matrix=matrix)
    assert expose_head(graph).cut == cut and graph.outputs[0].dtype == ir.DataType.FLOAT
    logits, feature = runtime.run(graph, X)
    np.testing.assert_allclose(logits, X.ravel() @ matrix, atol=1e-4)
    np.testing.assert_array_equal(feature, X.ravel())
