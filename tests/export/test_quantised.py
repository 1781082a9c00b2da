"""INT8 files from ONNX Runtime's quantiser, against plain ONNX Runtime and the float model."""

import json

import numpy as np
import onnx
import pytest
import torch
from deployed import bring, plain, quantise, residual_net, to_onnx
from torch import nn

from edge_tta import EdgeTTAError
from edge_tta.cli.inspect import inspect
from edge_tta.formats.bundle import Bundle
from support import (
    assert_close_to_largest,
    flatten,
    frames,
    norm_layers,
    randomise_norms,
    tensor_of,
    tent_gradient,
)

CLEAN = frames(64, seed=7)
SAMPLED = {16: [2, 7, 12], 8: [0, 2, 4, 6], 4: [0, 1, 2, 3]}
SYMMETRIC = {"ActivationSymmetric": True}
# 7-bit weights, as full ones overflow plain ONNX Runtime's kernels on some processors.
FORMS = {
    "QDQ": {"reduce_range": True},
    "signed": {"activations": "QInt8", "per_channel": True, "reduce_range": True},
    "symmetric": {"activations": "QInt8", "extra_options": SYMMETRIC, "reduce_range": True},
    "trained": {"extra_options": {"AddQDQPairToWeight": True}, "reduce_range": True},
    "QOperator": {"form": "QOperator", "per_channel": True, "reduce_range": True},
    "dynamic": {"form": "dynamic"},
}


@pytest.fixture(scope="module")
def float_file(tmp_path_factory):
    return to_onnx(residual_net(), tmp_path_factory.mktemp("float") / "model.onnx")


@pytest.fixture(scope="module")
def float_model(float_file):
    return bring(float_file, calibrate=CLEAN)[0]


@pytest.fixture(scope="module", params=FORMS)
def quantised(request, float_file):
    path = quantise(float_file, float_file.with_stem(request.param), **FORMS[request.param])
    return path, *bring(path, calibrate=CLEAN)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_it_answers_as_the_original_with_its_convolutions_on_integers(quantised):
    path, model, manifest = quantised
    original, camera = plain(path), model.adapter("frozen")
    expected = np.array([original(tensor_of(frame).numpy())[0] for frame in frames(20)])
    assert_close_to_largest([camera(frame).logits for frame in frames(20)], expected, 0.02)
    forward = onnx.load(path.with_suffix(".tta") / "forward.onnx", load_external_data=False)
    assert "Conv" not in {node.op_type for node in forward.graph.node}
    constants = {t.name: t for t in forward.graph.initializer}
    for node in forward.graph.node:  # with which ONNX Runtime 1.23 would ignore the bias
        if node.op_type == "QLinearConv" and node.input[5] in constants:
            assert constants[node.input[5]].data_type == onnx.TensorProto.UINT8
    assert (manifest.integer_convolutions, manifest.float_convolutions) == (4, ())


def test_gradients_follow_the_float_models(quantised, float_model):
    _, model, _ = quantised
    gradients = [[tent_gradient(m, frame) for m in (model, float_model)] for frame in frames(9)]
    assert np.median([cosine(*pair) for pair in gradients]) > 0.9
    assert 0.8 < np.median([np.linalg.norm(a) / np.linalg.norm(b) for a, b in gradients]) < 1.25


def test_statistics_are_those_from_before_the_activation(quantised):
    path, model, _ = quantised
    net, expected = residual_net(), []

    def measure(layer, _, output):
        side = output.shape[-1]
        at = slice(None) if path.stem == "dynamic" else SAMPLED[side]
        values = output[:, :, at][..., at]
        expected.extend([values.std((0, 2, 3), False), values.mean((0, 2, 3))])

    for layer in norm_layers(net):
        layer.register_forward_hook(measure)
    net(torch.cat([tensor_of(frame) for frame in CLEAN]))
    assert_close_to_largest(model.adapter("frozen").parameters, flatten(expected), 0.04)


