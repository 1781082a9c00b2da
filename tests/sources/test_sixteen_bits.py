"""One scale for the whole of a 16-bit source."""

import json
import subprocess

import cv2
import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.sources import ValueRange, open_source, read_image
from edge_tta.sources.depth import Scale
from running import program, records
from support import frames, write_images

RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16).repeat(2, 0).repeat(2, 1)


def read(source, value_range=None):
    return np.array([frame.image for frame in open_source(str(source), value_range).frames])


def stored(kind, images, folder):
    write_images(folder / "images", images)
    if kind == "stack":
        cv2.imwritemulti(str(folder / "stack.tif"), images)
    if kind == "video":
        flags = "-v", "error", "-i", folder / "images/%d.png", "-c:v", "ffv1", "-strict", "-2"
        subprocess.run([program("ffmpeg"), *flags, folder / "video.mkv"], check=True)
    return next(folder.glob(f"{kind}*"))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_an_image_keeps_its_content_whatever_one_pixel_says(bits, tmp_path):
    image = RAMP << (bits - 8)
    image[0, 0] = 65535
    cv2.imwrite(str(tmp_path / "deep.png"), image)
    shown = read_image(tmp_path / "deep.png")
    np.testing.assert_array_equal(
        shown.reshape(-1, 3)[1:], np.dstack([RAMP] * 3).reshape(-1, 3)[1:]
    )


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("kind", ["images", "stack", "video"])
def test_dusk_stays_darker_than_day_however_it_is_stored(kind, colour, tmp_path):
    picture = np.dstack([RAMP, RAMP.T, RAMP[::-1]] if colour else [RAMP] * 3)
    gains = 1, 4, 16  # up to 12 bits
    source = stored(kind, [(picture if colour else RAMP) * gain for gain in gains], tmp_path)
    np.testing.assert_array_equal(read(source), [picture * gain // 16 for gain in gains])
    expected = [np.clip((picture.astype(int) * gain - 100) // 2, 0, 255) for gain in gains]
    np.testing.assert_array_equal(read(source, (100, 611)), expected)


def test_a_long_video_is_measured_to_its_end(tmp_path):
    video = stored("video", [RAMP * 2] * 250 + [RAMP * 16] * 50, tmp_path)
    np.testing.assert_array_equal(read(video)[[0, -1], ..., 0], [RAMP // 8, RAMP])


def test_a_thermal_band_fills_the_greys(tmp_path):
    cool, warm = 27000 + RAMP, 27256 + RAMP
    cool[3, 3], warm[5, 5] = 0, 65535  # dead and hot
    shown = read(stored("images", [cool, warm], tmp_path))[..., 0]
    assert np.median(np.abs(shown - np.array([RAMP / 2, 128 + RAMP / 2]))) <= 1


def test_a_live_source_keeps_the_scale_of_its_first_picture(caplog):
    scale, picture = Scale("camera", None), np.dstack([RAMP] * 3)
    assert not scale.to_8_bits(picture * 0).any()  # a closed shutter settles nothing
    np.testing.assert_array_equal(scale.to_8_bits(picture * 16), picture)
    np.testing.assert_array_equal(scale.to_8_bits(picture * 4), picture // 4)
    assert "clipped" not in caplog.text
    scale.to_8_bits(picture * 256)
    assert "is clipped. Give --range" in caplog.text


@pytest.mark.parametrize("text", ["", "4095", "9,9", "9,1", "-1,9", "0,65536", "0.5,9", "a,b"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(EdgeTTAError, match="Give --range LOW,HIGH"):
        ValueRange.parse(text)


def test_a_range_leaves_8_bits_alone_and_says_so(tmp_path, caplog):
    np.testing.assert_array_equal(read(write_images(tmp_path, frames(2)), (10, 20)), frames(2))
    assert caplog.text.count("--range leaves as they are") == 1


def test_run_and_eval_take_a_range(batch_bundle, batch_model, tmp_path, capfd):
    def command(*words):
        app([words[0], str(batch_bundle), *map(str, words[1:])], standalone_mode=False)
        return capfd.readouterr().out

    frozen = batch_model.adapter("frozen")
    answers = [frozen(image) for image in frames(12)]
    deep = [image.astype(np.uint16) + 5000 for image in frames(12)]
    folder, flags = write_images(tmp_path / "deep", deep), ("--range", "5000,5255")
    printed = records(command("run", folder, *flags, "--method", "frozen", "--jsonl", "-"))
    expected = [answer.confidence for answer in answers]
    assert [line["confidence"] for line in printed] == pytest.approx(expected, abs=1e-5)

    rows = [f"{number}.png,{answer.index}" for number, answer in enumerate(answers)]
    (folder / "labels.csv").write_text("\n".join(["file,label", *rows]))

    def accuracy(*flags):
        common = "-o", tmp_path / "out", "--method", "stats", "--threads", 1, "--json"
        results = json.loads(command("eval", folder / "labels.csv", *common, *flags))
        return results["results"][0]["frozen"]["accuracy"]

    assert accuracy(*flags) == 100 > accuracy("--range", "0,9")
