"""Each rewrite for CUDA on a small graph: the form that it leaves, and that its results stay."""

import numpy as np
import pytest
from small_graphs import NORM, X, derived, graph_of, marked, names, parsed, rewritten, run_in_turn

from edge_tta.export.gpu.feed_pixels import feed_pixels
from edge_tta.export.gpu.fuse import fuse
from edge_tta.export.gpu.graph_sets import build_fused
from edge_tta.export.gpu.halve import halve
from edge_tta.export.gpu.launches import programs_of
from edge_tta.export.gpu.layout import save_channels_last
from edge_tta.export.gpu.norms import join_norms
from edge_tta.export.gpu.older_opset import use_older_opset
from edge_tta.export.gpu.programs import call_of
from edge_tta.export.gpu.provider_forms import use_provider_forms
from edge_tta.export.graph import runtime
from edge_tta.export.graph.builder import Builder, empty_graph
from edge_tta.export.graph.narrow_splits import narrow_splits
from edge_tta.export.graph.nodes import attribute, shape_of
from edge_tta.export.graph.tidy import tidy
from edge_tta.export.plain.lower import lower_to_plain
from edge_tta.export.sites.activations import activation_of
from edge_tta.kernels.network import Activation, Variant
from edge_tta.preprocessing import Preprocessing


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("s = Sigmoid(x) y = Mul(s, x)", "SILU"),
        ("s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)", "HARD_SWISH"),
        ("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)", "HARD_SWISH"),
        ("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six)", "HARD_SIGMOID"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(x, half) y = Mul(h, a)", "GELU"),
        ("y = Clip(x, , six)", "CLIP"),
        # Near misses: another slope, another factor, and a clip far beyond any likely value.
        ("s = HardSigmoid(x) y = Mul(x, s)", None),
        ("m = Mul(x, root) s = Sigmoid(m) y = Mul(s, x)", None),
        ("s = Sigmoid(x) m = Mul(s, x) y = Clip(m, , far)", None),
    ],
)
def test_activations_are_known_by_their_values(body, kind):
    numbers = {"zero": 0.0, "half": 0.5, "one": 1.0, "three": 3.0, "six": 6.0, "far": 1e4}
    graph = graph_of(body, root=2**0.5, **numbers)
    found, _ = activation_of(graph.inputs[0]) or (None, None)
    whole = found.kind if found and found.result is graph.outputs[0] else None
    assert whole == (kind and Activation[kind])


def test_an_activation_whose_middle_is_read_stays_apart():
    graph = graph_of("s = Sigmoid(x) m = Mul(s, x) y = Concat<axis=1>(m, s)")
    found, alone = activation_of(graph.inputs[0])
    assert found.kind == Activation.SIGMOID and not alone


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize("pads", [[1, 1, 0, 0], [0, 0, 1, 1], [2, 0, 0, 1], [1, 2, 1, 0]])
def test_transposed_convolutions_get_equal_pads(pads, extra):
    settings = f"strides=[2,2], pads={pads}, output_padding=[{extra},0]"
    graph = graph_of(f"y = ConvTranspose<{settings}>(x, w)", w=X.reshape(4, 4, 3, 3))
    pads = attribute(rewritten(use_provider_forms, graph)[0], "pads")
    assert pads[:2] == pads[2:]


def test_splits_and_concats_get_few_parts_of_one_size():
    sizes = [2] * 40 + [3, 3, 50, 8]
    parts = [f"p{index}" for index in range(len(sizes))]
    body = f"f = Reshape(x, flat) {','.join(parts)} = Split(f, sizes) "
    graph = graph_of(f"{body} y = Concat<axis=0>({','.join(parts[::-1])})", flat=[-1], sizes=sizes)
    nodes = rewritten(use_provider_forms, graph)
    lists = [n.inputs if n.op_type == "Concat" else n.outputs for n in nodes]
    assert max(map(len, lists)) == 32
    assert all(len(set(map(shape_of, parts))) == 1 for parts in lists)


def test_a_split_of_many_equal_parts_stays_equal_once_narrowed():
    parts = [f"p{index}" for index in range(18)]
    body = f"f = Reshape(x, flat) {','.join(parts)} = Split(f, sizes) "
    body += f"y = Concat<axis=0>({','.join(parts[::-1])})"
    graph = graph_of(body, flat=[-1], sizes=[8] * 18)
    rewritten(use_provider_forms, graph)
    splits = [node for node in rewritten(narrow_splits, graph) if node.op_type == "Split"]
    assert [set(map(shape_of, node.outputs)) for node in splits] == [{(8,)}]


def test_matrices_are_not_broadcast():
    graph = graph_of("k = ReduceMax(x, heads) y = MatMul(x, k)", heads=[1])
    assert len(set(map(shape_of, rewritten(use_provider_forms, graph)[-1].inputs))) == 1


