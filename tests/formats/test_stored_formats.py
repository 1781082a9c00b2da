"""Files written by each released format must keep opening, whole. Never regenerate them."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import detectors
import edge_tta
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from support import ROOT, frames

FIXTURES = ROOT / "tests" / "fixtures"
STORED = FIXTURES / "format-1"
RECORD = json.loads((STORED / "record.json").read_text())


@pytest.mark.parametrize("run", RECORD["runs"], ids=lambda run: run["method"])
def test_a_stored_state_opens_whole_and_carries_on(run, tmp_path):
    camera = edge_tta.load(STORED / "tiny.tta").adapter(run["method"], **run["options"])
    path = STORED / f"{run['method']}.state"
    camera.load(path)
    camera.save(tmp_path / "again")
    loaded = safetensors.numpy.load_file(tmp_path / "again")
    for key, array in safetensors.numpy.load_file(path).items():
        np.testing.assert_array_equal(loaded[key], array)
    for frame in safetensors.numpy.load_file(STORED / "next.safetensors")["frames"]:
        camera(frame)
    assert camera.stats.frames == RECORD["frames"]
    if run["method"] != "auto":  # whose recipe may change
        np.testing.assert_allclose(camera.parameters, run["parameters"], atol=1e-5)


def test_a_stored_fixed_camera_opens_whole_and_answers_a_night_and_a_day_as_it_did():
    camera = edge_tta.load(STORED / "tiny.tta").adapter(remember=8)
    camera.load(path := FIXTURES / "fixed-camera" / "auto.state")
    loaded = safetensors.numpy.load(camera.encode_state())
    stored = safetensors.numpy.load_file(path)
    del stored["doubt.recent_share"]  # of a gate that `auto` no longer has
    del stored["remedy.gains"]  # which becomes `filter`, and so the search resumes
    stored["remedy.settled"] = 0
    for key, array in stored.items():
        np.testing.assert_array_equal(loaded[key], array)
    finest = loaded["remedy.filter"][:, 0].min(axis=1)  # the old gains took fine colour out
    assert finest[0] > 0.8 > finest[1:].max()
    following = safetensors.numpy.load_file(path.with_name("next.safetensors"))
    results = camera.batch(following["frames"])
    assert [result.adapted for result in results] == [True] * 6 + [False] * 2
    logits, wanted = np.array([each.logits for each in results]), following["logits"]
    np.testing.assert_array_equal(logits.argmax(axis=1), wanted.argmax(axis=1))
    np.testing.assert_allclose(logits[:6], wanted[:6], atol=0.3)  # the filter is only near its own
    np.testing.assert_allclose(logits[6:], wanted[6:], atol=0.02)


def test_a_stored_bundle_of_format_2_pads_and_picks_the_nearest_pixels():
    wide = np.hstack(frames(2, side=32))
    padded = np.pad(wide[::4, ::4, ::-1], [(4, 4), (0, 0), (0, 0)])
    image = np.float32(padded.transpose(2, 0, 1)[None] / 127.5 - 1)
    (expected,) = onnxruntime.InferenceSession(FIXTURES / "tiny.onnx").run(None, {"image": image})
    camera = edge_tta.load(FIXTURES / "format-2" / "tiny.tta").adapter("tent", window=1)
    np.testing.assert_allclose(camera(wide).logits, expected[0], atol=1e-4)
    assert camera.stats.updates == 1


def test_a_stored_bundle_of_format_3_pads_one_side_and_finds_boxes_through_its_tail(tmp_path):
    stored, boxes = FIXTURES / "format-3" / "tiny.tta", {"green": (20, 8, 44, 28)}
    camera = edge_tta.load(stored).adapter("frozen")
    result = camera(detectors.scene(boxes, (32, 64)))
    assert result.labels == ("green",)
    np.testing.assert_allclose(result.boxes, [boxes["green"]], atol=1)

    again = detectors.export_kind(tmp_path, "nms", size=(16, 16), align="top-left")
    manifest = json.loads((again / "manifest.json").read_text())
    assert (manifest["version"], manifest["identity"]) == (3, Bundle.read(stored).manifest.identity)


def test_bars_on_one_side_make_version_3_and_another_identity(tmp_path):
    sides = "centre", "top-left"
    made = [exported_manifest(tmp_path, mean=[0.5], std=[0.5], align=side) for side in sides]
    assert [manifest["version"] for manifest in made] == [2, 3]
    assert made[0]["identity"] != made[1]["identity"]


@pytest.mark.parametrize(
    ("options", "identity"),
    [
        ({"preset": "imagenet"}, "1898de05a4a825a9"),
        ({"preset": "imagenet", "fit": "stretch", "resize": "area"}, "5d7889a84571dea2"),
        ({"mean": [0], "std": [0.00392157], "bgr": True}, "4204cfaa71b9d993"),
        ({"mean": [0.5], "std": [0.5], "fit": "crop", "crop": 0.9}, "e0a7bbae18f587e7"),
    ],
)
def test_what_format_1_can_say_keeps_that_version_and_its_identity(options, identity, tmp_path):
    """The identities are from the release that wrote format 1, given the same preprocessing."""
    manifest = exported_manifest(tmp_path, **options)
    assert (manifest["version"], manifest["identity"][:16]) == (1, identity)


def test_a_pad_or_a_filter_makes_version_2_and_another_identity(tmp_path):
    choices = [("pad", "nearest"), ("pad", "area"), ("crop", "nearest"), ("crop", "area")]
    made = [exported_manifest(tmp_path, mean=[0.5], std=[0.5], fit=f, resize=r) for f, r in choices]
    assert [manifest["version"] for manifest in made] == [2, 2, 2, 1]
    assert len({manifest["identity"] for manifest in made}) == 4
    assert made[0]["identity"] == Bundle.read(FIXTURES / "format-2" / "tiny.tta").manifest.identity


def exported_manifest(folder, **options):
    bundle = export(FIXTURES / "tiny.onnx", folder / "tiny.tta", **options)
    return json.loads((bundle / "manifest.json").read_text())


def test_exporting_the_same_model_gives_the_stored_identity(tmp_path):
    again = export(FIXTURES / "tiny.onnx", tmp_path / "tiny.tta", **RECORD["preprocessing"])
    assert (
        Bundle.read(again).manifest.identity == Bundle.read(STORED / "tiny.tta").manifest.identity
    )
