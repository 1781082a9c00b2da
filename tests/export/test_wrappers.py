"""The forms that one classifier takes in different files, and the spellings of its norm layers."""

import copy

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from deployed import bring, plain, quantise, residual_net, to_onnx
from onnx.helper import make_node as node
from torch import nn

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.read import onnx_file
from edge_tta.formats.bundle import Bundle
from support import (
    DATA,
    RAW_PIXELS,
    assert_close_to_largest,
    entropy,
    export_module,
    flatten,
    frames,
    needs_data,
    save_onnx,
    tensor_of,
    tent_gradient,
    theta_tensors,
)

(FRAME,) = frames(1)
UNFOLDED = {"do_constant_folding": False}


class Wrapped(nn.Module):
    def __init__(self, net, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.net, self.before, self.after = net, before, after

    def forward(self, image):
        return self.after(self.net(self.before(image)))


@pytest.fixture(scope="module")
def net():
    return residual_net()


@pytest.fixture(scope="module")
def reference(net, tmp_path_factory):
    return edge_tta.load(export_module(net, tmp_path_factory.mktemp("net") / "net.tta"), threads=1)


def assert_same_model(model, reference, tolerance=1e-3):
    ours, theirs = (each.adapter("frozen")(FRAME).probabilities for each in (model, reference))
    assert_close_to_largest(ours, theirs, tolerance)
    assert_close_to_largest(tent_gradient(model, FRAME), tent_gradient(reference, FRAME), tolerance)


def softmax_by_hand(z):
    powers = (z - z.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


WRAPPERS = {
    "uint8, channels last": (
        torch.zeros(1, 16, 16, 3).byte(),
        {"before": lambda x: x.permute(0, 3, 1, 2).float() / 255},
    ),
    "float64": (torch.zeros(1, 3, 16, 16).double(), {"before": lambda x: x.float()}),
    "no batch axis": (torch.zeros(3, 16, 16), {"before": lambda x: x[None]}),
    "batch of 4": (torch.zeros(4, 3, 16, 16), {"after": lambda z: z.view(4, 10, 1, 1).softmax(1)}),
    "log of softmax": (None, {"after": lambda z: z.softmax(1).log()}),
    "exp of log-softmax": (None, {"after": lambda z: z.log_softmax(1).exp()}),
    "softmax by hand": (None, {"after": softmax_by_hand}),
    "scaled logits": (None, {"after": lambda z: (2 * z).clamp(-1e4, 1e4) / 2}),
    "softmax over joined heads": (
        None,
        {
            "after": lambda z: torch.cat(
                [z @ part for part in torch.eye(10).split(5, 1)], 1
            ).softmax(1)
        },
    ),
    "Paddle's last scale": (None, {"after": lambda z: z.softmax(1) * 1.0 + 0.0}),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_changes_nothing(name, net, reference, tmp_path):
    example, wrapper = WRAPPERS[name]
    path = to_onnx(Wrapped(net, **wrapper).eval(), tmp_path / "model.onnx", example, **UNFOLDED)
    assert_same_model(bring(path)[0], reference)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda z: 100 * z.sigmoid(), "ends in Sigmoid"),
        (lambda z: z.sigmoid().clamp(1e-7, 1), "ends in Sigmoid"),
        (lambda z: (255 * z.softmax(1)).clamp(0, 255), "scaled or clipped"),
        (lambda z: z.softmax(1) / 2, "scaled or clipped"),
        (lambda z: z.softmax(1)[:, 1:], "picked from"),
        (lambda z: z.softmax(1)[:, 1], "picked from"),
        (lambda z: 1 - z[:, :1].sigmoid(), "scaled or clipped"),
        (lambda z: 1 / (1 + (-z[:, :1]).exp()), "one value, from Exp"),
        (lambda z: torch.cat([z[:, :3].softmax(1), z[:, 3:4]], 1), "joins several heads"),
        (lambda z: torch.cat([z @ z.new_ones(10, 2), z @ z.new_ones(10, 1)], 1), "joins several"),
        (lambda z: z.view(1, 2, 5).softmax(2).flatten(1), "joins several heads"),
    ],
)
def test_other_outputs_do_not_pass_for_logits(after, message, net, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        bring(to_onnx(Wrapped(net, after=after).eval(), tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("after", "batch"), [(torch.sigmoid, 1), (lambda z: z, 1), (lambda z: z.sigmoid()[:, 0], 3)]
)
def test_a_single_score_is_two_classes(after, batch, net, tmp_path):
    module = nn.Sequential(net, nn.Linear(10, 1)).eval()
    example = torch.zeros(batch, 3, 16, 16)
    path = to_onnx(Wrapped(module, after=after).eval(), tmp_path / "m.onnx", example, **UNFOLDED)
    model, manifest = bring(path, labels=["rusty"])
    assert manifest.labels == ("not rusty", "rusty")
    z = module(tensor_of(FRAME))
    p = z.sigmoid()
    result = model.adapter("frozen")(FRAME)
    np.testing.assert_allclose(result.logits, [0, z.item()], atol=1e-4)
    np.testing.assert_allclose(result.probabilities, [1 - p.item(), p.item()], atol=1e-5)
    loss = -(p * p.log() + (1 - p) * (1 - p).log()).sum()
    expected = flatten(torch.autograd.grad(loss, theta_tensors(module)))
    assert_close_to_largest(tent_gradient(model, FRAME), expected, 1e-3)


def test_a_quantised_sigmoid_is_two_classes(net, tmp_path):
    module = nn.Sequential(net, nn.Linear(10, 1), nn.Sigmoid()).eval()
    path = quantise(to_onnx(module, tmp_path / "m.onnx"), tmp_path / "int8.onnx", "QOperator")
    result = bring(path)[0].adapter("frozen")(FRAME)
    expected = plain(path)(tensor_of(FRAME).numpy()).item()
    assert result.probabilities[1] == pytest.approx(expected, abs=0.02)


def test_a_module_that_takes_channels_last(net, reference, tmp_path):
    module = Wrapped(net, lambda x: x.permute(0, 3, 1, 2))
    bundle = export_module(module, tmp_path / "model.tta", layout="nhwc")
    assert_same_model(edge_tta.load(bundle, threads=1), reference)


@pytest.mark.parametrize("opset", [7, 9, 12, 20])
def test_opsets(opset, net, reference, tmp_path):
    module = nn.Sequential(net, nn.Softmax(1)).eval()
    path = to_onnx(module, tmp_path / "model.onnx", opset_version=opset, **UNFOLDED)
    assert_same_model(bring(path)[0], reference)


def test_half_precision(net, reference, tmp_path):
    half, example = copy.deepcopy(net).half(), torch.zeros(1, 3, 16, 16).half()
    model, manifest = bring(to_onnx(half, tmp_path / "model.onnx", example, **UNFOLDED))
    assert manifest.graphs["forward"].inputs[0].dtype == "float16"
    ours, theirs = (each.adapter("frozen")(FRAME).logits for each in (model, reference))
    assert_close_to_largest(ours, theirs, 0.01)
    gradients = [tent_gradient(each, FRAME) for each in (model, reference)]
    assert np.corrcoef(gradients)[0, 1] > 0.99  # rounding moves some values across a kink


def test_bgr(net, reference, tmp_path):
    path = to_onnx(Wrapped(net, lambda x: x.flip(1)).eval(), tmp_path / "model.onnx", **UNFOLDED)
    assert_same_model(bring(path, bgr=True)[0], reference)


def test_one_of_several_outputs(net, reference, tmp_path):
    module = Wrapped(net, after=lambda z: (z.argmax(1), z.sin(), z.softmax(1))).eval()
    path = to_onnx(module, tmp_path / "model.onnx", output_names=["top", "odd", "p"], **UNFOLDED)
    assert_same_model(bring(path, output="p")[0], reference)


@pytest.mark.parametrize(("opset", "last"), [(12, nn.Dropout), (12, nn.Flatten), (17, nn.Flatten)])
def test_training_mode_is_left(opset, last, net, reference, tmp_path, caplog):
    module = nn.Sequential(copy.deepcopy(net), last())
    for layer in module.modules():
        layer.momentum = 0.0  # or tracing would move the statistics
    mode = {"training": torch.onnx.TrainingMode.TRAINING, "opset_version": opset, **UNFOLDED}
    assert_same_model(bring(to_onnx(module, tmp_path / "model.onnx", **mode))[0], reference)
    assert "exported in training mode" in caplog.text


def test_a_fixed_batch_inside_attention(tmp_path):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.token = nn.Parameter(torch.randn(1, 1, 48))
            self.layer = nn.TransformerEncoderLayer(48, 2, 8, batch_first=True)

        def forward(self, image):
            patches = image.reshape(len(image), 16, 48)
            return self.layer(torch.cat([self.token.expand(len(image), 1, 48), patches], 1))[:, 0]

    module = Attending().eval()
    one, four = (
        bring(to_onnx(module, tmp_path / f"{batch}.onnx", torch.zeros(batch, 3, 16, 16)))[0]
        for batch in (1, 4)
    )
    assert_same_model(four, one)


def test_a_file_that_onnx_runtime_optimised(net, tmp_path):
    options, path = onnxruntime.SessionOptions(), to_onnx(net, tmp_path / "model.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    assert b"FusedConv" in (tmp_path / "fused.onnx").read_bytes()
    assert_same_model(
        *(bring(file, calibrate=frames(16))[0] for file in (tmp_path / "fused.onnx", path))
    )


def moments(x, axes=(-1,)):
    mean = x.mean(axes, keepdim=True)
    return mean, (x - mean).square().mean(axes, keepdim=True) + 1e-5


def tensorflow(x, gamma, beta):
    mean, variance = moments(x)
    k = variance.rsqrt() * gamma
    return x * k + (beta - mean * k)


def keras_3(x, gamma, beta):
    mean, variance = moments(x)
    k = variance.sqrt().reciprocal() * gamma
    return x * k + (-mean * k + beta)


def groups(x, gamma, beta):
    grouped = x.reshape(1, 3, 16, 2, 8)
    mean, variance = moments(grouped, (1, 2, 4))
    return ((grouped - mean) / variance.sqrt()).reshape(x.shape) * gamma + beta


SPELLINGS = {
    "divided": ("layer", lambda x, g, b: (x - moments(x)[0]) / moments(x)[1].sqrt() * g + b),
    "rsqrt": ("layer", lambda x, g, b: b + g * (moments(x)[1].rsqrt() * (x - moments(x)[0]))),
    "power": ("layer", lambda x, g, b: (x - moments(x)[0]) * moments(x)[1] ** -0.5 * g + b),
    "tensorflow": ("layer", tensorflow),
    "keras 3": ("layer", keras_3),
    "groups": ("group", groups),
    "rms": ("rms", lambda x, g, b: g * (x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()) + b),
}


class Normalising(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        torch.manual_seed(0)
        self.spelling, self.head = spelling, nn.Linear(768, 5)
        self.gamma, self.beta = nn.Parameter(torch.rand(16) + 0.5), nn.Parameter(torch.rand(16))

    def forward(self, image):
        return self.head(self.spelling(image, self.gamma, self.beta).flatten(1))

    def check(self, model):
        expected = torch.autograd.grad(entropy(self(tensor_of(FRAME))), [self.gamma, self.beta])
        assert_close_to_largest(tent_gradient(model, FRAME), flatten(expected), 1e-3)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelled_out_norms(name, tmp_path):
    kind, spelling = SPELLINGS[name]
    module = Normalising(spelling)
    model, manifest = bring(to_onnx(module, tmp_path / "model.onnx"))
    assert [site.kind for site in manifest.sites] == [kind]
    module.check(model)


KERAS_2 = [
    node("Reshape", ["x", "rows"], ["r"]),
    node("ReduceMean", ["r", "axes"], ["kept"]),
    node("Sub", ["r", "kept"], ["centred"]),
    node("Mul", ["centred", "centred"], ["square"]),
    node("ReduceMean", ["r", "axes"], ["mean"], keepdims=0),
    node("ReduceMean", ["square", "axes"], ["variance"], keepdims=0),
    node("BatchNormalization", ["r", "ones", "zeros", "mean", "variance"], ["n"]),
    node("Reshape", ["n", "shape"], ["back"]),
    node("Mul", ["back", "gamma"], ["scaled"]),
]


@pytest.mark.parametrize(
    ("nodes", "opset", "like"),
    [
        (KERAS_2, 18, "divided"),
        ([node("RMSNormalization", ["x", "gamma"], ["scaled"], epsilon=1e-6)], 23, "rms"),
    ],
)
def test_norms_that_torch_does_not_write(nodes, opset, like, tmp_path):
    module = Normalising(SPELLINGS[like][1])
    constants = {name: value.detach().numpy() for name, value in module.named_parameters()}
    constants |= {"rows": [1, 48, 16, 1], "axes": [0, 2, 3], "shape": [1, 3, 16, 16]}
    constants |= {"ones": np.ones(48, "f"), "zeros": np.zeros(48, "f")}
    rest = [
        node("Add", ["scaled", "beta"], ["shifted"]),
        node("Flatten", ["shifted"], ["flat"]),
        node("Gemm", ["flat", "head.weight", "head.bias"], ["y"], transB=1),
    ]
    path = save_onnx(
        tmp_path / "m.onnx", nodes + rest, {"x": [1, 3, 16, 16]}, constants, opset=opset
    )
    module.check(bring(path)[0])


def test_chunks_as_the_dynamo_exporter_writes_them(tmp_path):
    def shuffled(x, gamma, beta):
        pieces = tensorflow(x, gamma, beta).chunk(3, -1)
        return torch.cat([pieces[-1], *pieces[0].split([1, 5], -1)[::-1], pieces[1]], -1)

    module = Normalising(shuffled).eval()
    module.check(bring(to_onnx(module, tmp_path / "model.onnx", dynamo=True, optimize=False))[0])


def test_a_module_that_only_the_dynamo_exporter_takes(tmp_path):
    module = Normalising(lambda x, g, b: nn.functional.rms_norm(x, [16], g, 1e-6) + b)
    module.check(edge_tta.load(export_module(module, tmp_path / "model.tta")))


def test_batch_norm_without_statistics_normalises_each_frame(tmp_path, caplog):
    norm = nn.BatchNorm2d(3, track_running_stats=False)
    module = nn.Sequential(norm, nn.Flatten(), nn.Linear(768, 5))
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"))
    loss = entropy(module(tensor_of(FRAME).contiguous()))
    expected = torch.autograd.grad(loss, [norm.weight, norm.bias])
    assert_close_to_largest(tent_gradient(model, FRAME), flatten(expected), 1e-3)
    assert "store no statistics" in caplog.text


@pytest.mark.parametrize("location", ["../w.bin", "link.bin", "{outside}/w.bin"])
def test_weights_outside_the_models_folder_are_refused(location, net, tmp_path):
    (folder := tmp_path / "model").mkdir()
    proto = onnx.load(to_onnx(net, tmp_path / "whole.onnx"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    for entry in (e for t in proto.graph.initializer for e in t.external_data):
        entry.value = location.format(outside=tmp_path) if entry.key == "location" else entry.value
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(EdgeTTAError, match="outside the model's folder"):
        bring(folder / "m.onnx")


def test_a_weight_file_that_links_to_itself_is_missing(net, tmp_path):
    proto = onnx.load(to_onnx(net, tmp_path / "whole.onnx"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()
    (tmp_path / "w.bin").symlink_to("w.bin")
    with pytest.raises(EdgeTTAError, match="which is missing"):
        bring(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["m.onnx", "w.bin"])
@pytest.mark.parametrize("size", [500, onnx_file.MAX_BYTES + 1])
def test_a_file_that_is_cut_short_or_too_large_is_refused(name, size, net, tmp_path):
    proto = onnx.load(to_onnx(net, tmp_path / "whole.onnx"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    with (tmp_path / name).open("r+b") as file:
        file.truncate(size)
    with pytest.raises(EdgeTTAError, match="cut short|whole copy" if size == 500 else "2,000 MB"):
        bring(tmp_path / "m.onnx")


def test_a_detector_is_refused_whichever_output_is_named(tmp_path):
    nodes = [
        node("Reshape", ["x", "as_boxes"], ["boxes"]),
        node("ReduceMean", ["boxes", "last"], ["y"], keepdims=0),
        node("Reshape", ["y", "as_scores"], ["scores"]),
        node("NonMaxSuppression", ["boxes", "scores"], ["kept"]),
    ]
    constants = {"as_boxes": [1, -1, 4], "as_scores": [1, 1, -1], "last": [2]}
    path = save_onnx(tmp_path / "m.onnx", nodes, {"x": [1, 3, 16, 16]}, constants, ["y", "kept"])
    for output in (None, "y"):
        with pytest.raises(EdgeTTAError, match="is a detector"):
            bring(path, output=output)


@needs_data
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("mnist", 1e-4),
        ("SqueezeNet_fp16", 5e-3),
        ("mobilenet_v2_0.35_128_tfs_channel_first", 1e-4),
        ("mobilenet_v2_1.0_224_int8_per_tensor", 0.08),
    ],
)
def test_third_party_files_answer_as_they_did_and_adapt(name, tolerance, tmp_path):
    path = DATA / "onnx" / f"{name}.onnx"
    bundle = export(path, tmp_path / "model.tta", preset="imagenet")
    manifest, original = Bundle.read(bundle).manifest, plain(path)
    image, settings = manifest.graphs["forward"].inputs[0], manifest.preprocessing
    camera = edge_tta.load(bundle, threads=1).adapter("tent", window=2)
    video = cv2.VideoCapture(str(DATA / "videos" / "flower.webm"))
    first, *rest = (video.read()[1] for _ in range(36))
    expected = original(settings.normalise(settings.fit(first), image.layout, image.dtype)).ravel()
    result = camera(first)
    actual = result.logits if name == "mnist" else result.probabilities
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    for frame in rest:
        camera(frame)
    assert camera.stats.updates > 0 and camera.stats.skipped_frames == 0


@pytest.mark.parametrize("opset", [9, 18])
def test_a_zip_map_gives_the_scores_and_their_names(opset, net, reference, tmp_path):
    """As Custom Vision writes its models: the top class's name, and each name with its score."""
    path = tmp_path / "zipped.onnx"
    names = [f"class {999 - n}" for n in range(len(reference.labels))]
    example, ml = (tensor_of(FRAME),), {"domain": "ai.onnx.ml"}
    torch.onnx.export(net, example, path, opset_version=opset, dynamo=False, **UNFOLDED)
    model, make = onnx.load(path), onnx.helper
    model.opset_import.append(make.make_opsetid("ai.onnx.ml", 1))
    model.graph.node.extend(
        [
            node("Softmax", [model.graph.output.pop().name], ["p"]),
            node("ArgMax", ["p"], ["top"], axis=1),
            node("LabelEncoder", ["top"], ["label"], classes_strings=names, **ml),
            node("ZipMap", ["p"], ["loss"], classlabels_strings=names, **ml),
        ]
    )
    text, score = onnx.TensorProto.STRING, make.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    pairs = make.make_sequence_type_proto(make.make_map_type_proto(text, score))
    model.graph.output.append(make.make_tensor_value_info("label", text, [1, 1]))
    model.graph.output.append(make.make_value_info("loss", pairs))
    onnx.save(model, path)
    ours = edge_tta.load(export(path, tmp_path / "model.tta", **RAW_PIXELS), threads=1)
    session = onnxruntime.InferenceSession(path)
    (theirs,) = session.run(["loss"], {session.get_inputs()[0].name: example[0].numpy()})[0]
    answer = dict(zip(ours.labels, ours.adapter("frozen")(FRAME).probabilities, strict=True))
    assert answer == pytest.approx(theirs, abs=1e-5)
    assert_same_model(ours, reference)
