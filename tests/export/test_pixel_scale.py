"""Where export learns a model's preprocessing, against what the model's owner would feed it."""

import numpy as np
import onnx
import pytest
import torch
from deployed import plain
from onnx.helper import make_node as node

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from support import assert_close_to_largest, frames, save_onnx, tensor_of

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
WIDE = np.hstack(frames(3, side=12))  # its middle third needs no resizing
BGR = WIDE[:, 12:24].astype(np.float32)
RGB = BGR[..., ::-1]
ULTRALYTICS = {
    "author": "Ultralytics",
    "version": "8.3.40",
    "task": "classify",
    "stride": "1",
    "imgsz": "[12, 12]",
    "names": """{0: 'ripe', 1: "grower's reject"}""",
}
CUSTOM_VISION = {
    "CustomVision.Preprocess.CropMethod": "FullImageShorterSide",
    "CustomVision.Preprocess.NormalizeMean": "[0.0, 0.0, 0.0]",
    "CustomVision.Preprocess.NormalizeStd": "[1.0, 1.0, 1.0]",
    "CustomVision.Preprocess.TargetHeight": "12",
    "CustomVision.Preprocess.TargetWidth": "12",
    "Image.BitmapPixelFormat": "Bgr8",
    "Image.NominalPixelRange": "NominalRange_0_255",
}


@pytest.fixture
def model(tmp_path):
    """Writes a channels-last file that starts with `steps`, each an operator and its constant."""

    def write(*steps, metadata=None, dtype=onnx.TensorProto.FLOAT):
        constants = {"w": np.random.default_rng(1).normal(size=(2, 3, 3, 3)).astype("f")}
        nodes, value = [], "x"
        for at, (operator, constant) in enumerate(steps):
            constants[f"c{at}"] = np.float32(constant)
            nodes.append(node(operator, [value, f"c{at}"], [value := f"v{at}"]))
        nodes += [
            node("Transpose", [value], ["planes"], perm=[0, 3, 1, 2]),
            node("Conv", ["planes", "w"], ["mixed"]),
            node("GlobalAveragePool", ["mixed"], ["y"]),
        ]
        proto = onnx.load(save_onnx(tmp_path / "m.onnx", nodes, {"x": [1, "h", "w", 3]}, constants))
        proto.graph.input[0].type.tensor_type.elem_type = dtype
        onnx.helper.set_model_props(proto, metadata or {})
        onnx.save(proto, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return write


def assert_feeds(path, values, **options):
    camera = edge_tta.load(export(path, path.with_suffix(".tta"), **options)).adapter("frozen")
    assert_close_to_largest(camera(WIDE).logits, plain(path)(values[None]).ravel(), 1e-4)
    return Bundle.read(path.with_suffix(".tta")).manifest


@pytest.mark.parametrize(
    ("metadata", "values"),
    [
        (ULTRALYTICS, RGB / 255),
        (CUSTOM_VISION, BGR),
        (CUSTOM_VISION | {"Image.NominalPixelRange": "Normalized_1_1"}, BGR / 127.5 - 1),
        (CUSTOM_VISION | {"Image.BitmapPixelFormat": "RGB8"}, RGB),
    ],
)
def test_metadata_gives_size_fit_order_and_scale(metadata, values, model):
    labels = assert_feeds(model(metadata=metadata), values).labels
    assert labels == (("ripe", "grower's reject") if metadata is ULTRALYTICS else ("0", "1"))


def test_flags_come_before_metadata(model):
    path = model(metadata=ULTRALYTICS)
    assert assert_feeds(path, BGR / 510, std=[2], bgr=True, labels=["a", "b"]).labels == ("a", "b")
    assert_feeds(path, (RGB / 255 - MEAN) / STD, preset="imagenet", size=12, fit="crop")
    assert_feeds(path, np.float32(WIDE[:, ::3, ::-1]) / 255, fit="stretch", resize="nearest")
    padded = np.pad(np.float32(WIDE[::3, ::3, ::-1]), [(4, 4), (0, 0), (0, 0)])
    assert_feeds(path, padded / 255, fit="pad", resize="nearest")


@pytest.mark.parametrize(
    ("steps", "values"),
    [
        ([("Mul", 1 / 255)], RGB),
        ([("Mul", 1 / 127.5), ("Add", -1)], RGB),
        ([("Mul", 1 / 255), ("Sub", MEAN), ("Div", STD)], RGB),
        ([("Sub", 117)], RGB),
        ([("Add", [-103.94, -116.78, -123.68])], BGR),
        ([("Sub", MEAN), ("Div", STD)], RGB / 255),
        ([("Mul", 255), ("Sub", 128)], RGB / 255),
    ],
)
def test_a_graphs_own_scaling_shows_what_it_takes(steps, values, model):
    assert_feeds(model(*steps), values, size=12, fit="crop")


@pytest.mark.parametrize(
    ("steps", "metadata", "clue"),
    [
        ([], None, ""),
        ([("Mul", 0.017)], None, "multiplies by 0.017"),  # its caller may subtract a mean
        ([("Mul", 0.458), ("Add", -0.03)], None, "multiplies by 0.458"),
        ([("Sub", [91, 104, 131])], None, "subtracts 91,104,131"),  # perhaps BGR
        ([], ULTRALYTICS | {"version": "8.0.20"}, ""),
        ([], {"stride": "32", "names": "{0: 'a', 1: 'b'}"}, ""),
        ([], ULTRALYTICS | {"imgsz": "[12"}, ""),
        ([], CUSTOM_VISION | {"CustomVision.Preprocess.NormalizeMean": "[0.5, 0.5, 0.5]"}, ""),
        ([], {"preprocessing": "see the wiki"}, ""),
    ],
)
def test_an_uncertain_scale_is_asked_for(steps, metadata, clue, model, tmp_path):
    with pytest.raises(EdgeTTAError, match=f"{clue}.*--mean and --std.*--preset imagenet"):
        export(model(*steps, metadata=metadata), tmp_path / "m.tta")
    assert not (tmp_path / "m.tta").exists()


def test_flags_come_before_the_graph_with_a_warning(model, caplog):
    path = model(("Sub", 255 * MEAN[::-1]))
    assert_feeds(path, RGB / 255, mean=[0], std=[1], size=12, fit="crop")
    assert "seems to take 0 to 255" in caplog.text


def test_integers_that_stand_for_a_normalised_image_need_its_mean_and_std(model, tmp_path):
    path = model(("DequantizeLinear", 0.02), dtype=onnx.TensorProto.INT8)
    with pytest.raises(EdgeTTAError, match=r"from -2\.56 to 2\.54.*--preset imagenet"):
        export(path, tmp_path / "m.tta")
    values = np.rint((RGB / 255 - MEAN) / STD / 0.02).clip(-128, 127).astype(np.int8)
    assert_feeds(path, values, preset="imagenet", size=12, fit="crop")


def test_a_module_is_refused_unless_it_scales_its_own_input(batch_net, tmp_path):
    class Normalising(torch.nn.Sequential):
        def forward(self, image):
            mean, std = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))
            return self[0]((image - mean) / std)

    with pytest.raises(EdgeTTAError, match="--preset imagenet"):
        export(batch_net, tmp_path / "m.tta", size=16)
    module, (frame,) = Normalising(batch_net), frames(1)
    camera = edge_tta.load(export(module, tmp_path / "m.tta", size=16, crop=1)).adapter("frozen")
    assert_close_to_largest(
        camera(frame).logits, module(tensor_of(frame))[0].detach().numpy(), 1e-4
    )
