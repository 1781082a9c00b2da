"""What export accepts, what it refuses, and what it leaves on disk."""

import copy
import logging

import numpy as np
import onnx
import pytest
import torch
from onnx.helper import make_node as node

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from support import (
    RAW_PIXELS,
    assert_close_to_largest,
    contents,
    entropy,
    export_module,
    flatten,
    frames,
    save_onnx,
    tensor_of,
    tent_gradient,
    theta_tensors,
)

RANDOM = np.random.default_rng(0)
CONSTANTS = {name: RANDOM.uniform(0.5, 2, 3).astype("f") for name in ("g", "b", "mean", "var")}
IMAGE = {"x": ["batch", 3, 16, 16]}


def norm(source="x", result="normalised", **attributes):
    return node("BatchNormalization", [source, "g", "b", "mean", "var"], [result], **attributes)


def head(source="normalised", result="y"):
    return [node("GlobalAveragePool", [source], ["pooled"]), node("Flatten", ["pooled"], [result])]


@pytest.fixture
def export_nodes(tmp_path):
    def run(nodes, inputs=IMAGE, constants=CONSTANTS, outputs=("y",), opset=18, **options):
        path = save_onnx(tmp_path / "model.onnx", nodes, inputs, constants, outputs, opset)
        return export(path, tmp_path / "model.tta", **{**RAW_PIXELS, **options})

    return run


def answer(bundle, frame):
    return edge_tta.load(bundle).adapter("frozen")(frame)


@pytest.mark.parametrize("last", ["Softmax", "LogSoftmax"])
def test_a_final_softmax_is_cut_off(last, export_nodes):
    (frame,) = frames(1)
    expected = answer(export_nodes([norm(), *head()]), frame).logits
    ending = [node(last, ["logits"], ["p"]), node("Transpose", ["p"], ["y"])]
    bundle = export_nodes([norm(), *head(result="logits"), *ending], opset=11)
    np.testing.assert_allclose(answer(bundle, frame).logits, expected, rtol=1e-6)


def test_channels_last_and_an_open_size(export_nodes):
    (frame,) = frames(1, side=40)
    expected = answer(export_nodes([norm(), *head()], {"x": [1, 3, 8, 12]}), frame).logits
    nodes = [node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]), norm("planes"), *head()]
    for shape in (["n", "h", "w", 3], list("nhwc")):
        bundle = export_nodes(nodes, {"x": shape}, size=(8, 12))
        np.testing.assert_allclose(answer(bundle, frame).logits, expected, rtol=1e-6)
    bundle = export_nodes([norm(), *head()], {"x": list("nchw")}, size=(8, 12))
    np.testing.assert_allclose(answer(bundle, frame).logits, expected, rtol=1e-6)


def test_a_layout_that_nothing_shows_is_asked_for(export_nodes):
    nodes = [node("Einsum", ["x"], ["planes"], equation="nhwc->nchw"), norm("planes"), *head()]
    with pytest.raises(EdgeTTAError, match="--layout nchw or --layout nhwc"):
        export_nodes(nodes, {"x": list("abcd")}, size=16)
    (frame,) = frames(1)
    actual = answer(export_nodes(nodes, {"x": list("abcd")}, size=16, layout="nhwc"), frame).logits
    np.testing.assert_allclose(actual, answer(export_nodes([norm(), *head()]), frame).logits, 1e-5)


def test_open_channels_follow_the_first_convolution(export_nodes):
    nodes = [node("Conv", ["x", "w"], ["mixed"]), norm("mixed"), *head()]
    constants = CONSTANTS | {"w": np.ones((3, 1, 1, 1), "f")}
    bundle = export_nodes(nodes, {"x": list("nchw")}, constants, size=8)
    assert Bundle.read(bundle).manifest.graphs["forward"].inputs[0].shape == (1, 1, 8, 8)


def test_layers_that_share_weights_get_their_own(export_nodes):
    bundle = export_nodes([norm(result="once"), norm("once"), *head()])
    gradient = tent_gradient(edge_tta.load(bundle), frames(1)[0])
    assert gradient.size == 12 and not np.allclose(gradient[:6], gradient[6:])