def test_no_list_of_sizes_is_too_long_for_onnx_runtime_1_23_0():
    sizes = [0, 1] * 144
    parts = [f"p{index}" for index in range(len(sizes))]
    body = f"f = Reshape(x, flat) {','.join(parts)} = Split(f, sizes) "
    graph = graph_of(f"{body} y = Concat<axis=0>({','.join(parts[::-1])})", flat=[-1], sizes=sizes)
    rewritten(narrow_splits, graph)
    assert max(value.const_value.nbytes for value in graph.initializers.values()) < 128


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Gelu(x)", 18),
        ('y = Gelu<approximate="tanh">(x)', 18),
        ("y = Attention<scale=0.3>(x, x, x, mask)", 18),
        ("y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)", 18),
        ("y = Cast<to=1, saturate=1>(x)", 18),
        ("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", 23),
        ('y = Pad<mode="wrap">(x, pads)', 23),
        ("y = Attention<is_causal=1>(x, x, x)", 23),
    ],
)
def test_the_opset_is_lowered_unless_that_would_change_a_node(body, opset):
    graph = graph_of(body, 23, mask=np.tri(6, dtype=bool), pads=[0, 0, 1, 1] * 2)
    rewritten(use_older_opset, graph)
    assert graph.opset_imports[""] == opset


@pytest.mark.parametrize(
    ("mean_axes", "variance_axes", "joined"),
    [([-1], [3], True), ([2, 3], [3, 2], True), ([1], [1], False), ([3], [2, 3], False)],
)
def test_a_spelled_out_norm_over_the_last_axes_is_joined(mean_axes, variance_axes, joined):
    body = "m = ReduceMean(x, a) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, b) "
    body += "t = Add(v, e) d = Sqrt(t) y = Div(c, d)"
    nodes = rewritten(join_norms, graph_of(body, a=mean_axes, b=variance_axes, e=0.1))
    assert ([node.op_type for node in nodes] == ["LayerNormalization"]) == joined


SITE = f"c = Conv(x, point, s) n = BatchNormalization(c, {NORM}) "


@pytest.mark.parametrize(
    ("tail", "form", "inputs"),
    [
        ("a = Add(n, x) y = Relu(a)", "Conv site", "x affine bias residual"),
        ("r = Relu(n) y = Mul(r, n)", "Conv site activation Mul", "x affine bias"),
        ("y = Mul(n, c)", "Conv site Mul", "x affine"),
        ("y = MaxPool<kernel_shape=[2,2]>(n)", "Conv site max_pool", "x affine bias"),
        ("y = MaxPool<kernel_shape=[2,3]>(n)", "Conv site MaxPool", "x affine bias"),
    ],
)
def test_a_site_takes_in_what_it_alone_reads_or_feeds(tail, form, inputs):
    """test_cuda_graphs.py runs such programs, which takes Triton's interpreter."""
    graph, *_ = marked(SITE + tail)
    tidy(graph)
    fuse(graph, channels_last=False)
    assert (names(graph), " ".join(call_of(graph[1]).inputs)) == (form, inputs)


def test_each_program_becomes_a_launch_and_sums_are_totalled_once():
    graph, *_ = marked(SITE + "r = Relu(n) y = Neg(r)")
    graphs = build_fused(graph, [4], half=False).values()
    assert [*map(names, graphs)] == ["Conv Launch Neg", "Neg Launch Launch", "Launch"]
    programs = [[Variant.parse(key).name for key in programs_of(each)] for each in graphs]
    assert programs == [["site"], ["site_gradient", "total"], ["total"]]


@pytest.mark.parametrize(("first", "last"), [("Conv(x, point)", True), ("MatMul(x, x)", False)])
def test_only_a_feature_map_is_saved_with_its_channels_last(first, last):
    forward = graph_of(f"c = {first} y = Neg(c)")
    b, value = Builder(empty_graph("backward", forward), "backward"), forward[0].outputs[0]
    b.output(b.op("Neg", b.input("c", X.shape)), "again", X.shape)
    (stored,) = save_channels_last(forward, b.graph, [value])
    forward.outputs.append(stored)
    assert shape_of(stored) == ((1, 6, 6, 4) if last else X.shape)
    values = run_in_turn([forward, b.graph])
    np.testing.assert_array_equal(values["again"], values["y"])


def test_activations_are_halved_and_sums_are_not():
    graphs = derived(SITE + "r = Relu(n) y = Neg(r)")
    forward, backward, moments = graphs
    forward.outputs[0].name, backward.inputs[0].name = "edge_tta/logits", "edge_tta/logits_gradient"
    lower_to_plain(*graphs)
    expected = run_in_turn(graphs)
    halve({"forward": forward, "backward": backward, "moments": moments})
    found = run_in_turn(graphs)
    assert found["c"].dtype == np.float16
    for name in "edge_tta/logits", "edge_tta/affine_gradient", "edge_tta/moments":
        assert found[name].dtype == np.float32
        np.testing.assert_allclose(found[name], expected[name], 1e-2, 2e-2)


@pytest.mark.parametrize(
    ("layout", "shape", "form"),
    [("NCHW", "1,3,2,5", "Cast Mul Add Transpose Neg"), ("NHWC", "1,2,5,3", "Cast Mul Add Neg")],
)
def test_the_graph_normalises_the_bytes_of_a_picture(layout, shape, form):
    graph = parsed("y = Neg(x)", x=f"float[{shape}]")
    settings = Preprocessing(2, 5, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), crop=1.0)
    picture = np.arange(30, dtype=np.uint8).reshape(2, 5, 3)
    feed_pixels(graph, settings, layout, is_saved=False)
    assert names(graph) == form
    (result,) = runtime.run(graph, settings.pixels(picture).reshape(1, 2, 5, 3))
    np.testing.assert_allclose(result, -settings.normalise(picture, layout, "float32"), atol=1e-6)
