"""Reading frames from folders, images and videos."""

import os
import resource
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.TiffImagePlugin
import pytest

from edge_tta import EdgeTTAError
from edge_tta.sources import open_source, read_image
from running import program, records
from support import DATA, cli, frames, needs_data, write_images, write_video


def test_a_folder_is_read_in_natural_order(tmp_path, caplog):
    write_images(tmp_path, frames(12), name="кадр {}.PNG")
    (tmp_path / "кадр 5.jpg").write_text("broken")
    (tmp_path / "._кадр 1.PNG").write_text("macOS metadata")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "moved.png").symlink_to("absent.png")
    stream = open_source(str(tmp_path))
    read = list(stream.frames)
    np.testing.assert_array_equal([frame.image for frame in read], frames(12))
    assert read[10].file.name == "кадр 10.PNG"
    assert "кадр 5.jpg" in caplog.text and "2 of 14 image files" in caplog.text
    assert stream.unreadable == 2


def test_a_sub_folder_that_cannot_be_read_is_named_and_skipped(tmp_path, monkeypatch, caplog):
    def iterdir(folder, listing=Path.iterdir):  # permissions would not stop root
        if folder.name == "lost+found":
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    write_images(write_images(tmp_path, frames(3)) / "lost+found", frames(1))
    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert len(list(open_source(str(tmp_path)).frames)) == 3
    assert "lost+found cannot be read: Permission denied" in caplog.text
    with pytest.raises(EdgeTTAError, match="Check its permissions"):
        open_source(str(tmp_path / "lost+found"))


def test_unusable_sources_are_named(tmp_path):
    for name in ("empty.jpg", "text.mp4"):
        (tmp_path / name).write_text("" if name == "empty.jpg" else "no video")
    (tmp_path / "bare").mkdir()
    (tmp_path / "labels.txt").write_text("a line of text\n" * 1000)
    for name, message in [
        ("absent.mp4", "does not exist"),
        ("empty.jpg", "cannot be read"),
        ("text.mp4", "Cannot read a frame"),
        ("labels.txt", "Cannot read a frame"),
        ("bare", "holds no images"),
        (".", "None of the 1 image files"),
    ]:
        with pytest.raises(EdgeTTAError, match=message):
            list(open_source(str(tmp_path / name)).frames)


def test_a_video_that_is_cut_short_is_reported(tmp_path, caplog):
    whole = write_video(tmp_path / "whole.avi", frames(100, side=64))
    assert len(list(open_source(str(whole)).frames)) == 100 and not caplog.text
    (tmp_path / "cut.avi").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    assert len(list(open_source(str(tmp_path / "cut.avi")).frames)) < 60
    assert "of about 10.0 s" in caplog.text


@pytest.mark.parametrize(
    "name", ["a b.AVI", "кадр 東京.avi", "12:30 100%d.avi", os.fsdecode(b"\xe9.avi")]
)
def test_a_video_is_read_whatever_its_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.move(write_video(tmp_path / "plain.avi", frames(5)), name)
    assert len(list(open_source(name).frames)) == 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_every_exif_orientation_is_applied(suffix, tmp_path):
    picture, path = PIL.Image.fromarray(frames(1, side=64)[0][:40]), tmp_path / f"turned.{suffix}"
    for orientation in range(1, 9):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        picture.save(path, exif=exif, quality=95) if suffix != "tif" else picture.save(
            path, exif=exif
        )
        picture.info["exif"] = exif.tobytes()  # Pillow 10.0 would turn an opened TIFF twice
        expected = np.asarray(PIL.ImageOps.exif_transpose(picture.copy()), int)
        assert np.abs(read_image(path)[..., ::-1] - expected).mean() < 2, orientation


