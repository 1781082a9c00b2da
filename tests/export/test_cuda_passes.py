"""Each rewrite for CUDA on a small graph: the form that it leaves, and that its results stay."""

import numpy as np
import onnx.parser
import onnx_ir as ir
import pytest
from onnx_ir.passes import common

from edge_tta.export.gpu.activations import activation_of
from edge_tta.export.gpu.norms import join_norms
from edge_tta.export.gpu.older_opset import use_older_opset
from edge_tta.export.gpu.provider_forms import use_provider_forms
from edge_tta.export.graph import runtime
from edge_tta.export.graph.builder import attribute, shape_of
from edge_tta.export.graph.fold_constants import fold_constants
from edge_tta.export.graph.narrow_splits import narrow_splits
from edge_tta.kernels.network import Activation

X = np.random.default_rng(0).standard_normal((1, 4, 6, 6), np.float32)


def graph_of(body, opset=18, **constants):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float[1,4,6,6] x) => (y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for name, value in constants.items():
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    graph = ir.from_proto(model).graph
    common.TopologicalSortPass()(runtime.model_of(graph))
    fold_constants(graph, X)
    return graph


def rewritten(rewrite, graph):
    (before,) = runtime.run(graph, X)
    rewrite(graph)
    np.testing.assert_allclose(runtime.run(graph, X)[0], before, atol=1e-5)
    fold_constants(graph, X)
    return list(graph)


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
    names = [f"p{index}" for index in range(len(sizes))]
    body = f"f = Reshape(x, flat) {','.join(names)} = Split(f, sizes) "
    graph = graph_of(f"{body} y = Concat<axis=0>({','.join(names[::-1])})", flat=[-1], sizes=sizes)
    nodes = rewritten(use_provider_forms, graph)
    lists = [n.inputs if n.op_type == "Concat" else n.outputs for n in nodes]
    assert max(map(len, lists)) == 32
    assert all(len(set(map(shape_of, parts))) == 1 for parts in lists)


def test_a_split_of_many_equal_parts_stays_equal_once_narrowed():
    names = [f"p{index}" for index in range(18)]
    body = f"f = Reshape(x, flat) {','.join(names)} = Split(f, sizes) "
    body += f"y = Concat<axis=0>({','.join(names[::-1])})"
    graph = graph_of(body, flat=[-1], sizes=[8] * 18)
    rewritten(use_provider_forms, graph)
    splits = [node for node in rewritten(narrow_splits, graph) if node.op_type == "Split"]
    assert [set(map(shape_of, node.outputs)) for node in splits] == [{(8,)}]


def test_matrices_are_not_broadcast():
    graph = graph_of("k = ReduceMax(x, heads) y = MatMul(x, k)", heads=[1])
    assert len(set(map(shape_of, rewritten(use_provider_forms, graph)[-1].inputs))) == 1


def test_no_list_of_sizes_is_too_long_for_onnx_runtime_1_23_0():
    sizes = [0, 1] * 144
    names = [f"p{index}" for index in range(len(sizes))]
    body = f"f = Reshape(x, flat) {','.join(names)} = Split(f, sizes) "
    graph = graph_of(f"{body} y = Concat<axis=0>({','.join(names[::-1])})", flat=[-1], sizes=sizes)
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
