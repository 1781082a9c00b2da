"""Videos as cameras write them, against what the ffmpeg program shows."""

import os
import struct
import subprocess

import av
import cv2
import numpy as np
import PIL.Image
import pytest

from edge_tta import EdgeTTAError
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.recording import Recording
from edge_tta.evaluation.data.render import Damage
from edge_tta.sources import open_source
from running import program, records
from support import cli, frames, write_video

HEIGHT, WIDTH = 48, 64


def ffmpeg(*arguments, **options):
    command = [program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)]
    return subprocess.check_output(command, **options)


def scenes(count):
    return np.array([image[:HEIGHT] for image in frames(count, side=WIDTH)])


def encode(path, images, flags):
    raw = f"-f rawvideo -pix_fmt bgr24 -s {WIDTH}x{HEIGHT} -r 10 -i - -pix_fmt yuv420p"
    ffmpeg(*raw.split(), *flags.split(), path, input=images.tobytes())
    return path


def played(path):
    stream = open_source(str(path))
    read = list(stream.frames)
    return stream, np.array([frame.image for frame in read]), [frame.time for frame in read]


def assert_close(images, expected, within=4):
    assert np.shape(images) == np.shape(expected)
    assert np.abs(images - np.asarray(expected, int)).mean(axis=(1, 2, 3)).max() < within


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("av1.mp4", "-c:v libaom-av1 -cpu-used 8 -crf 5"),
        ("reordered.avi", "-c:v libx264 -crf 5 -x264-params b-adapt=0:scenecut=0"),
        ("reordered_mpeg4.avi", "-c:v mpeg4 -bf 2 -q 1"),
        ("bare.h264", "-crf 5"),
        ("late_clock.ts", "-c:v libx264 -crf 5 -output_ts_offset 500"),
        ("late_clock.mkv", "-crf 5 -output_ts_offset 500"),
        ("hd_colours.mp4", "-crf 5 -vf scale=out_color_matrix=bt709 -colorspace bt709"),
        ("full_range.mkv", "-c:v ffv1 -vf scale=out_range=pc -color_range pc"),
        ("ten_bits.mkv", "-c:v ffv1 -pix_fmt yuv420p10le"),
        ("latin_title.avi", "-c:v ffv1 -metadata " + os.fsdecode(b"title=entr\xe9e")),
    ],
    ids=lambda value: value if " " not in value else "",
)
def test_a_video_gives_its_frames_and_their_times(name, flags, tmp_path, caplog):
    stream, images, times = played(encode(tmp_path / name, scenes(8), flags))
    assert_close(images, scenes(8))
    np.testing.assert_allclose(times, np.arange(8) / 10, atol=1e-3)
    assert not stream.damaged and not caplog.text


def test_interlaced_frames_show_one_moment(tmp_path):
    early, late = scenes(12)[::2], scenes(12)[1::2]
    woven = early.copy()
    woven[:, 1::2] = late[:, 1::2]
    flags = "-pix_fmt yuv444p -vf setfield=tff -flags +ildct+ilme -c:v libx264 -crf 2"
    _, images, times = played(encode(tmp_path / "a.ts", woven, flags))
    assert np.abs(woven - early.astype(int)).mean() > 15
    assert_close(images, early, within=8)
    np.testing.assert_allclose(times, np.arange(6) / 10, atol=1e-3)


@pytest.mark.parametrize(("aspect", "width"), [("3/2", 96), ("3/4", 48)])
def test_pixels_are_made_square(aspect, width, tmp_path):
    _, images, _ = played(encode(tmp_path / "a.mp4", scenes(2), f"-crf 5 -vf setsar={aspect}"))
    assert_close(images, [cv2.resize(image, (width, HEIGHT)) for image in scenes(2)])


def test_every_turn_and_mirror_is_applied(tmp_path):
    plain = encode(tmp_path / "plain.mp4", scenes(1), "-crf 5").read_bytes()
    matrix, path, seen = plain.index(b"tkhd") + 44, tmp_path / "turned.mp4", set()
    for x, y in (1, 1), (1, -1), (-1, 1), (-1, -1):
        for a, b, c, d in (x, 0, 0, y), (0, x, y, 0):
            corner = struct.pack(">5i", *(value << 16 for value in (a, b, 0, c, d)))
            path.write_bytes(plain[:matrix] + corner + plain[matrix + len(corner) :])
            png = ffmpeg("-i", path, "-c:v", "png", "-f", "image2pipe", "-")
            shown = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
            assert_close(played(path)[1], [shown], within=2)
            seen.add(shown.tobytes())
    assert len(seen) == 8


