"""Baked files, in plain ONNX Runtime, against the adapter frozen at the same state."""

import json
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from deployed import bring, plain, quantise, residual_net, to_onnx
from torch import nn

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.export.bake.levels import stretched
from edge_tta.export.bake.pixels import Pixels
from edge_tta.export.bake.tone import corrected
from edge_tta.export.graph import runtime
from edge_tta.export.graph.builder import Builder
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import Tensor
from edge_tta.methods.auto.levels import stretch
from edge_tta.methods.auto.tone import Correction
from edge_tta.preprocessing import Preprocessing
from support import cli, contents, export_module, frames, imported_packages, tensor_of

CLEAN = frames(64, seed=7)
SHIFTED = [frame // 2 + 100 for frame in frames(200, seed=3)]
# From flat enough for `auto` to stretch them, to ordinary.
UNSEEN = [frame // (1 + at % 6) + 20 * (at % 6) for at, frame in enumerate(frames(12, seed=4))]


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("bake"), residual_net()
    layer = nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8), nn.Flatten(), nn.Linear(384, 10))
    folded = to_onnx(net, folder / "folded.onnx")
    symmetric = {"activations": "QInt8", "extra_options": {"ActivationSymmetric": True}}
    for file in [
        to_onnx(net, folder / "batch.onnx", do_constant_folding=False),
        to_onnx(layer, folder / "layer.onnx"),
        quantise(folded, folder / "int8.onnx", activations="QInt8"),
        quantise(folded, folder / "symmetric.onnx", reduce_range=True, **symmetric),
        quantise(folded, folder / "dynamic.onnx", "dynamic"),
    ]:
        bring(file, calibrate=CLEAN)
    bring(folded)
    return folder


def adapt(bundle, folder, method, stream=CLEAN + SHIFTED, **options):
    camera = edge_tta.load(bundle, threads=1).adapter(method, **options)
    for frame in stream:
        camera(frame)
    camera.save(folder / "state")
    camera.freeze()
    return camera


def answers(path):
    run = plain(path)
    return np.array([run(tensor_of(frame).numpy())[0] for frame in UNSEEN])


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_roid_is_baked_without_its_prior_correction(bundles, tmp_path):
    camera = adapt(bundles / "batch.tta", tmp_path, "roid", SHIFTED[:70], prior_correction=False)
    bake(bundles / "batch.tta", tmp_path / "state", tmp_path / "baked.onnx")
    expected = [camera(frame).probabilities for frame in UNSEEN]
    np.testing.assert_allclose(answers(tmp_path / "baked.onnx"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("stream", "options"), [(CLEAN, {"always": True, "levels": True}), (SHIFTED, {"levels": False})]
)
def test_baking_follows_the_options_that_change_answers(stream, options, bundles, tmp_path):
    camera = adapt(bundles / "batch.tta", tmp_path, "auto", stream, **options)
    bake(bundles / "batch.tta", tmp_path / "state", tmp_path / "baked.onnx")
    expected = [camera(frame).probabilities for frame in UNSEEN]
    np.testing.assert_allclose(answers(tmp_path / "baked.onnx"), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "tent"])
@pytest.mark.parametrize("kind", ["batch", "folded", "layer", "int8", "symmetric", "dynamic"])
def test_a_baked_file_answers_as_the_frozen_adapter(kind, method, bundles, tmp_path):
    camera = adapt(bundles / f"{kind}.tta", tmp_path, method, window=4, lr=0.003)
    bake(bundles / f"{kind}.tta", tmp_path / "state", tmp_path / "baked.onnx")
    onnx.checker.check_model(tmp_path / "baked.onnx", full_check=True)
    results = [camera(frame, with_frozen=True) for frame in UNSEEN]
    expected = np.array([result.probabilities for result in results])
    tolerance = 0.02 if kind in ("symmetric", "dynamic") else 1e-4
    np.testing.assert_allclose(answers(tmp_path / "baked.onnx"), expected, atol=tolerance)
    if method == "tent" or kind == "batch":
        frozen = [result.frozen.probabilities for result in results]
        assert np.abs(expected - frozen).max() > 3 * tolerance


@pytest.mark.parametrize("kind", ["folded", "layer"])
def test_one_branch_has_the_operators_of_the_original(kind, bundles, tmp_path):
    adapt(bundles / f"{kind}.tta", tmp_path, "tent")
    bake(bundles / f"{kind}.tta", tmp_path / "state", tmp_path / "baked.onnx")
    added = operators(tmp_path / "baked.onnx") - operators(bundles / f"{kind}.onnx")
    assert added.keys() == {"Softmax", "Reshape"}


