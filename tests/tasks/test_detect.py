"""Each decoder, on a model of its form whose boxes are known in advance."""

import numpy as np
import pytest

import edge_tta
from detectors import KINDS, LABELS, SCORES, bundle, export_kind, scene, scenes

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