def test_motion_jpeg_with_exif_tags_is_turned(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010F] = 2, "a maker"
    with (tmp_path / "a.mjpeg").open("wb") as file:
        for image in scenes(3):
            PIL.Image.fromarray(image[..., ::-1]).save(file, "JPEG", exif=exif, quality=98)
    assert_close(played(tmp_path / "a.mjpeg")[1], scenes(3)[:, :, ::-1])


def test_joined_recordings_may_change_size_and_restart_their_clock(tmp_path):
    parts = [
        encode(tmp_path / "a.ts", scenes(3), f"-c:v libx264 -crf 5 {flags}").read_bytes()
        for flags in ("", "-vf scale=32:32,setsar=2")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    read = list(open_source(str(tmp_path / "joined.ts")).frames)
    assert [frame.image.shape[:2] for frame in read] == [(48, 64)] * 3 + [(32, 64)] * 3
    np.testing.assert_allclose([frame.time for frame in read], np.arange(6) / 10, atol=1e-3)


def blank_out(path, *numbers):
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux()]
    data = path.read_bytes()
    for number in numbers:
        data = data.replace(packets[number], bytes(len(packets[number])))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("cores", [1, 2, 16])
@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg -q 1"), ("a.mp4", "libx264 -crf 5")])
def test_damaged_frames_are_skipped_and_counted(name, codec, cores, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    path = encode(tmp_path / name, scenes(20), f"-c:v {codec} -g 1 -strict -1")
    stream, images, times = played(blank_out(path, 3, 17, 19))
    assert_close(images, np.delete(scenes(20), [3, 17, 19], axis=0))
    np.testing.assert_allclose(times, np.delete(np.arange(20), [3, 17, 19]) / 10, atol=1e-3)
    assert stream.damaged == 3 and f"skipped in {path}: 3" in caplog.text


def test_run_counts_damaged_frames(batch_bundle, tmp_path):
    path = blank_out(write_video(tmp_path / "a.avi", frames(6)), 2)
    done = cli("run", batch_bundle, path, "--jsonl", "-")
    assert len(records(done.stdout)) == 5 and "damaged frames 1" in done.stderr


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_is_reported_and_longer_sound_is_not(name, tmp_path, caplog):
    ffmpeg("-f", "lavfi", "-i", "sine=d=6", sound := tmp_path / "sound.wav")
    whole = encode(tmp_path / f"whole.{name}", scenes(30), "-crf 5 -g 1 -movflags faststart")
    ffmpeg("-i", whole, "-i", sound, "-c:v", "copy", "-c:a", "aac", tmp_path / name)
    assert len(played(tmp_path / name)[1]) == 30 and not caplog.text
    whole.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    images = played(whole)[1]
    assert_close(images, scenes(30)[: len(images)])
    assert len(images) > 10 and "of about 3.0 s: it may be cut short" in caplog.text
    with pytest.raises(EdgeTTAError, match="it has no picture"):
        open_source(str(sound))


@pytest.mark.parametrize("name", ["a.mkv", "a.gif"])
def test_a_varying_rate_is_no_cut_and_labels_follow_its_times(name, tmp_path, caplog):
    flags = "-vf select='lt(n,4)+eq(n,25)+eq(n,39)' -vsync vfr"
    video = encode(tmp_path / name, scenes(40), flags)
    assert len(played(video)[1]) == 6
    (tmp_path / "ranges.csv").write_text("start,end,label\n0.1,0.3,cat\n2,3,dog\n")
    recording = Recording(video, tmp_path / "ranges.csv", Classes(["cat", "dog"], None))
    renderer = type("Renderer", (), {"recipe": ""})
    assert recording.trial(Damage(), renderer, None).labels.tolist() == [-1, 0, 0, -1, 1]
    assert not caplog.text
