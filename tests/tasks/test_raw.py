"""Any outputs come back as the source gives them, and bake into a file that does the same."""

import collections
import dataclasses

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import edge_tta
from detectors import SIZE, bundle, export_kind, model, scene, scenes
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.export.tasks.expose_head import Head
from edge_tta.export.verify import TOLERANCES, logit_difference
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer
from support import (
    RAW_PIXELS,
    assert_close_to_largest,
    export_module,
    flatten,
    frames,
    norm_layers,
    pytorch,
    randomise_norms,
    tensor_of,
)

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "w1": np.float32(RANDOM.normal(size=(4, 3, 3, 3))),
    "b": np.float32(RANDOM.normal(size=4)),
    "w2": np.float32(RANDOM.normal(size=(4, 4, 1, 1))),
    "step": np.float32(0.25),
    "zero_point": np.int8(3),
    "two": np.float32(2),
    "at_0": np.int64([0]),
    "at_1": np.int64([1]),
    "flat": np.int64([-1]),
}


def by_onnx_runtime(path, image):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: image}), strict=True))


def image_of(frame):
    return np.float32(frame[..., ::-1].transpose(2, 0, 1)[None] / 255)


def assert_same_outputs(found, expected, within=1e-4):
    forms = [[(name, v.dtype, v.shape) for name, v in each.items()] for each in (found, expected)]
    assert forms[0] == forms[1]
    for name, values in expected.items():
        np.testing.assert_allclose(np.float64(found[name]), np.float64(values), within, within)


