"""Whole networks: logits, and the gradient of every norm parameter, against PyTorch."""

import copy
import functools
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

import edge_tta
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import HOST, Buffer, NumpyKernels
from edge_tta.model import Model
from edge_tta.runtime.cpu import Device
from edge_tta.runtime.engine import Engine
from support import (
    RAW_PIXELS,
    ROOT,
    assert_close_to_largest,
    entropy,
    export_module,
    flatten,
    frames,
    full_size,
    norm_layers,
    randomise_norms,
    tensor_of,
    tent_gradient,
    theta_tensors,
)


def prepared(module, side):
    """Random norm parameters, and statistics that keep activations at a trained model's scale."""
    randomise_norms(module)
    for name, layer in module.named_modules():
        layer.momentum = 1.0
        if name.endswith("bn3") and name.startswith("layer"):
            # As in a trained ResNet. At full strength, 16 random blocks are chaotic in float32.
            layer.weight.data *= 0.2
    with torch.no_grad():
        module.train()(torch.cat([tensor_of(frame) for frame in frames(4, seed=5, side=side)]))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_var += 0.02  # a channel that hardly varies would magnify rounding
    return module.eval()


def logits_of(module, image):
    output = module(image)
    return getattr(output, "logits", output)


def grainy_frame(side):
    """Grain breaks the ties that max pooling would meet in a smooth frame."""
    (frame,) = frames(1, side=side)
    return frame + np.random.default_rng(0).integers(0, 8, frame.shape, np.uint8)


def expose_kinks(graph):
    """Make every ReLU's and HardSwish's input an output, even inside a blocked convolution."""
    names, known = [], {value.name: value for value in (*graph.value_info, *graph.output)}
    for node in list(graph.node):
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type in ("Relu", "HardSwish"):
            names.append(node.input[0])
        elif settings.pop("activation", None) in (b"Relu", b"HardSwish"):
            channels = known[node.output[0]].type.tensor_type.shape.dim[1].dim_value
            blocked, plain = f"{node.output[0]}/blocked kink", f"{node.output[0]}/kink"
            make = functools.partial(onnx.helper.make_node, domain=node.domain)
            graph.node.append(make("Conv", node.input, [blocked], **settings))
            graph.node.append(make("ReorderOutput", [blocked], [plain], channels=channels))
            names.append(plain)
    shown = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in shown)
    return names


def agree_at_kinks(module, model, frame):
    """Put PyTorch on our side of a kink, for the few activations that lie within rounding of one.

    Among millions, some always do. Either slope is right there, but in a deep random network one
    such choice moves the gradient by more than the tolerance, as it does between PyTorch's own
    float32 and float64.
    """
    engine, settings = model.engine, model.source.manifest.preprocessing
    folder, graph = engine.bundle.folder, engine.graphs["forward"]
    forward = onnx.load(folder / graph.file, load_external_data=False)
    names = expose_kinks(forward.graph)
    onnx.save(forward, folder / "kinks.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "kinks.onnx", options)
    given = {"image": settings.normalise(frame), "affine": model.source.affine.read()}
    feed = {
        t.name: given[t.role] if t.role in given else engine.weights[t.name].host.reshape(t.shape)
        for t in graph.inputs
    }
    values = iter(session.run(names, feed))
    (folder / "kinks.onnx").unlink()

    def nudge(layer, inputs):
        (x,) = inputs
        ours = torch.from_numpy(next(values)).ravel()[: x.numel()].reshape(x.shape)  # less padding
        is_relu = isinstance(layer, nn.ReLU)
        disputed = (ours > 0) != (x > 0) if is_relu else (ours.abs() < 3) != (x.abs() < 3)
        assert ((x - ours)[disputed].abs() < 1e-4).all()
        return x - x.detach() * disputed + ours * disputed

    for layer in module.modules():
        if isinstance(layer, nn.ReLU | nn.Hardswish):
            layer.register_forward_pre_hook(nudge)


def check_against_autograd(module, bundle, side):
    """Both the graphs for this CPU, where the bundle has some, and those for any device."""
    model = edge_tta.load(bundle, threads=1)
    if model.engine.graphs != model.source.manifest.graphs:
        check_model(copy.deepcopy(module), model, side)
        model = Model(Engine(model.engine.bundle, 1, Device()), NumpyKernels())
    check_model(module, model, side)


def check_model(module, model, side):
    frame, order = grainy_frame(side), []
    agree_at_kinks(module, model, frame)
    for layer in norm_layers(module):
        layer.register_forward_hook(lambda layer, *_: order.append(layer))
    logits = logits_of(module, tensor_of(frame))
    theta = [tensor for layer in order for tensor in (layer.weight, layer.bias)]
    assert len(theta) == len(theta_tensors(module))

    frozen = model.adapter("frozen")
    np.testing.assert_array_equal(frozen.parameters, flatten(theta))
    assert_close_to_largest(frozen(frame).logits, logits[0].detach().numpy(), 1e-4)
    expected = flatten(torch.autograd.grad(entropy(logits), theta))
    assert_close_to_largest(tent_gradient(model, frame), expected, 1e-3)


@pytest.mark.parametrize(
    ("name", "sites", "below_top"),
    [
        ("resnet18", 20, 15),
        pytest.param("resnet50", 53, 43, marks=full_size),  # the next has its blocks
        ("resnet50_gn", 53, 43),
        ("mobilenetv3_large_100", 46, 37),
        ("vit_tiny_patch16_224", 25, 18),  # ViT-B's graph, at a quarter of its width
        pytest.param("vit_base_patch16_224", 25, 18, marks=full_size),
    ],
)
def test_timm_architecture(name, sites, below_top, tmp_path):
    torch.manual_seed(0)
    module = prepared(timm.create_model(name), 224)
    with torch.no_grad():  # a random head's entropy is flat, and its gradient lost in rounding
        module.get_classifier().weight *= 3 / module(tensor_of(grainy_frame(224))).std()
    bundle = export_module(module, tmp_path / "model.tta", size=224)
    check_against_autograd(module, bundle, 224)
    tops = [site.top for site in Bundle.read(bundle).manifest.sites]
    assert tops == [False] * below_top + [True] * (sites - below_top)
    shutil.rmtree(bundle)


def small_vit():
    config = transformers.ViTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        image_size=64,
        num_labels=7,
        initializer_range=0.2,
    )
    return transformers.ViTForImageClassification(config)