@pytest.mark.parametrize(("opset", "values"), [(18, 2), (21, 6)])
def test_the_group_normalization_operator(opset, values, export_nodes):
    weights = RANDOM.normal(size=(6, 3, 1, 1)).astype("f")
    scale, shift = RANDOM.uniform(0.5, 2, (2, values)).astype("f")
    nodes = [
        node("Conv", ["x", "w"], ["mixed"]),
        node("GroupNormalization", ["mixed", "g", "b"], ["normalised"], num_groups=2),
        *head(),
    ]
    bundle = export_nodes(nodes, constants={"w": weights, "g": scale, "b": shift}, opset=opset)
    (frame,) = frames(1)
    theta = [torch.tensor(v.repeat(6 // values), requires_grad=True) for v in (scale, shift)]
    mixed = torch.conv2d(tensor_of(frame), torch.tensor(weights))
    loss = entropy(torch.group_norm(mixed, 2, *theta).mean((2, 3)))
    expected = flatten(torch.autograd.grad(loss, theta))
    assert_close_to_largest(tent_gradient(edge_tta.load(bundle), frame), expected, 1e-3)


def test_a_grey_model_gets_grey_frames(tmp_path):
    layers = torch.nn.Conv2d(1, 4, 16), torch.nn.BatchNorm2d(4), torch.nn.Flatten()
    module = torch.nn.Sequential(*layers).eval()
    grey = frames(1)[0][..., :1]
    result = answer(export_module(module, tmp_path / "model.tta"), grey.repeat(3, axis=2))
    assert_close_to_largest(result.logits, module(tensor_of(grey))[0].detach().numpy(), 1e-4)


def test_a_model_that_makes_its_own_grey_gets_colour_frames(tmp_path):
    layers = torch.nn.Conv2d(1, 4, 16), torch.nn.BatchNorm2d(4), torch.nn.Flatten()
    module, frame = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1), *layers).eval(), frames(1)[0]
    result = answer(export_module(module, tmp_path / "model.tta"), frame)
    assert_close_to_largest(result.logits, module(tensor_of(frame))[0].detach().numpy(), 1e-4)


def test_the_default_crop_and_a_lack_of_calibration_are_announced(export_nodes, caplog):
    with caplog.at_level(logging.WARNING):
        bundle = export_nodes([norm(), *head()], crop=None)
    assert "central 0.875" in caplog.text and "--calibrate" in caplog.text
    assert Bundle.read(bundle).manifest.preprocessing.crop == 0.875


def test_the_callers_module_is_left_as_it_was(batch_net, tmp_path):
    module = copy.deepcopy(batch_net).train()
    export_module(module, tmp_path / "model.tta")
    assert all(layer.training for layer in module.modules())
    torch.testing.assert_close(module.state_dict(), batch_net.state_dict(), rtol=0, atol=0)


def test_every_custom_operator_is_listed(export_nodes):
    nodes = [
        norm(),
        node("Mystery", ["normalised"], ["a"], domain="acme"),
        node("Mystery", ["a"], ["c"], domain="acme"),
        node("Riddle", ["c"], ["d"], domain="acme"),
        *head("d"),
    ]
    with pytest.raises(EdgeTTAError, match=r"operators: acme.Mystery \(x2\), acme.Riddle \(x1\)"):
        export_nodes(nodes)


def test_an_operator_without_a_rule_limits_adaptation_to_the_layers_after_it(export_nodes, caplog):
    nodes = [
        node("Floor", ["x"], ["floored"]),  # before every norm layer, so it needs no rule
        node("Add", ["x", "floored"], ["ahead"]),
        norm("ahead", "early"),
        node("Sin", ["early"], ["waved"]),
        node("Add", ["waved", "early"], ["joined"]),  # a way round gives only part of the gradient
        norm("joined"),
        *head(),
    ]
    bundle, frame = export_nodes(nodes), frames(1)[0] // 2
    assert "no gradient rule for Sin (x1), so only the 1 of 2 layers" in caplog.text
    assert Bundle.read(bundle).manifest.limited_by == ("Sin",)
    scale, shift, mean, variance = (torch.tensor(values) for values in CONSTANTS.values())
    early = torch.nn.functional.batch_norm(tensor_of(frame), mean, variance, scale, shift)
    theta = [scale.requires_grad_(), shift.requires_grad_()]
    late = torch.nn.functional.batch_norm(early + early.sin(), mean, variance, *theta)
    expected = flatten(torch.autograd.grad(entropy(late.mean((2, 3))), theta))
    assert_close_to_largest(tent_gradient(edge_tta.load(bundle), frame), expected, 1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": head("x")}, "neither a norm layer nor a convolution"),
        ({"nodes": [norm(result="y")]}, "--task raw"),
        ({"nodes": [norm(), *head(result="z"), node("Sigmoid", ["z"], ["y"])]}, "ends in Sigmoid"),
        (
            {"nodes": [norm(), node("Softmax", ["normalised"], ["p"], axis=1), *head("p")]},
            "gives probabilities",
        ),
        ({"outputs": ("y", "pooled")}, "2 outputs. Name the one .* --output: y, pooled"),
        ({"output": "z"}, "no output z"),
        (
            {
                "nodes": [norm(), *head(result="z"), node("Add", ["z", "other"], ["y"])],
                "inputs": {**IMAGE, "other": [1]},
            },
            r"2 inputs \(x, other\)",
        ),
        ({"nodes": [norm(), *head(result="z"), node("ArgMax", ["z"], ["y"])]}, "not a score"),
        ({"inputs": {"x": [1000, 3, 16, 16]}}, "fixed batch of 1000"),
        ({"opset": 6}, "opset 6"),
        ({"inputs": {"x": [1, 3]}}, "no image"),
        ({"size": 32}, "fixed at 16x16"),
        ({"size": 0}, "size must be"),
        ({"size": 10**6}, "size must be"),
        ({"mean": (124, 116, 104)}, "Divide values on the 0..255 scale"),
        ({"std": (0, 1, 1)}, "std must be"),
        ({"std": (1, 1)}, "three numbers"),
        ({"crop": 1.5}, "crop must be"),
        ({"labels": ["cat", "dog"]}, "2 labels, but the model has 3 classes"),
        ({"labels": "absent.txt"}, "label file absent.txt does not exist"),
        ({"calibrate": "absent"}, "no calibration folder absent"),
        ({"calibrate": []}, "at least 16 .* got 0"),
        ({"calibrate": frames(15)}, "at least 16 .* got 15"),
        ({"calibrate": frames(1) * 20}, "at least 16 different.* got 1"),
        ({"mean": None, "std": None}, "--mean and --std .* --preset imagenet"),
        ({"std": None}, "both --mean and --std"),
        ({"preset": "coco"}, "--preset takes imagenet"),
        ({"fit": "squash"}, "--fit takes crop or stretch or pad"),
        ({"resize": "lanczos"}, "--resize takes area or"),
        ({"layout": "nhwc"}, r"\[\?, 3, 16, 16\], which is not NHWC"),
    ],
)
def test_a_failed_export_explains_itself_and_keeps_the_old_bundle(arguments, message, export_nodes):
    good = {"nodes": [norm(), *head()]}
    bundle = export_nodes(**good)
    before = contents(bundle)
    with pytest.raises(EdgeTTAError, match=message):
        export_nodes(**{**good, **arguments})
    assert contents(bundle) == before
    assert sorted(path.name for path in bundle.parent.iterdir()) == ["model.onnx", "model.tta"]