@pytest.mark.parametrize("suffix", ["gif", "tif", "png", "webp"])
def test_every_page_of_a_file_in_a_folder_is_read(suffix, tmp_path, caplog):
    pages = [image // 64 * 64 for image in frames(5)]  # few enough colours for a GIF
    first, *rest = (PIL.Image.fromarray(page[..., ::-1]) for page in pages[:4])
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    PIL.Image.fromarray(pages[4][..., ::-1]).save(tmp_path / f"b.{suffix}", lossless=True)
    read = list(open_source(str(tmp_path)).frames)
    np.testing.assert_array_equal([frame.image for frame in read], pages)
    assert [frame.file.stem for frame in read] == list("aaaab") and not caplog.text
    alone = open_source(str(tmp_path / f"a.{suffix}"))
    np.testing.assert_array_equal([frame.image for frame in alone.frames], pages[:4])


def test_a_tiffs_pages_are_counted_and_turned_and_its_preview_is_left_out(tmp_path):
    images = [image[:10] for image in frames(3)]
    with PIL.TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for image, tags in zip(images, [{}, {254: 1}, {274: 6}], strict=True):
            PIL.Image.fromarray(image[..., ::-1]).save(file, "TIFF", tiffinfo=tags)
            file.newFrame()
    stream = open_source(str(tmp_path / "a.tif"))
    first, last = (frame.image for frame in stream.frames)
    assert stream.length == 2
    np.testing.assert_array_equal(first, images[0])
    np.testing.assert_array_equal(last, np.rot90(images[2], -1))


def test_a_tiff_that_is_cut_short_gives_its_whole_pages_and_a_warning(tmp_path, caplog):
    path = tmp_path / "a.tif"
    cv2.imwritemulti(str(path), frames(10, side=64))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    stream = open_source(str(path))
    np.testing.assert_array_equal([frame.image for frame in stream.frames], frames(10, side=64)[:5])
    assert stream.unreadable == 1 and "The rest of" in caplog.text


def test_videos_in_a_folder_are_not_passed_over_in_silence(tmp_path, caplog):
    write_video(write_images(tmp_path, frames(2)) / "clip.avi", frames(3))
    (tmp_path / "notes.txt").write_text("not worth a warning")
    assert len(list(open_source(str(tmp_path)).frames)) == 2
    assert "1, such as clip.avi" in caplog.text


def black_png(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes((side // 8 + 1) * side), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def test_huge_images_are_refused_under_a_memory_cap(batch_bundle, tmp_path, monkeypatch):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    for side in (8000, 8104, 20_000):  # the first is just inside the limit
        (tmp_path / f"{side}.png").write_bytes(black_png(side))
    for name in (
        "OPENBLAS_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
    ):  # each thread reserves addresses
        monkeypatch.setenv(name, "1")
    flags = "--threads", 1, "--jsonl", "-"
    done = cli("run", batch_bundle, tmp_path, *flags, preexec_fn=cap)
    assert [record["file"] for record in records(done.stdout)] == [str(tmp_path / "8000.png")]
    assert done.stderr.count("limit of 65 megapixels") == 2 and "unreadable files 2" in done.stderr
    for name in ("huge.jpg", "huge.dat"):  # whatever it is called
        shutil.copy(tmp_path / "8104.png", tmp_path / name)
        with pytest.raises(EdgeTTAError, match="limit of 65 megapixels"):
            open_source(str(tmp_path / name))


@needs_data
@pytest.mark.parametrize(("name", "bits"), [("basn0g16.png", 16), ("16bit.cropped.tif", 10)])
def test_real_sixteen_bit_images_keep_their_content(name, bits):
    expected = np.asarray(PIL.Image.open(DATA / "images" / name)) >> (bits - 8)
    np.testing.assert_array_equal(read_image(DATA / "images" / name), np.dstack([expected] * 3))


@needs_data
def test_real_images_read_as_pillow_shows_them():
    paths = [path for path in (DATA / "images").iterdir() if "16" not in path.name]
    assert len(paths) >= 10
    for path in paths:
        expected = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB"))
        assert np.abs(read_image(path)[..., ::-1] - expected.astype(int)).mean() < 2, path.name


@needs_data
@pytest.mark.parametrize(
    ("name", "count", "shape"),
    [
        ("sideways movie.mov", 25, (640, 480, 3)),
        ("flower.webm", 150, (540, 960, 3)),
        ("04250002.MP4", 61, (60, 106, 3)),
        ("book.mkv", 109, (480, 640, 3)),
        ("car-detection.mp4", 377, (432, 768, 3)),
        ("one-by-one-person-detection.mp4", 1394, (432, 768, 3)),
    ],
)
def test_real_videos_give_every_frame_upright(name, count, shape):
    path = DATA / "videos" / name
    stream = open_source(str(path)).frames
    first = next(stream).image
    assert [first.shape, *(frame.image.shape for frame in stream)] == [shape] * count
    flags = "-v quiet -frames:v 1 -f rawvideo -pix_fmt bgr24 -"
    shown = subprocess.check_output([program("ffmpeg"), "-i", path, *flags.split()])
    assert np.abs(np.frombuffer(shown, np.uint8).reshape(shape) - first.astype(int)).mean() < 3