def small_resnet():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=7
    )
    return transformers.ResNetForImageClassification(config)


def torchvision_vit():
    module = torchvision.models.VisionTransformer(64, 16, 2, 2, 32, 64, num_classes=7)
    nn.init.normal_(module.heads.head.weight, std=0.3)
    return module


def torchvision_swin():
    module = torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 2], [4, 4], num_classes=7)
    nn.init.normal_(module.head.weight, std=0.3)
    return module


def torchvision_mobilenet():
    module = torchvision.models.mobilenet_v3_small(num_classes=7)
    nn.init.normal_(module.classifier[-1].weight, std=0.5)
    return module


def mixed_norms():
    return nn.Sequential(
        nn.BatchNorm2d(3),  # straight on the image
        nn.Conv2d(3, 8, 3, 2),
        nn.InstanceNorm2d(8, affine=True),
        nn.BatchNorm2d(8),  # straight on another norm layer
        nn.SiLU(),
        nn.Conv2d(8, 8, 3, 2),
        nn.GroupNorm(4, 8),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(3),
        nn.LayerNorm([8, 3, 3]),
        nn.Flatten(),
        nn.Linear(72, 7),
        nn.BatchNorm1d(7),  # the logits themselves
    )


@pytest.mark.parametrize(
    "build",
    [
        small_vit,
        small_resnet,
        torchvision_vit,
        torchvision_swin,
        torchvision_mobilenet,
        mixed_norms,
    ],
)
def test_other_libraries_modules(build, tmp_path):
    torch.manual_seed(0)
    module = prepared(build(), 64)
    check_against_autograd(module, export_module(module, tmp_path / "model.tta", size=64), 64)


@pytest.mark.parametrize(
    ("build", "exporter"),
    [
        (mixed_norms, {"dynamo": True, "optimize": False}),
        (torchvision_vit, {"dynamo": True}),
        (mixed_norms, {"dynamo": False, "do_constant_folding": False, "opset_version": 11}),
        (small_vit, {"dynamo": False, "opset_version": 14}),  # LayerNorm spelled out
    ],
)
def test_onnx_files_from_both_exporters(build, exporter, tmp_path):
    torch.manual_seed(0)
    module = prepared(build(), 64)
    torch.onnx.export(module, (torch.zeros(1, 3, 64, 64),), tmp_path / "model.onnx", **exporter)
    bundle = export(tmp_path / "model.onnx", tmp_path / "model.tta", **RAW_PIXELS)
    direct = export_module(module, tmp_path / "direct.tta", size=64)
    assert Bundle.read(bundle).manifest.identity == Bundle.read(direct).manifest.identity
    check_against_autograd(module, bundle, 64)


@pytest.mark.parametrize(
    ("family", "exporter"),
    [("SqueezeNet", "dynamo"), ("ConvNeXtV2", "legacy"), ("ShuffleNet", "legacy")],
)
def test_a_few_families(family, exporter, tmp_path, monkeypatch):
    """benchmarks/families.py checks them all."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import families

    _, *errors = families.check(families.build(family), exporter, tmp_path)
    assert max(errors) < families.TOLERANCE


def test_the_feature_is_an_output_and_takes_a_gradient(group_net, group_model):
    (frame,) = frames(1)
    feature = group_net[0](tensor_of(frame))[0]
    seed = torch.linspace(-1, 1, feature.numel())
    expected = flatten(torch.autograd.grad(feature @ seed, theta_tensors(group_net)))

    workspace = group_model.engine.borrow()
    workspace.show(frame)
    workspace.forward(group_model.source.affine)
    assert_close_to_largest(workspace.buffer("feature").read(), feature.detach().numpy(), 1e-5)
    gradient = workspace.backward(HOST.zeros(10), Buffer.of(seed.numpy()))
    assert_close_to_largest(gradient.read(), expected, 1e-4)
    assert not workspace.backward(HOST.zeros(10)).read().any()
