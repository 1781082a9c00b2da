"""Export takes a task and a decoder from the model where that is certain, and otherwise asks."""

import json
import math
import sys

import numpy as np
import onnx
import pytest

from detectors import KINDS, LABELS, SIZE, bundle, giving, model
from edge_tta import EdgeTTAError
from edge_tta.cli.device_trial import trial
from edge_tta.cli.inspect import inspect
from edge_tta.export import export
from edge_tta.export.memory_fit import measure_peak
from edge_tta.formats.bundle import Bundle
from edge_tta.tasks.decoders import DECODERS
from support import RAW_PIXELS, cli, frames, write_images

RANDOM = np.random.default_rng(0)
CELLS = 126  # of `SIZE`


def ultralytics(task):
    names = str(dict(enumerate(LABELS)))
    return {"author": "Ultralytics", "task": task, "names": names, "imgsz": "[64, 96]"}


def columns(*spans, count=CELLS):
    """[1, columns, count], from each run of columns' width and range."""
    return np.vstack([RANDOM.uniform(low, high, (n, count)) for n, low, high in spans])[None]


PIXELS, CLASSES = (4, 5, 60), (3, 0, 1)


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "decoder" in KINDS[kind]])
def test_a_wrong_decoder_is_refused_with_the_shape_and_the_one_that_fits(kind, classes, tmp_path):
    source, right = model(tmp_path / "m.onnx", kind, classes), KINDS[kind]["decoder"]
    for wrong in [None, *DECODERS.keys() - {right}]:
        with pytest.raises(EdgeTTAError, match=r"gives \w+ \[\d+, \d+") as caught:
            export(source, tmp_path / "m.tta", task="detect", decoder=wrong)
        fitting = str(caught.value).partition("would fit: ")[2].partition(".")[0]
        assert fitting == right
    assert not (tmp_path / "m.tta").exists()


@pytest.mark.parametrize(
    "outputs",
    [
        {"rotated": columns(PIXELS, CLASSES, (1, -math.pi / 4, 3 * math.pi / 4))},
        {"masks": columns(PIXELS, CLASSES, (32, -2, 2)), "prototypes": np.ones((1, 32, 16, 24))},
        {"poses": columns(PIXELS, (1, 0, 1), *[(2, 0, 64), (1, 0, 1)] * 17)},
        {f"level{n}": RANDOM.normal(size=(1, 3, 8 >> n, 12 >> n, 8)) for n in range(3)},
        {f"level{n}": RANDOM.random((1, 24, 8 >> n, 12 >> n)) for n in range(3)},
        {"joined_levels": RANDOM.random((1, 3 * CELLS, 8))},
        {"rotated_rows": columns(PIXELS, (1, 0, 1), (1, 2, 2), (1, 0, 1), count=30).swapaxes(1, 2)},
        {"shares": columns((4, 0, 1), CLASSES)},
    ],
    ids=lambda outputs: next(iter(outputs)),
)
def test_outputs_that_only_resemble_boxes_are_refused_naming_raw(outputs, tmp_path):
    source = giving(tmp_path / "m.onnx", **outputs)
    for decoder in DECODERS:
        with pytest.raises(EdgeTTAError, match=r"No decoder fits.*--task raw"):
            export(source, tmp_path / "m.tta", decoder=decoder)


def test_an_angle_that_passes_for_a_score_is_refused(tmp_path):
    table = columns(PIXELS, CLASSES, (1, 0.1, 0.3))
    source = giving(tmp_path / "m.onnx", output=table)
    with pytest.raises(EdgeTTAError, match=r"3 labels.*4 classes.*--task raw"):
        export(source, tmp_path / "m.tta", decoder="yolov8", labels=LABELS)

    made = onnx.load(giving(source, boxes=table[:, :-1], turns=table[:, -1:]))
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(math.pi), "pi"))
    made.graph.node.append(onnx.helper.make_node("Mul", ["turns", "pi"], ["angles"]))
    made.graph.node.append(onnx.helper.make_node("Concat", ["boxes", "angles"], ["y"], axis=1))
    made.graph.output.pop()
    made.graph.output[0].name = "y"
    onnx.save(made, source)
    with pytest.raises(EdgeTTAError, match=r"an angle.*--task raw"):
        export(source, tmp_path / "m.tta", decoder="yolov8")


def test_the_output_with_the_boxes_can_be_named_among_undecoded_levels(tmp_path):
    rows = columns(PIXELS, (4, 0, 1), count=3 * CELLS).swapaxes(1, 2)
    source = giving(tmp_path / "m.onnx", output=rows, level=np.ones((1, 3, 8, 12, 8)))
    with pytest.raises(EdgeTTAError, match="--output"):
        export(source, tmp_path / "m.tta", decoder="yolov5")
    made = export(source, tmp_path / "m.tta", decoder="yolov5", output="output")
    assert [part.name for part in Bundle.read(made).manifest.outputs] == ["output"]