@pytest.mark.parametrize(
    ("layout", "dtype", "settings"),
    [
        ("NCHW", "float32", {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4), "order": "BGR"}),
        ("NHWC", "int8", {"mean": (128 / 255,) * 3, "std": (1 / 255,) * 3}),
        ("NHW", "float32", {"mean": (0.5,), "std": (0.25,)}),
    ],
)
@pytest.mark.parametrize("blur", [None, 0.0, 0.8])
def test_levels_and_tone_are_the_adapters(layout, dtype, settings, blur):
    colours = np.array([1.2, 1.0, 0.9] if "C" in layout else [1.1] * 3)
    correction = Correction(1.3 * colours, 1.6 * colours, blur)
    settings = Preprocessing(16, 16, crop=1, **settings)
    shape = tuple({"N": 1, "C": 3}.get(axis, 16) for axis in layout)
    builder = Builder(ir.Graph([], [], nodes=[], name="g", opset_imports={"": 18}), "test")
    image = builder.input("x", shape, ir.DataType.from_numpy(np.dtype(dtype)))
    tensor = Tensor("x", "image", dtype, shape, layout)
    pixels = Pixels(builder, image, tensor, settings)
    mended = stretched(pixels) if blur is None else corrected(correction, pixels)
    builder.graph.outputs.append(pixels.as_input(mended))
    for frame in UNSEEN:
        frame = frame if "C" in layout else frame[..., :1].repeat(3, axis=2)
        given, expected = (
            settings.normalise(each, layout, dtype).reshape(shape).copy()
            for each in (frame, stretch(frame) if blur is None else correction.apply(frame))
        )
        errors = abs(runtime.run(builder.graph, given)[0].astype(float) - expected)
        one_level = 1.01 / 255 / min(settings.std)
        assert errors.max() <= one_level and np.mean(errors > 1e-4) <= (blur is not None) / 100


def test_a_symmetric_model_stays_symmetric(bundles, tmp_path):
    adapt(bundles / "symmetric.tta", tmp_path, "stats")
    bake(bundles / "symmetric.tta", tmp_path / "state", tmp_path / "baked.onnx")
    graph = onnx.load(tmp_path / "baked.onnx").graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [stored[n.input[2]] for n in graph.node if "uantize" in n.op_type and n.input[2:]]
    assert zeros and all(zero.dtype.kind == "i" and not zero.any() for zero in zeros)


def test_a_state_in_which_the_frozen_model_answers_needs_one_branch(bundles, tmp_path):
    adapt(bundles / "batch.tta", tmp_path, "auto", CLEAN[:2])
    bake(bundles / "batch.tta", tmp_path / "state", tmp_path / "baked.onnx")
    assert operators(tmp_path / "baked.onnx")["Conv"] == 4


def test_the_command_warns_about_the_adapted_model_alone_and_needs_no_torch(bundles, tmp_path):
    camera, path = adapt(bundles / "batch.tta", tmp_path, "auto"), tmp_path / "baked.onnx"
    arguments = bundles / "batch.tta", tmp_path / "state", "-o", path, "--adapted-only"
    done = cli("bake", *arguments, python=["-X", "importtime"])
    assert done.returncode == 0 and "warning: The adapted model alone can be far" in done.stderr
    assert "torch" not in imported_packages(done.stderr) and operators(path)["Conv"] == 4
    workspace = camera.engine.borrow()
    workspace.show(stretch(UNSEEN[5]))
    powers = np.exp(workspace.forward(camera.loop.parameters.affine).read())
    np.testing.assert_allclose(answers(path)[5], powers / powers.sum(), atol=1e-4)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert len(metadata["labels"]) == 10 and metadata["preprocessing"]["height"] == 16


@pytest.mark.parametrize("integers", [False, True])
def test_a_baked_file_says_how_to_feed_it_and_exports_with_no_flags(integers, tmp_path):
    source = onnx.load(to_onnx(residual_net(), tmp_path / "m.onnx", do_constant_folding=False))
    if integers:
        source.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("q", 3, [1, 3, 16, 16]))
        source.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", ["q", "step"], ["x"]))
        source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.02), "step"))
        onnx.save(source, tmp_path / "m.onnx")
    options = {"mean": (0.4, 0.5, 0.6), "std": (0.25,), "fit": "pad", "resize": "cubic"}
    _, manifest = bring(tmp_path / "m.onnx", bgr=True, labels=list("abcdefghij"), **options)
    levels = not integers  # a file's would magnify the rounding of its input
    camera = adapt(tmp_path / "m.tta", tmp_path, "auto", CLEAN[:40], always=True, levels=levels)
    bake(tmp_path / "m.tta", tmp_path / "state", tmp_path / "baked.onnx")
    again = export(tmp_path / "baked.onnx", tmp_path / "again.tta")
    read = Bundle.read(again).manifest
    assert (read.preprocessing, read.labels) == (manifest.preprocessing, manifest.labels)
    baked = edge_tta.load(again, threads=1).adapter("frozen")
    for wide in (np.hstack([frame, frame]) for frame in UNSEEN):
        np.testing.assert_allclose(baked(wide).probabilities, camera(wide).probabilities, atol=1e-3)


def test_only_a_baked_file_is_overwritten(bundles, group_net, tmp_path):
    bundle, state, path = bundles / "batch.tta", tmp_path / "state", tmp_path / "baked.onnx"
    adapt(bundle, tmp_path, "tent", CLEAN[:2])
    bake(bundle, state, path)
    bake(bundle, state, path)
    other = export_module(group_net, tmp_path / "other.tta")
    before = contents(tmp_path) | contents(bundles)
    for arguments, message in [
        ((bundle, state, bundles / "batch.onnx"), "not a baked model"),
        ((bundle, state, state), "not a baked model"),
        ((bundle, state, tmp_path), "not a baked model"),
        ((bundle, state, bundle / "new.onnx"), "outside the bundle"),
        ((bundle, state, tmp_path / "absent" / "new.onnx"), "existing folder"),
        ((bundle, tmp_path / "absent", path), "does not exist"),
        ((bundle, path, path), "not an edge-tta state"),
        ((other, state, path), "another model"),
    ]:
        with pytest.raises(EdgeTTAError, match=message):
            bake(*arguments)
    assert contents(tmp_path) | contents(bundles) == before