def test_a_module_that_the_trace_misrepresents_is_refused(batch_net, tmp_path):
    class Branching(torch.nn.Sequential):
        def forward(self, image):
            return self[0](image) * (1 if image.sum() == 0 else 2)

    with pytest.raises(EdgeTTAError, match="differ from the source's"):
        export_module(Branching(batch_net), tmp_path / "model.tta")


@pytest.mark.parametrize("data", [b"", b"not a model", b"PK\x03\x04" + bytes(50), b"\x08\x07"])
def test_a_file_that_is_no_model_is_refused(data, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(EdgeTTAError, match="not an ONNX model"):
        export(tmp_path / "model.onnx", tmp_path / "model.tta")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer.*git lfs pull"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "a web page"),
        ("m.onnx", b"\x14\0\0\0ORTM\0\0", "ORT format.* .onnx file that it was made from"),
        ("m.onnx", b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite.* tf2onnx"),
        ("m.onnx", b"\x89HDF\r\n\x1a\n", "Keras HDF5.* tf2onnx"),
        ("m.engine", b"ftrt", "TensorRT engine"),
        ("m.bin", None, "PyTorch file.* edge_tta.export.export"),
    ],
)
def test_another_format_is_named_with_the_way_to_onnx(name, data, message, tmp_path):
    if data:
        (tmp_path / name).write_bytes(data)
    else:
        torch.save({"w": torch.ones(1)}, tmp_path / name)
    with pytest.raises(EdgeTTAError, match=message):
        export(tmp_path / name, tmp_path / "model.tta")


