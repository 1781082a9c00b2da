"""Image files, and folders of them."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError

from .stream import SourceFrame

log = logging.getLogger("edge_tta")

IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
    ".heic",  # OpenCV can't read it, but a phone's photographs shouldn't vanish without a word
}
MAX_MEGAPIXELS = 65


def image_files(folder: Path) -> list[Path]:
    """Images in the folder and below it, in natural name order. Hidden ones are left out."""

    def natural(path: Path) -> list[list[int | str]]:
        parts = (re.split(r"(\d+)", part.casefold()) for part in path.relative_to(folder).parts)
        return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts]

    files = (
        path
        for path in sorted(_below(folder, set()))
        if path.suffix.lower() in IMAGE_SUFFIXES
        and (path.is_file() or not path.exists())  # a broken link is named when it is read
    )
    return sorted(files, key=natural)


def _below(folder: Path, above: set[Path]) -> Iterator[Path]:
    """All that is not hidden, in linked folders too, unless a link leads back up."""
    if (place := folder.resolve()) in above:
        return
    try:
        paths = {path: path.is_dir() for path in folder.iterdir() if not path.name.startswith(".")}
    except OSError as error:
        problem = f"The folder {folder} cannot be read: {error.strerror}"
        if not above:
            raise EdgeTTAError(f"{problem}. Check its permissions and its disk.") from error
        log.warning("Skipped: %s.", problem)  # such as lost+found, at the top of any Linux disk
        return
    for path, is_folder in paths.items():
        yield from _below(path, {*above, place}) if is_folder else [path]


def read_images(
    files: Sequence[Path], on_unreadable: Callable[[], None] = lambda: None
) -> Iterator[SourceFrame]:
    unreadable = 0
    for file in files:
        try:
            yield SourceFrame(read_image(file), file)
        except EdgeTTAError as error:
            unreadable += 1
            on_unreadable()
            log.warning("Skipped: %s", error)
    if unreadable == len(files):
        raise EdgeTTAError(f"None of the {len(files)} image files could be read. Check the folder.")
    if unreadable:
        log.warning("%d of %d image files were unreadable.", unreadable, len(files))


def read_image(path: Path) -> np.ndarray:
    """BGR, turned as its EXIF tag says, with alpha dropped."""
    check_pixels(_declared_pixels(path), str(path))
    try:
        # From bytes, because imread fails on non-ASCII names on some platforms.
        data = np.fromfile(path, np.uint8)
        if data[8:12].tobytes() == b"WEBP":
            return _read_webp(path)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except Exception:  # a damaged file can raise anything
        image = None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise _unreadable(path)
    if image.dtype == np.uint16:
        # Sensors often fill only the low 10, 12 or 14 bits, which would otherwise read as black.
        brightest = int(image.max())
        bits = next(bits for bits in (10, 12, 14, 16) if brightest < 1 << bits)
        image = np.right_shift(image, bits - 8, out=image).astype(np.uint8)
    return image


def _read_webp(path: Path) -> np.ndarray:
    """With Pillow, because OpenCV 4.8, which JetPack 6 has, ignores a WebP's EXIF tag."""
    import PIL.Image
    import PIL.ImageOps

    with PIL.Image.open(path) as picture:
        PIL.ImageOps.exif_transpose(picture, in_place=True)
        return cv2.cvtColor(np.asarray(picture.convert("RGB")), cv2.COLOR_RGB2BGR)


def check_pixels(pixels: float, name: str) -> None:
    if pixels > MAX_MEGAPIXELS * 1_000_000:
        raise EdgeTTAError(
            f"{name} is larger than the limit of {MAX_MEGAPIXELS} megapixels. Scale it down first."
        )


def _declared_pixels(path: Path) -> float:
    """From the header alone. OpenCV can't tell before it has allocated the whole image."""
    import PIL.Image  # a camera never needs it

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd EXIF tags, and of Pillow's own size limit
            with PIL.Image.open(path) as header:
                return header.width * header.height
    except PIL.Image.DecompressionBombError:
        return float("inf")
    except Exception as error:  # a damaged header can raise anything
        raise _unreadable(path) from error


def _unreadable(path: Path) -> EdgeTTAError:
    return EdgeTTAError(
        f"{path} cannot be read as an 8- or 16-bit image. Check the file, or convert it to PNG."
    )