def small_model(path, head, outputs, batch=1):
    made = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]> g (float[{batch},3,16,16] x) => ({outputs}) {{
            c = Conv(x, w1, b)  r = Tanh(c)  z = Conv(r, w2, b)  {head}
        }}"""
    )
    constants = (onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in CONSTANTS.items())
    made.graph.initializer.extend(constants)
    onnx.save(made, path)
    return path


@pytest.mark.parametrize(
    ("head", "outputs", "has_tail"),
    [
        ("m = ReduceMean<keepdims=0>(z)", "r, z, m", False),
        ("y = ArgMax<axis=1>(z)", "y", True),
        ("s = Sin(z) y = Mul(s, z)", "y", True),  # no rule, and no site after it
        ("y = Greater(z, two)", "z, y", True),
        ("y = Cast<to=10>(z)", "y", True),
        ("y = QuantizeLinear(z, step, zero_point)", "y", True),
        ("y = Shape(z)", "y, z", True),
        ("g = Greater(z, two) y = NonZero(g) n = Shape(y)", "y, n", True),
        ("a = ArgMax<axis=1>(z) f = Cast<to=1>(a) y = Pow(x, two) u = Neg(f)", "u, y", True),
        (
            "g = Greater(z, two) i = Cast<to=7>(g) s = ReduceSum<keepdims=0>(i) "
            "n = Reshape(s, at_1) f = Reshape(z, flat) y = Slice(f, at_0, n)",
            "y",
            True,
        ),
        (
            "m = ReduceMean<keepdims=0>(x) g = Greater(m, step) y = If(g) <then_branch = a () => "
            "(p) { p = Neg(z) }, else_branch = e () => (q) { q = Reshape(r, flat) }>",
            "y",
            True,
        ),
    ],
)
def test_outputs_have_the_sources_names_shapes_types_and_values(head, outputs, has_tail, tmp_path):
    source = small_model(tmp_path / "m.onnx", head, outputs)
    made = export(source, tmp_path / "m.tta", task="raw", **RAW_PIXELS)
    manifest = Bundle.read(made).manifest
    assert ("tail" in manifest.graphs) == has_tail and len(manifest.sites) == 1
    assert (manifest.classes, manifest.features, manifest.limited_by) == (0, 0, ())
    camera, shown = edge_tta.load(made, "cpu", threads=1).adapter("frozen"), frames(3)
    for frame, result in [(frame, camera(frame)) for frame in shown]:  # none overwrites another
        assert_same_outputs(result.outputs, by_onnx_runtime(source, image_of(frame)), 1e-3)


def test_fp16_is_judged_by_the_whole_map_and_not_by_its_worst_value():
    expected = np.sin(np.arange(100_000))
    head, one_out, all_out = Head(None, None), expected.copy(), 1.03 * expected
    one_out[0] += 0.1
    assert logit_difference(one_out, expected, head) > TOLERANCES["float16"]
    assert logit_difference(one_out, expected, head, rough=True) < TOLERANCES["float16"]
    assert logit_difference(all_out, expected, head, rough=True) > TOLERANCES["float16"]


def test_a_fixed_batch_gives_one_image_unless_it_selects(tmp_path):
    source = small_model(tmp_path / "m.onnx", "y = Relu(z)", "y, r", batch=2)
    made = export(source, tmp_path / "m.tta", task="raw", **RAW_PIXELS)
    expected = by_onnx_runtime(source, image_of(frame := frames(1)[0]).repeat(2, axis=0))
    found = edge_tta.load(made, "cpu", threads=1).adapter("frozen")(frame).outputs
    assert_same_outputs(found, {name: values[:1] for name, values in expected.items()})
    source = small_model(tmp_path / "m.onnx", "y = ArgMax<axis=1>(z)", "y", batch=2)
    with pytest.raises(EdgeTTAError, match="batch of 1"):
        export(source, tmp_path / "m.tta", task="raw", **RAW_PIXELS)


def test_a_detector_with_nms_gives_its_own_rows_as_raw(tmp_path):
    source = model(tmp_path / "m.onnx", "nms-apart")
    made = export(source, tmp_path / "m.tta", task="raw", **RAW_PIXELS)
    camera, counts = edge_tta.load(made, "cpu", threads=1).adapter("frozen"), set()
    for frame in [scene({}, SIZE), *(frame for frame, _ in scenes(4, SIZE))]:
        assert_same_outputs(
            found := camera(frame).outputs, by_onnx_runtime(source, image_of(frame))
        )
        counts.add(len(found["labels"]))
    assert len(counts) > 2


def test_flags_can_state_what_a_decoder_brings(tmp_path):
    flags = {"mean": [0], "std": [0.00392157], "bgr": True, "resize": "linear"}
    flags |= {"pad": [114], "align": "top-left"}
    made = [
        Bundle.read(export(model(tmp_path / "m.onnx", "yolox"), tmp_path / "m.tta", **options))
        for options in ({"task": "raw", **flags}, {"task": "raw", "decoder": "yolox"})
    ]
    by_flags, by_decoder = (each.manifest for each in made)
    detector = Bundle.read(bundle("yolox")).manifest
    assert by_flags.preprocessing == by_decoder.preprocessing == detector.preprocessing
    assert by_flags.identity == by_decoder.identity != detector.identity


Pair = collections.namedtuple("Pair", "left right")
Record = dataclasses.make_dataclass("Record", ["depth", "absent"])


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (lambda a, b: (a, [b, a + 1]), ["output.0", "output.1.0", "output.1.1"]),
        (
            lambda a, b: {"pair": Pair(a, b), "more": Record(b * 2, None)},
            ["pair.left", "pair.right", "more.depth"],
        ),
    ],
)
def test_a_modules_tensors_are_named_by_where_they_lie(wrap, names, tmp_path):
    torch = pytorch()

    class Wrapped(torch.nn.Sequential):
        def forward(self, x):
            return wrap(y := super().forward(x), y.mean((2, 3)))

    module = Wrapped(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)).eval()
    camera = edge_tta.load(export_module(module, tmp_path / "m.tta", task="raw")).adapter("frozen")
    outputs = camera(frame := frames(1)[0]).outputs
    assert list(outputs) == names
    expected = module[1](module[0](tensor_of(frame))).detach()
    np.testing.assert_allclose(outputs[names[0]], expected, atol=1e-5)
    np.testing.assert_allclose(outputs[names[1]], expected.mean((2, 3)), atol=1e-5)


def segmenter():
    segmentation = pytest.importorskip("torchvision.models.segmentation")
    return segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=5)


def u_net():
    nn = pytorch().nn
    down = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()
    up = nn.ConvTranspose2d(8, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU()
    return nn.Sequential(*down, *up, nn.ConvTranspose2d(8, 2, 4, 2, 1))


@pytest.mark.parametrize("build", [segmenter, u_net])
def test_a_segmenters_gradient_matches_autograd(build, tmp_path):
    torch = pytorch()
    torch.manual_seed(0)
    module, (frame, *others) = build(), frames(9, side=48)
    randomise_norms(module)
    torch.optim.swa_utils.update_bn([torch.cat([*map(tensor_of, others)])], module)
    loaded = edge_tta.load(export_module(module, tmp_path / "m.tta", 48, task="raw"), threads=1)

    masks = module.eval()(tensor_of(frame))
    masks = masks["out"] if isinstance(masks, dict) else masks
    (found,) = loaded.adapter("frozen")(frame).outputs.values()
    assert_close_to_largest(found, masks.detach().numpy(), 1e-3)
    (masks * (direction := torch.randn_like(masks))).sum().backward()
    with loaded.engine.workspace() as workspace:
        workspace.show(frame)
        workspace.forward(loaded.source.affine)
        gradient = workspace.backward(Buffer.of(direction.numpy().ravel())).read()

    # In the affine, scale = weight / deviation, and shift = bias - mean * scale.
    expected, layers = [], norm_layers(module)
    for layer in layers:
        deviation = (layer.running_var + layer.eps).sqrt()
        expected += [layer.weight.grad * deviation + layer.bias.grad * layer.running_mean]
        expected += [layer.bias.grad]
    assert len(loaded.source.manifest.sites) == len(layers)
    assert_close_to_largest(gradient, flatten(expected), 1e-2)


@pytest.mark.parametrize("kind", ["yolox", "nms-rows", "detr", "multilabel", "raw", "raw-tail"])
def test_a_baked_file_has_the_sources_outputs_and_the_adapters_values(kind, tmp_path):
    loaded = edge_tta.load(bundle(kind), "cpu", threads=1)
    camera, dim = loaded.adapter("stats"), [frame // 2 for frame, _ in scenes(40, SIZE)]
    for frame in dim:
        camera(frame)
    camera.save(tmp_path / "state")
    camera.freeze()
    bake(bundle(kind), tmp_path / "state", baked := tmp_path / "baked.onnx")
    onnx.checker.check_model(baked)

    frame = scene({"red": (5, 5, 30, 30), "blue": (50, 20, 80, 60)}, SIZE) // 2
    image = np.ascontiguousarray(loaded.source.manifest.preprocessing.normalise(frame))
    found, result = by_onnx_runtime(baked, image), camera(frame, with_frozen=True)
    if kind == "multilabel":
        np.testing.assert_allclose(found["probabilities"], [result.probabilities], atol=1e-4)
    else:
        source = by_onnx_runtime(bundle(kind).with_suffix(".onnx"), image)
        forms = [[(n, v.dtype, v.ndim) for n, v in each.items()] for each in (found, source)]
        assert forms[0] == forms[1]

    again = edge_tta.load(export(baked, tmp_path / "again.tta"), "cpu", threads=1)  # by metadata
    assert (again.task, again.labels) == (loaded.task, loaded.labels)
    repeated = again.adapter("frozen")(frame)
    np.testing.assert_allclose(repeated.boxes, result.boxes, atol=0.01)
    np.testing.assert_allclose(repeated.scores, result.scores, atol=1e-4)
    assert_same_outputs(repeated.outputs, result.outputs, 1e-3)
    if kind.startswith("raw"):
        assert np.abs(result.outputs["masks"] - result.frozen.outputs["masks"]).max() > 0.05


@pytest.mark.parametrize("kind", ["yolov8", "multilabel"])
def test_calibration_measures_statistics_and_no_fisher_estimate(kind, tmp_path, caplog):
    assert {"calibration_statistics", "calibration_contrast"} < Bundle.read(
        bundle(kind)
    ).arrays.keys()
    assert "fisher" not in Bundle.read(bundle(kind)).arrays
    export_kind(tmp_path, kind)
    assert "--calibrate" in caplog.text and "Fisher" not in caplog.text
