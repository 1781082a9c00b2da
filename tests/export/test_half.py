"""`--precision fp16` against the float32 bundle of the same model."""

import numpy as np
import onnx
import onnx.reference
import pytest
import timm
import torch
from small_graphs import NORM, floats, parsed

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.export.graph import runtime
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer
from gpus import NO_CUDA, load_on, on_gpu
from support import assert_close_to_largest, export_module, frames, randomise_norms, tent_gradient

MODELS = {
    "resnet10t": {},
    "mobilenetv3_small_050": {},
    "test_vit": {"img_size": 64},
}


def cosine(a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.fixture(scope="module", params=MODELS)
def bundles(request, tmp_path_factory):
    torch.manual_seed(0)
    module = timm.create_model(request.param, num_classes=100, **MODELS[request.param])
    randomise_norms(module)
    with torch.no_grad():
        for _ in range(20):  # so that BatchNorm has statistics
            module(torch.rand(2, 3, 64, 64))
    folder = tmp_path_factory.mktemp("half")
    return [
        export_module(module.eval(), folder / name, size=64, precision=name)
        for name in ("fp32", "fp16")
    ]


@pytest.mark.parametrize("pair", ["cpu-numpy", on_gpu("cuda-cubins", NO_CUDA)])
def test_gradients_agree(pair, bundles):
    full, half = load_on("cpu-numpy", bundles[0]), load_on(pair, bundles[1])
    for frame in frames(3, side=64):
        assert cosine(tent_gradient(full, frame), tent_gradient(half, frame)) > 0.99


def test_weights_and_activations_halve_and_the_interface_does_not(bundles):
    manifests = [Bundle.read(path).manifest for path in bundles]
    graphs = [[onnx.load(file).graph for file in path.glob("*.onnx")] for path in bundles]
    weights = [sum(len(t.raw_data) for g in each for t in g.initializer) for each in graphs]
    saved = [sum(t.nbytes for t in each.graphs["forward"].outputs) for each in manifests]
    assert weights[1] < 0.55 * weights[0] and saved[1] < 0.55 * saved[0]
    tensors = [t for g in manifests[1].graphs.values() for t in g.inputs + g.outputs]
    assert {t.dtype for t in tensors if t.role not in ("saved", "pixels")} == {"float32"}
    assert manifests[0].identity == manifests[1].identity  # so one state serves both


@pytest.fixture(scope="module")
def half_bundle(batch_net, tmp_path_factory):
    return export_module(batch_net, tmp_path_factory.mktemp("half") / "half.tta", precision="fp16")


def in_true_half(bundle, graph, values):
    """ONNX Runtime's CPU provider widens most operators. ONNX's reference keeps them float16."""
    evaluator = onnx.reference.ReferenceEvaluator(onnx.load(bundle / f"{graph}.onnx"))
    results = evaluator.run(None, {name: values[name] for name in evaluator.input_names})
    return dict(zip(evaluator.output_names, results, strict=True))


@pytest.mark.parametrize("seed_size", [1e-12, 1, 1e6])
@pytest.mark.parametrize("gain", [1, 300], ids=["plain", "squares past 65504"])
def test_nothing_underflows_or_overflows(seed_size, gain, half_bundle, batch_model):
    half, full = (each.engine.borrow() for each in (edge_tta.load(half_bundle, "cpu"), batch_model))
    affine, seed = batch_model.source.affine.read(), seed_size * np.linspace(-1, 1, 10)
    affine[:6] /= gain  # the first layer's scale undoes the brighter image
    for workspace in (half, full):
        workspace.show(frames(1)[0])
        workspace.buffer("image").write(gain * workspace.buffer("image").read())
        workspace.forward(Buffer.of(affine))
        workspace.backward(Buffer.of(seed))
    graphs = Bundle.read(half_bundle).manifest.graphs
    inputs = graphs["backward"].inputs + graphs["moments"].inputs
    values = {t.name: half.tensors.buffer(t).read().reshape(t.shape) for t in inputs}
    (gradient,) = in_true_half(half_bundle, "backward", values).values()
    assert_close_to_largest(gradient, full.buffer("affine_gradient").read(), 0.01)
    (moments,) = in_true_half(half_bundle, "moments", values).values()
    assert_close_to_largest(moments.ravel(), full.moments().read(), 0.01)


def test_its_state_bakes_with_the_float32_bundle(half_bundle, batch_bundle, tmp_path):
    camera = edge_tta.load(half_bundle, "cpu").adapter("tent", window=1, lr=0.01)
    for frame in frames(5):
        camera(frame)
    camera.save(tmp_path / "state")
    with pytest.raises(EdgeTTAError, match="without --precision"):
        bake(half_bundle, tmp_path / "state", tmp_path / "baked.onnx")
    bake(batch_bundle, tmp_path / "state", tmp_path / "baked.onnx")
    onnx.checker.check_model(tmp_path / "baked.onnx", full_check=True)


@pytest.mark.parametrize(
    "extreme", ["GlobalMaxPool(r)", "ReduceMax(r, area)", "ReduceMin(r, area)"]
)
@pytest.mark.parametrize("activation", ["Identity", "Relu"])
def test_the_gradient_finds_an_extreme_in_spite_of_rounding(extreme, activation, tmp_path):
    body = f"c = Conv<strides=[4,4]>(x, w) n = BatchNormalization(c, {NORM}) r = {activation}(n) "
    body += f"e = {extreme} f = Flatten(e) y = MatMul(f, head)"
    weights = {"w": floats(4, 3, 3, 3) / 9, "t": np.float32([9, 8, 7, 9]), "s": floats(4) / 9}
    graph = parsed(body, x="float[1,3,32,32]", area=[2, 3], head=floats(4, 10) / 9, **weights)
    runtime.save(graph, source := tmp_path / "model.onnx")
    full, half = (
        edge_tta.load(export(source, tmp_path / name, preset="imagenet", precision=name), "cpu")
        for name in ("fp32", "fp16")
    )
    (frame,) = frames(1)
    assert cosine(tent_gradient(full, frame), tent_gradient(half, frame)) > 0.999


def test_an_unknown_precision_is_refused(batch_net, tmp_path):
    with pytest.raises(EdgeTTAError, match="fp32 or fp16, not 'int4'"):
        export_module(batch_net, tmp_path / "model.tta", precision="int4")
