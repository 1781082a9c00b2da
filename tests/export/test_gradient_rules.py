"""Every gradient rule against PyTorch's autograd, on a graph of one node."""

import numpy as np
import onnx.helper
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from edge_tta import EdgeTTAError
from edge_tta.export.backward.rules import quantised
from edge_tta.export.backward.rules.table import RULES
from edge_tta.export.backward.walker import differentiate
from edge_tta.export.graph import runtime
from edge_tta.export.graph.fold_constants import fold_constants
from edge_tta.export.plain.spell_out import spell_out
from edge_tta.export.read.onnx_file import read_onnx
from edge_tta.export.sites.site_nodes import SITE
from support import assert_close_to_largest, save_onnx

CASES = []


def ints(*values):
    return np.array(values, np.int64)


def floats(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def case(op, oracle, *inputs, outputs=1, use=0, positive=False, ties=False, **attributes):
    """An input is a shape, which gets a gradient, or else a constant. Oracles get all of them."""
    spec = {"op": op, "inputs": inputs, "outputs": outputs, "use": use, "attributes": attributes}
    CASES.append(pytest.param(spec, oracle, positive, ties, id=f"{op}-{len(CASES)}"))


X = (2, 3, 5)
IMAGE = (1, 4, 9, 8)
for shapes in [(X, X), (X, (5,)), ((3, 1), X), ((2, 1, 5), (1, 3, 1)), (X, ())]:
    case("Add", torch.add, *shapes)
    case("Sub", torch.sub, *shapes)
    case("Mul", torch.mul, *shapes)
    case("Div", torch.div, *shapes, positive=True)
case("Mul", torch.mul, X, floats(3, 1))
case("Mul", torch.mul, (1, 2, 25, 24), (2, 1, 1))  # rows long enough for dot products
case("Mul", torch.mul, (600, 2), (2,))
case("Sum", lambda a, b, c: a + b + c, X, (5,), X)
case("Neg", torch.neg, X)
case("Pow", torch.pow, X, np.float32(2))
case("Pow", torch.pow, X, np.int64(3))
case("Pow", torch.pow, X, np.float32(-0.5), positive=True)
case("Sqrt", torch.sqrt, X, positive=True)
case("Reciprocal", torch.reciprocal, X, positive=True)
case("Exp", torch.exp, X)
case("Log", torch.log, X, positive=True)
case("Abs", torch.abs, X)
for operands in [(X, (5,)), (X, floats(3, 1)), (np.float32(0), X)]:
    case("Min", torch.minimum, *operands)
    case("Max", torch.maximum, *operands)
case("Where", torch.where, floats(3, 5) > 0, X, (5,))
case("PRelu", lambda x, a: F.prelu(x, a.flatten()), X, floats(3, 1))
case("Elu", lambda x: F.elu(x, 0.7), X, alpha=0.7)
case("Selu", F.selu, X)
case("Softplus", F.softplus, X)
case("Mish", F.mish, X)
case("Relu", F.relu, X)
case("LeakyRelu", lambda x: F.leaky_relu(x, 0.2), X, alpha=0.2)
case("Clip", torch.clamp, X, np.float32(0), np.float32(2))
case("Clip", torch.clamp, X, np.float32(-1))
case("Clip", torch.clamp, X, np.float32(-3e38), np.float32(1))
case("Sigmoid", torch.sigmoid, X)
case("Tanh", torch.tanh, X)
case("HardSigmoid", F.hardsigmoid, X, alpha=1 / 6)
case("HardSigmoid", lambda x: (0.2 * x + 0.5).clamp(0, 1), X)
case("HardSwish", F.hardswish, X)
case("Erf", torch.erf, X)
case("Gelu", F.gelu, X)
case("Gelu", lambda x: F.gelu(x, approximate="tanh"), X, approximate="tanh")

case("Identity", lambda x: x, X)
case("Dropout", lambda x: x, X)
case("Cast", lambda x: x, X, to=onnx.TensorProto.FLOAT)
case("CastLike", lambda x, _: x, X, np.float32(0))
case("Reshape", lambda x, _: x.reshape(2, 15), X, ints(0, -1))
case("Flatten", lambda x: x.flatten(1), X)
case("Squeeze", lambda x, _: x.squeeze(1), (2, 1, 5), ints(1))
case("Unsqueeze", lambda x, _: x[:, None], X, ints(1))
case("Expand", lambda x, _: x.expand(X), (3, 1), ints(*X))
case("Transpose", lambda x: x.permute(1, 2, 0), X, perm=[1, 2, 0])
case("Transpose", lambda x: x.permute(2, 1, 0), X)
case("Concat", lambda *xs: torch.cat(xs, -2), X, floats(2, 1, 5), (2, 4, 5), axis=-2)
case("Split", lambda x, _: x[..., 1:3], X, ints(1, 2, 2), outputs=3, use=1, axis=2)
case("Slice", lambda x, *_: x[1:, :2], X, ints(1, 0), ints(99, -1))
case("Slice", lambda x, *_: x[:, 1:, ::2], X, ints(0, 1), ints(5, 3), ints(-1, 1), ints(2, 1))
case("Slice", lambda x, *_: x.flip(2), X, ints(-1), ints(-(2**63) + 1), ints(2), ints(-1))
case("Gather", lambda x, _: x[:, 0], X, np.int64(0), axis=1)
case("Gather", lambda x, i: x[:, i], X, ints(2, -1, 0, 1).reshape(2, 2), axis=-2)
case("Pad", lambda x, _: F.pad(x, (2, 0, 1, -1)), X, ints(0, 1, 2, 0, -1, 0))
for mode, torch_mode in [("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")]:
    oracle = lambda x, _, mode=torch_mode: F.pad(x, (2, 1, 0, 3), mode)  # noqa: E731
    case("Pad", oracle, IMAGE, ints(0, 0, 0, 2, 0, 0, 3, 1), mode=mode)
case("Tile", lambda x, _: x.repeat(1, 2, 3), X, ints(1, 2, 3))
case("GatherND", lambda x, i: x[i[:, 0], i[:, 1]], X, ints(1, 2, 0, 0, 1, 2).reshape(3, 2))
case("GatherElements", lambda x, i: x.gather(1, i), (2, 3), ints(2, 2, 0, 1).reshape(2, 2), axis=1)
case("DepthToSpace", lambda x: F.pixel_shuffle(x, 2), IMAGE, blocksize=2, mode="CRD")
case("SpaceToDepth", lambda x: F.pixel_unshuffle(x, 2), (1, 1, 4, 6), blocksize=2)
for torch_mode, settings in {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "bilinear": {"mode": "linear"},
    "bicubic": {"mode": "cubic"},
}.items():
    oracle = lambda x, *_, mode=torch_mode: F.interpolate(x, (5, 16), mode=mode)  # noqa: E731
    case("Resize", oracle, IMAGE, floats(0), floats(0), ints(1, 4, 5, 16), **settings)


def conv(stride=1, padding=(0, 0, 0, 0), dilation=1, groups=1):
    """The padding is in ONNX's order: top, left, bottom, right."""
    top, left, bottom, right = padding

    def oracle(x, weights, bias=None):
        padded = F.pad(x, (left, right, top, bottom))
        return F.conv2d(padded, weights, bias, stride, 0, dilation, groups)

    return oracle


for kernel, stride, padding, dilation, groups in [
    ((3, 3), (1, 1), (1, 1, 1, 1), 1, 1),
    ((1, 1), (1, 1), (0, 0, 0, 0), 1, 2),
    ((1, 1), (1, 1), (1, 1, 1, 1), 1, 1),
    ((1, 1), (2, 2), (0, 0, 0, 0), 1, 1),
    ((3, 3), (2, 2), (1, 1, 1, 1), 1, 4),
    ((5, 5), (2, 2), (2, 2, 2, 2), 1, 4),
    ((3, 2), (3, 2), (0, 1, 2, 0), 2, 4),
    ((1, 1), (2, 2), (0, 0, 0, 0), 1, 4),
    ((3, 2), (1, 1), (0, 1, 2, 0), 2, 2),
    ((5, 3), (3, 2), (0, 0, 1, 2), 1, 1),
    ((3, 3), (2, 1), (2, 2, 2, 2), 2, 1),
    ((4, 4), (4, 4), (0, 0, 0, 0), 1, 1),
]:
    oracle, weights = conv(stride, padding, dilation, groups), floats(8, 4 // groups, *kernel)
    settings = {"strides": stride, "pads": padding, "dilations": [dilation] * 2, "group": groups}
    case("Conv", oracle, IMAGE, weights, floats(8), **settings)
for mode, padding in [
    ("SAME_UPPER", (1, 0, 1, 1)),
    ("SAME_LOWER", (1, 1, 1, 0)),
    ("VALID", [0] * 4),
]:
    case("Conv", conv(2, padding), IMAGE, floats(2, 4, 3, 3), strides=[2, 2], auto_pad=mode)
case("Conv", lambda x, w: F.conv1d(x, w, padding=1), X, floats(4, 3, 3), pads=[1, 1])
case(
    "ConvTranspose",
    lambda x, w, b: F.conv_transpose2d(x, w, b, stride=2, padding=1, output_padding=1, groups=2),
    *(IMAGE, floats(4, 3, 3, 3), floats(6)),
    **{"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1], "group": 2},
)

case("Gemm", F.linear, (2, 3), floats(4, 3), floats(4), transB=1)
case("Gemm", lambda a, b, c: 2 * a @ b + 0.5 * c, (2, 3), (3, 4), (4,), alpha=2.0, beta=0.5)
case("Gemm", lambda a, b: a.T @ b.T, (3, 2), (4, 3), transA=1, transB=1)
case("MatMul", torch.matmul, X, floats(5, 4))
case("MatMul", torch.matmul, floats(4, 3), X)
case("MatMul", torch.matmul, (2, 1, 3, 5), (4, 5, 2))
case("Einsum", lambda a, b: a @ b, X, floats(5, 4), equation="...j,jk->...k")
case("Einsum", lambda a, b: a @ b.mT, X, (2, 4, 5), equation="bic, bjc -> bij")
HEADS = (1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 6)
for mask in [(), (floats(3, 5),), (floats(3, 5) > -1,)]:
    case("Attention", F.scaled_dot_product_attention, *HEADS, *mask)

for ceil in (0, 1):
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": ceil}
    case("MaxPool", lambda x, c=ceil: F.max_pool2d(x, 3, 2, 1, ceil_mode=bool(c)), IMAGE, **pool)
    for padded in (0, 1):
        oracle = torch.nn.AvgPool2d(3, 2, 1, bool(ceil), bool(padded))
        case("AveragePool", oracle, IMAGE, count_include_pad=padded, **pool)
for kernel, stride, pad, dilation, shape in [
    ((3, 3), (2, 2), (1, 1), (1, 1), IMAGE),
    ((2, 2), (2, 2), (0, 0), (1, 1), IMAGE),
    ((5, 3), (1, 1), (2, 1), (1, 1), IMAGE),
    ((2, 3), (3, 1), (1, 1), (1, 2), IMAGE),
    ((3,), (2,), (1,), (1,), X),
]:
    oracle = getattr(torch.nn, f"MaxPool{len(kernel)}d")(kernel, stride, pad, dilation)
    pool = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "dilations": dilation}
    case("MaxPool", oracle, shape, ties=True, **pool)
case("AveragePool", torch.nn.AvgPool2d(2), IMAGE, kernel_shape=[2, 2], strides=[2, 2])
case("GlobalAveragePool", lambda x: x.mean((2, 3), keepdim=True), IMAGE)
case("ReduceMean", lambda x, _: x.mean((0, 2)), X, ints(0, -1), keepdims=0)
case("ReduceMean", lambda x, _: x.mean(1, keepdim=True), X, ints(1))
case("ReduceSum", lambda x, _: x.sum(1), X, ints(1), keepdims=0)
case("ReduceSum", torch.sum, X, keepdims=0)
case("GlobalMaxPool", lambda x: x.amax((2, 3), keepdim=True), IMAGE)
case("LRN", lambda x: F.local_response_norm(x, 3, 0.5, 0.75, 2), IMAGE, size=3, alpha=0.5, bias=2.0)
case("ReduceSumSquare", lambda x, _: x.square().sum(1), X, ints(1), keepdims=0)
case("ReduceL2", lambda x, _: x.norm(dim=(0, 2), keepdim=True), X, ints(0, 2))
case("ReduceMax", lambda x, _: x.amax((0, 2)), X, ints(0, -1), keepdims=0)
case("ReduceMin", lambda x, _: x.amin(1, keepdim=True), X, ints(1))
case("Softmax", lambda x: x.softmax(-1), X)
case("Softmax", lambda x: x.softmax(1), X, axis=1)
case("LogSoftmax", lambda x: x.log_softmax(-1), X)
for axis in (1, 2):
    ones = np.ones(X[axis:], np.float32)
    oracle = lambda x, scale: F.layer_norm(x, scale.shape)  # noqa: E731
    case("LayerNormalization", oracle, X, ones, outputs=3, axis=axis)


def single_node_graph(folder, op, inputs, outputs, use, attributes):
    """The varying inputs are cut from one flat graph input, as a bundle's affine is."""
    node, constants, nodes, start = onnx.helper.make_node, {}, [], 0
    for index, given in enumerate(inputs):
        name = f"in{index}"
        if isinstance(given, tuple):
            stop = start + int(np.prod(given))
            cut = {f"start{index}": ints(start), f"stop{index}": ints(stop)}
            constants |= {**cut, f"shape{index}": ints(*given)}
            nodes.append(node("Slice", ["x", *cut], [f"flat{index}"]))
            nodes.append(node("Reshape", [f"flat{index}", f"shape{index}"], [name]))
            start = stop
        else:
            constants[name] = given
    names = [f"out{index}" for index in range(outputs)]
    nodes.append(node(op, [f"in{index}" for index in range(len(inputs))], names, **attributes))
    opset = 23 if op == "Attention" else 20
    path = save_onnx(folder / "op.onnx", nodes, {"x": [start]}, constants, names, opset)
    graph = read_onnx(path)
    fold_constants(graph, np.ones(start, np.float32))
    last = graph.outputs[use].producer()
    wanted = [v for v, given in zip(last.inputs, inputs, strict=True) if isinstance(given, tuple)]
    return graph, graph.outputs[use], wanted, start


@pytest.mark.parametrize(("spec", "oracle", "positive", "ties"), CASES)
def test_rule_matches_autograd(spec, oracle, positive, ties, tmp_path):
    graph, output, wanted, size = single_node_graph(tmp_path, **spec)
    random = np.random.default_rng(0)
    x = (random.uniform(0.5, 2, size) if positive else random.normal(0, 2.5, size)).astype("f")
    x = np.sign(x) if ties else x
    dy = random.normal(size=output.shape.numpy()).astype(np.float32)

    backward, saved = differentiate(graph, [output], wanted, "gradient")
    spell_out(backward)
    graph.outputs[:] = list(dict.fromkeys([output, *saved]))
    values = dict(zip((v.name for v in graph.outputs), runtime.run(graph, x), strict=True))
    runtime.save(backward, tmp_path / "backward.onnx")
    feed = {f"{output.name}_gradient": dy, **{v.name: values[v.name] for v in saved}}
    (gradient,) = onnxruntime.InferenceSession(tmp_path / "backward.onnx").run(None, feed)

    flat = torch.tensor(x, requires_grad=True)
    pieces = iter(flat.split([int(np.prod(v.shape.numpy())) for v in wanted]))
    operands = [
        next(pieces).reshape(given) if isinstance(given, tuple) else torch.tensor(given)
        for given in spec["inputs"]
    ]
    expected = oracle(*operands)
    expected.backward(torch.from_numpy(dy))
    assert_close_to_largest(values[output.name], expected.detach().numpy(), 1e-4)
    assert_close_to_largest(gradient, flat.grad.numpy(), 1e-4)


def test_every_rule_has_a_case():
    assert {parameters.values[0]["op"] for parameters in CASES} == {
        op for op, rule in RULES.items() if rule.__module__ != quantised.__name__
    } - {SITE}  # the others are in test_quantised.py and test_site_passes.py


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Max", (X, X, X), {}, "Max of other than two"),
        ("Einsum", (X, X), {"equation": "abc,def->a"}, "Einsum that sums within"),
        ("Conv", (IMAGE, (2, 4, 1, 1)), {}, "Conv whose input 1 depends on the image"),
        ("Conv", (IMAGE, floats(2, 4, 1, 1), (2,)), {}, "Conv whose input 2 depends"),
        ("Pow", (X, X), {}, "Pow whose input 1 depends"),
        ("Clip", (X, ()), {}, "Clip whose input 1 depends"),
        ("MatMul", (X, floats(5)), {}, "MatMul of a vector"),
        ("Cast", (X,), {"to": onnx.TensorProto.INT32}, "Cast to or from"),
    ],
)
def test_a_form_without_a_rule_is_named(op, inputs, attributes, message, tmp_path):
    graph, output, wanted, _ = single_node_graph(tmp_path, op, inputs, 1, 0, attributes)
    with pytest.raises(EdgeTTAError, match=message):
        differentiate(graph, [output], wanted, "gradient")
