"""Each decoder, on a model of its form whose boxes are known in advance."""

import types

import cv2
import numpy as np
import pytest
from onnxruntime.quantization import quantize_static

import edge_tta
from detectors import KINDS, LABELS, SCORES, SIZE, bundle, export_kind, giving, model, scene, scenes
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from edge_tta.tasks.decoders import DECODERS
from support import DATA, needs_data, pytorch

DETECTORS = [kind for kind, options in KINDS.items() if "decoder" in options]
THREE = {"red": (8, 12, 52, 60), "green": (60, 70, 150, 110), "blue": (110, 0, 160, 40)}


def frozen(path, **options):
    return edge_tta.load(path, "cpu", threads=1).adapter("frozen", **options)


def assert_finds(result, boxes, within):
    wanted = [index for index, label in enumerate(LABELS) if label in boxes]
    assert result.indices.tolist() == wanted and result.labels == tuple(LABELS[i] for i in wanted)
    expected = np.reshape([boxes[label] for label in result.labels], (-1, 4))
    np.testing.assert_allclose(result.boxes, expected, atol=within)
    np.testing.assert_allclose(result.scores, np.take(SCORES, wanted), atol=2e-3)
    assert (result.boxes.dtype, result.scores.dtype) == (np.float32, np.float32)


@pytest.mark.parametrize("kind", DETECTORS)
def test_boxes_come_back_in_the_pixels_of_frames_of_any_shape(kind):
    camera = frozen(bundle(kind))
    for size in (120, 160), (200, 150), (90, 301), (64, 96), (33, 50):
        for frame, boxes in scenes(4, size, seed=size[0]):
            assert_finds(camera(frame), boxes, within=max(size[0] / 64, size[1] / 96, 0.8))


@pytest.mark.parametrize("kind", DETECTORS)
def test_an_empty_frame_gives_no_boxes_even_with_no_threshold_to_speak_of(kind):
    camera = edge_tta.load(bundle(kind), "cpu", threads=1).adapter(threshold=0.002)
    for frame in scene({}), np.zeros((1, 1, 3), np.uint8), np.full((50, 70, 3), 255, np.uint8):
        result = camera(frame, with_frozen=True)
        assert result.answered and (result.index, result.label, result.labels) == (-1, "", ())
        assert result.boxes.shape == result.frozen.boxes.shape == (0, 4)
        assert result.probabilities.tolist() == [0, 0, 0] and np.isfinite(result.logits).all()


def test_the_threshold_chooses_boxes_and_the_best_is_the_answer():
    result = frozen(bundle("yolov8"), threshold=0.75)(scene(THREE))
    assert result.labels == ("red", "green") and (result.index, result.label) == (0, "red")
    np.testing.assert_allclose(result.probabilities, [0.9, 0.8, 0], atol=1e-5)
    np.testing.assert_allclose(1 / (1 + np.exp(-result.logits)), result.probabilities, atol=1e-5)


@pytest.mark.parametrize("kind", ["yolox", "yolov5", "yolov8", "nms", "detr"])
def test_a_model_of_one_class(kind, tmp_path):
    camera = frozen(export_kind(tmp_path, kind, classes=1, size=(96, 64)))
    assert_finds(camera(scene(THREE)), {"red": THREE["red"]}, within=2.5)


@pytest.mark.parametrize(
    "fit", [{"fit": "stretch"}, {"fit": "crop", "crop": 0.9}, {"align": "top-left"}], ids=str
)
def test_another_fit_gives_the_same_boxes(fit, tmp_path):
    boxes = {"red": (30, 25, 70, 60), "blue": (90, 50, 130, 100)}
    assert_finds(frozen(export_kind(tmp_path, "yolov8", **fit))(scene(boxes)), boxes, within=2)


@pytest.mark.parametrize("kind", ["yolox", "nms", "topk"])
def test_fp16_gives_the_same_boxes(kind, tmp_path):
    made = export_kind(tmp_path, kind, precision="fp16")
    assert_finds(frozen(made)(scene(THREE)), THREE, within=2)