def test_an_affine_acts_as_it_does_on_the_float_model(quantised, float_model):
    (frame,), moved = frames(1), []
    for model in (quantised[1], float_model):
        workspace, affine = model.engine.borrow(), model.source.zeros()
        change = np.random.default_rng(0).uniform(-0.2, 0.2, affine.size)
        affine.write(model.source.affine.read() + change)
        workspace.show(frame)
        moved.append(
            workspace.forward(affine).read() - workspace.forward(model.source.affine).read()
        )
    assert_close_to_largest(*moved, 0.2)


def test_a_spelled_out_layer_norm_is_found_between_quantisers(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8), nn.Flatten(), nn.Linear(384, 10))
    randomise_norms(module)
    source = to_onnx(module, tmp_path / "float.onnx", opset_version=13)
    model, manifest = bring(quantise(source, tmp_path / "model.onnx", reduce_range=True))
    assert [site.kind for site in manifest.sites] == ["layer"]
    assert cosine(*(tent_gradient(each, CLEAN[0]) for each in (model, bring(source)[0]))) > 0.9


def test_other_weights_are_another_model(float_file, tmp_path):
    path = quantise(float_file, tmp_path / "model.onnx")
    before, proto = bring(path)[1].identity, onnx.load(path)
    weights = next(t for t in proto.graph.initializer if len(t.dims) == 4)
    weights.raw_data = weights.raw_data[::-1]
    onnx.save(proto, path)
    assert bring(path)[1].identity != before


def test_inspect_names_what_runs_in_float(float_file, tmp_path, capsys):
    first = next(n.name for n in onnx.load(float_file).graph.node if n.op_type == "Conv")
    bring(quantise(float_file, tmp_path / "model.onnx", nodes_to_exclude=[first]))
    inspect(tmp_path / "model.tta", as_json=True)
    facts = json.loads(capsys.readouterr().out)
    assert (facts["integer_convolutions"], facts["float_convolutions"]) == (3, [first])
    inspect(tmp_path / "model.tta")
    text = " ".join(capsys.readouterr().out.split())
    assert f"In float {first}; the backward pass" in text and "first frames, which must" in text


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("mean", "std"), [(0.0, 1.0), (0.4, 0.25)])
def test_integer_input_and_output(mean, std, signed, tmp_path):
    """As TFLite's converter leaves them. A grid that isn't that of pixels needs mean and std."""
    source = to_onnx(nn.Sequential(residual_net(), nn.Softmax(1)), tmp_path / "float.onnx")
    activations = "QInt8" if signed else "QUInt8"
    path = quantise(source, tmp_path / "model.onnx", activations=activations, reduce_range=True)
    proto, dtype = onnx.load(path), np.int8 if signed else np.uint8
    graph, scale, zero = proto.graph, 1 / 255 / std, round(255 * mean) - 128 * signed
    first, last = next(n for n in graph.node if "x" in n.input), graph.node[-1]
    for name, value in zip(first.input[1:], (np.float32(scale), dtype(zero)), strict=True):
        (stored,) = (tensor for tensor in graph.initializer if tensor.name == name)
        stored.CopyFrom(onnx.numpy_helper.from_array(np.array(value), name))
    for value, name in ((graph.input[0], first.output[0]), (graph.output[0], last.input[0])):
        value.name = name
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph.node.remove(first)
    graph.node.remove(last)
    onnx.save(proto, path)

    camera, original = bring(path, mean=[mean], std=[std])[0].adapter("frozen"), plain(path)
    for frame in frames(5):
        pixels = frame[None, ..., ::-1].transpose(0, 3, 1, 2).astype(int) - 128 * signed
        expected = (original(pixels.astype(dtype))[0].astype(int) + 128 * signed) / 255
        np.testing.assert_allclose(camera(frame).probabilities, expected, atol=0.03)
    image = Bundle.read(path.with_suffix(".tta")).manifest.graphs["forward"].inputs[0]
    assert image.dtype == dtype.__name__
    if mean:
        with pytest.raises(EdgeTTAError, match=r"stands for values from -1.6 to 2.4"):
            bring(path, std=[1 / 255])