def test_external_weights_are_found_or_named(tmp_path):
    path = save_onnx(tmp_path / "model.onnx", [norm(), *head()], IMAGE, CONSTANTS)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    bundle = export(path, tmp_path / "model.tta", **RAW_PIXELS)
    (tmp_path / "w.bin").unlink()
    assert edge_tta.load(bundle).adapter().parameters[:3].tolist() == CONSTANTS["g"].tolist()
    with pytest.raises(EdgeTTAError, match=r"w\.bin"):
        export(path, tmp_path / "model.tta")
    (tmp_path / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(EdgeTTAError, match=r"w\.bin is a Git LFS pointer"):
        export(path, tmp_path / "model.tta")


def test_only_a_bundle_or_an_empty_folder_is_replaced(batch_net, group_net, tmp_path):
    (tmp_path / "empty").mkdir()
    bundle = export_module(batch_net, tmp_path / "empty")
    export_module(group_net, bundle)
    assert {site.kind for site in Bundle.read(bundle).manifest.sites} == {"group"}

    (bundle / "camera.state").write_text("months of learning")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "manifest.json").write_text('{"name": "web app"}')
    before = contents(tmp_path)
    for path in (tmp_path / "site", tmp_path / "site" / "manifest.json", tmp_path):
        with pytest.raises(EdgeTTAError, match="is not a bundle"):
            export_module(batch_net, path)
    with pytest.raises(EdgeTTAError, match=r"also holds camera\.state"):
        export_module(batch_net, bundle)
    assert contents(tmp_path) == before


def test_missing_rules_and_unsupported_forms_are_listed_together(export_nodes):
    nodes = [
        norm(),
        *head(result="pooled_norm"),
        node("Pow", ["g", "pooled_norm"], ["raised"]),
        node("Sin", ["raised"], ["y"]),
    ]
    with pytest.raises(
        EdgeTTAError, match=r"Pow whose input 1 .* \(x1\), Sin \(x1\), and no layer"
    ):
        export_nodes(nodes)


def test_an_empty_slice_and_a_cosine_head_are_neither_errors_nor_sites(batch_net, tmp_path):
    class Odd(torch.nn.Sequential):
        def forward(self, image):
            z = self[0](image)
            z = torch.cat([z[:, :0], z], 1)
            return z / (z.square().sum() + 1e-6).sqrt() * 16

    module, (frame,) = Odd(batch_net), frames(1)
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"))
    expected = torch.autograd.grad(entropy(module(tensor_of(frame))), theta_tensors(module))
    assert_close_to_largest(tent_gradient(model, frame), flatten(expected), 1e-3)


def test_identity_follows_the_order_of_sites(export_nodes):
    left = norm(result="left")
    right = node("BatchNormalization", ["x", "b", "g", "mean", "var"], ["right"])
    rest = [node("Sub", ["left", "right"], ["normalised"]), *head()]
    orders = [left, right], [right, left]
    assert len({Bundle.read(export_nodes(o + rest)).manifest.identity for o in orders}) == 2


class Returning(torch.nn.Module):
    def __init__(self, net, wrap):
        super().__init__()
        self.net, self.wrap = net, wrap

    def forward(self, image):
        return self.wrap(self.net(image))


@pytest.mark.parametrize(
    "wrap",
    [
        torch.jit.script,
        lambda net: torch.jit.trace(net, torch.zeros(1, 3, 16, 16)),
        lambda net: torch.compile(net, backend="eager"),
        lambda net: Returning(net, lambda z: {"out": z}),
        lambda net: Returning(net, lambda z: {"hidden": z + 1, "logits": z}),
        lambda net: Returning(net, lambda z: (z.softmax(1)[0],)),
    ],
)
def test_wrapped_modules_export_like_the_plain_one(wrap, batch_net, batch_model, tmp_path):
    model = edge_tta.load(export_module(wrap(copy.deepcopy(batch_net)), tmp_path / "model.tta"))
    (frame,) = frames(1)
    assert_close_to_largest(tent_gradient(model, frame), tent_gradient(batch_model, frame), 1e-3)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda z: (z, z + 1), "returns more than its class scores"),
        (lambda z: z.sigmoid()[0], "ends in Sigmoid"),
        (lambda z: z.softmax(1) * 100, "gives probabilities"),
        (lambda z: (z.softmax(1) + (2 * z).softmax(1)) / 2, "gives probabilities"),
    ],
)
def test_a_module_whose_logits_are_out_of_reach_is_refused(wrap, message, batch_net, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        export_module(Returning(batch_net, wrap), tmp_path / "model.tta")