@pytest.mark.parametrize(
    ("kind", "metadata", "task", "decoder"),
    [
        ("yolov8", ultralytics("detect"), "detect", "yolov8"),
        ("topk", ultralytics("detect"), "detect", "end2end"),
        ("yolov8", ultralytics("pose"), "raw", None),
        ("yolov5", {"stride": "32", "names": str(list(LABELS))}, "detect", "yolov5"),
    ],
)
def test_metadata_brings_the_task_decoder_labels_and_pixels(
    kind, metadata, task, decoder, tmp_path
):
    source = model(tmp_path / "m.onnx", kind, metadata=metadata)
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(source)), source)
    manifest = Bundle.read(export(source, tmp_path / "m.tta")).manifest
    assert (manifest.task, manifest.decoder) == (task, decoder)
    assert manifest.labels == (LABELS if decoder else ())
    pixels = manifest.preprocessing
    assert (pixels.size, pixels.std, pixels.order) == (SIZE, (1, 1, 1), "RGB")
    assert (pixels.pad, pixels.align, pixels.crop) == ((114, 114, 114), "centre", 1)


@pytest.mark.parametrize("kind", ["segment", "pose", "obb"])
def test_metadata_that_rules_out_boxes_is_believed(kind, tmp_path):
    source = model(tmp_path / "m.onnx", "yolov8", metadata=ultralytics(kind))
    with pytest.raises(EdgeTTAError, match="--task raw"):
        export(source, tmp_path / "m.tta", decoder="yolov8")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("yolox", {}, "--decoder brings"),
        ("yolox", RAW_PIXELS, r"\[1, 126, 8\].*--task detect"),
        ("yolox", {"task": "segment"}, "classify or multilabel or detect or raw"),
        ("yolox", {"decoder": "ssd"}, "yolox or yolov5"),
        ("yolox", {"decoder": "yolox", "task": "classify"}, "Leave out --decoder"),
        ("yolox", {"decoder": "yolox", "output": "boxes"}, "no output boxes"),
        ("yolox", {"decoder": "yolox", "fit": "crop", "pad": [114]}, "leaves no bars"),
        ("yolox", {"decoder": "yolox", "pad": [300]}, "0 to 255"),
        ("yolox", {"decoder": "yolox", "pad": 114}, "three numbers"),
        ("yolox", {"decoder": "yolox", "align": "left"}, "centre or top-left"),
        ("nms", {"decoder": "end2end"}, "--labels"),
        ("multilabel", RAW_PIXELS, "--task multilabel"),
        ("raw", {"task": "multilabel", "output": "masks", **RAW_PIXELS}, "--task raw"),
    ],
)
def test_what_export_cannot_tell_or_do_it_says(kind, options, message, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        export(model(tmp_path / "m.onnx", kind), tmp_path / "m.tta", **options)


def test_a_probe_set_is_for_classifiers(tmp_path):
    folder = write_images(tmp_path / "probe", frames(2))
    with pytest.raises(EdgeTTAError, match="Leave out --probe"):
        export(
            model(tmp_path / "m.onnx", "yolox"), tmp_path / "m.tta", decoder="yolox", probe=folder
        )


def test_asking_to_pad_keeps_the_familys_bars(tmp_path):
    made = export(
        model(tmp_path / "m.onnx", "yolox"), tmp_path / "m.tta", decoder="yolox", fit="pad"
    )
    assert Bundle.read(made).manifest.identity == Bundle.read(bundle("yolox")).manifest.identity


def test_the_commands_take_and_show_a_task(tmp_path, capsys):
    source, made = model(tmp_path / "m.onnx", "nms-apart"), tmp_path / "m.tta"
    flags = "--task raw --decoder end2end --pad 1,2,3 --align top-left"
    done = cli("export", source, "-o", made, *flags.split())
    assert done.returncode == 0 and "raw outputs kept_boxes [-1, 4]" in done.stderr, done.stderr
    inspect(made, as_json=True)
    facts = json.loads(capsys.readouterr().out)
    assert (facts["task"], facts["outputs"]["labels"]) == ("raw", {"dtype": "int64", "shape": [-1]})
    assert (facts["preprocessing"]["pad"], facts["preprocessing"]["align"]) == (
        [1, 2, 3],
        "top-left",
    )
    inspect(bundle("yolox"))
    table = capsys.readouterr().out
    assert "detect, with the decoder yolox" in table and "output float32 [1, 126, 8]" in table
    assert "Fisher" not in table and "sar" not in table


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's peak")
def test_memory_is_measured_without_a_softmax():
    assert 50 < measure_peak(bundle("nms")) < 500


def test_doctor_can_try_a_model_without_a_softmax():
    works, verdict = trial("cpu", bundle("nms"))
    assert works, verdict