@pytest.mark.parametrize("kind", ["yolov8", "nms", "raw-tail", "multilabel"])
def test_a_quantised_model_keeps_its_convolutions_on_integers_and_adapts(kind, tmp_path):
    shown = [frame for frame, _ in scenes(16, SIZE)]
    images = ({"image": np.float32(f[..., ::-1].transpose(2, 0, 1)[None] / 255)} for f in shown)
    reader = types.SimpleNamespace(get_next=lambda: next(images, None))
    source = model(tmp_path / "float.onnx", kind)
    quantize_static(source, path := tmp_path / "m.onnx", reader, op_types_to_quantize=["Conv"])
    options = KINDS[kind] | {"labels": LABELS, "calibrate": shown}
    loaded = edge_tta.load(export(path, tmp_path / "m.tta", **options), "cpu", threads=1)
    assert loaded.source.manifest.integer_convolutions == 3

    camera = loaded.adapter("stats")
    result, expected = (
        each(scene(THREE)) for each in (loaded.adapter("frozen"), frozen(bundle(kind)))
    )
    assert result.labels == expected.labels
    np.testing.assert_allclose(result.boxes, expected.boxes, atol=1)
    for name, values in expected.outputs.items():
        assert np.abs(result.outputs[name] - values).mean() < 0.01
    for frame in shown:
        assert camera(frame // 2).adapted
    assert camera.stats.learned_frames == len(shown)


def test_nms_is_for_each_class_and_boxes_end_at_the_frame(tmp_path):
    rows = [
        (20, 30, 20, 20, 0.9, 0),
        (22, 30, 20, 20, 0.8, 0),  # an IoU of 0.82 with the first
        (22, 30, 20, 20, 0, 0.7),
        (28, 30, 20, 20, 0.6, 0),  # and of 0.43
        (90, 10, 40, 40, 0.5, 0),  # past the picture
        (48, 4, 20, 6, 0.4, 0),  # in the bar above the frame
        (-900, -900, 1, 1, 0.3, 0),
    ]
    source = giving(tmp_path / "m.onnx", output=np.transpose(rows)[None])
    result = frozen(export(source, tmp_path / "m.tta", decoder="yolov8"))(scene({}, (96, 192)))
    assert result.labels == ("0", "1", "0", "0")
    expected = [[20, 24, 60, 64], [24, 24, 64, 64], [36, 24, 76, 64], [140, 0, 192, 44]]
    np.testing.assert_allclose(result.boxes, expected, atol=1e-3)


def test_a_flood_of_boxes_is_capped(tmp_path):
    y, x = np.indices(SIZE).reshape(2, -1) + 0.5
    table = [x, y, np.ones_like(x), np.ones_like(x), np.linspace(0.3, 0.9, x.size)]
    source = giving(tmp_path / "m.onnx", output=[table])
    result = frozen(export(source, tmp_path / "m.tta", decoder="yolov8"))(scene({}, SIZE))
    np.testing.assert_allclose(result.scores, table[4][:-301:-1], atol=1e-6)


BOXES, USED = np.float32([[10, 20, 30, 40], [1, 2, 30, 40]]), np.float32([0.9, 0.8])


@pytest.mark.parametrize(
    "outputs",
    [
        {"rows": [[[*BOXES[0], 0.9, 2], [0] * 6]]},
        {"rows": [[*BOXES[0], 0.9, 2], [-1] * 6]},
        {"dets": [[[*BOXES[0], 0.9], [0] * 5]], "labels": [[2, -1]]},
        {"num_dets": [[1]], "boxes": [BOXES], "scores": [USED], "classes": [[2, 1]]},
        {"num_dets": [[1]], "boxes": [BOXES[:1]], "scores": [USED[:1]], "classes": [[2]]},
    ],
)
def test_rows_that_only_fill_an_output_are_no_boxes(outputs):
    decoder, outputs = DECODERS["end2end"](*SIZE), {k: np.array(v) for k, v in outputs.items()}
    decoder.count_classes(outputs)
    boxes = decoder.decode(outputs, 0.25)
    corners, _, indices = boxes.take(boxes.scores > 0)
    assert (corners.tolist(), indices.tolist()) == ([[10, 20, 30, 40]], [2])


def test_a_class_without_a_label_is_an_error_and_not_a_wrong_name(tmp_path):
    camera = frozen(export_kind(tmp_path, "topk", labels=LABELS[:2]))
    with pytest.raises(EdgeTTAError, match="class 2, but its bundle has 2 labels"):
        camera(scene(THREE))


def test_a_head_with_bins_gets_no_site_on_its_last_convolutions(tmp_path):
    """YOLOv8's: each side's distance is the mean of a distribution, taken by a convolution."""
    torch = pytorch()
    nn = torch.nn

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.SiLU())
            self.sides, self.classes = nn.Conv2d(8, 64, 1), nn.Conv2d(8, 2, 1)
            self.mean = nn.Conv2d(16, 1, 1, bias=False)
            self.mean.weight.data = torch.arange(16.0).view(1, 16, 1, 1)

        def forward(self, x):
            x = self.body(x)
            sides, classes = torch.cat([self.sides(x), self.classes(x)], 1).flatten(2).split(64, 1)
            distances = self.mean(sides.view(1, 4, 16, -1).transpose(1, 2).softmax(1))
            return torch.cat([8 * distances.view(1, 4, -1), classes.sigmoid()], 1)

    manifest = Bundle.read(export(Head(), tmp_path / "m.tta", decoder="yolov8", size=32)).manifest
    assert [site.channels for site in manifest.sites] == [8] and manifest.classes == 2


@needs_data
def test_yolox_nano_has_its_published_precision(tmp_path):
    coco = pytest.importorskip("pycocotools.coco").COCO(DATA / "coco" / "val.json")
    source, labels = DATA / "onnx" / "yolox_nano.onnx", DATA / "coco" / "labels.txt"
    with pytest.raises(EdgeTTAError, match=r"\[1, 3549, 85\].* would fit: yolox\."):
        export(source, tmp_path / "m.tta", decoder="yolov5")
    made = export(source, tmp_path / "m.tta", task="detect", decoder="yolox", labels=labels)
    camera, categories, found = frozen(made, threshold=0.01), sorted(coco.cats), []
    for number, image in coco.imgs.items():
        result = camera(cv2.imread(str(DATA / "coco" / "val" / image["file_name"])))
        for box, score, index in zip(result.boxes, result.scores, result.indices, strict=True):
            found.append([number, *box[:2], *(box[2:] - box[:2]), score, categories[index]])
    measure = pytest.importorskip("pycocotools.cocoeval").COCOeval(
        coco, coco.loadRes(np.array(found)), "bbox"
    )
    measure.params.iouThrs, measure.params.areaRng = np.array([0.5]), measure.params.areaRng[:1]
    measure.evaluate()
    measure.accumulate()
    precision = measure.eval["precision"][..., -1]
    assert 100 * precision[precision >= 0].mean() == pytest.approx(44.0, abs=0.5)
