"""Decoding one image file, which may have many pages."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError

from .depth import ValueRange, to_8_bits
from .limits import check_pixels, too_large

if TYPE_CHECKING:
    from PIL.Image import Image

DEEP_SUFFIXES = {".avif", ".jp2", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"}  # 16 bits fit
IMAGE_SUFFIXES = {
    *DEEP_SUFFIXES,
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".webp"),
    ".heic",  # OpenCV can't read it, but a phone's photographs shouldn't vanish without a word
}
_COUNTED_SUFFIXES = {".gif", ".tif", ".tiff"}  # opening every file would hold up a large folder
_PAGED_FORMATS = {"GIF", "PNG", "TIFF", "WEBP"}  # a JPEG's other pictures are previews and maps
_SUBFILE_TYPE, _BITS_PER_SAMPLE = 254, 258  # TIFF tags
_PREVIEW_OR_MASK = 0b101
_AS_STORED = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH


def read_image(path: Path, value_range: ValueRange | None = None) -> np.ndarray:
    """The first page in 8-bit BGR, turned as its EXIF tag says, with alpha dropped."""
    page = next(read_pages(path))
    if isinstance(page, EdgeTTAError):
        raise page
    return to_8_bits(page, value_range)


def read_pages(path: Path, step: int = 1) -> Iterator[np.ndarray | EdgeTTAError]:
    """Each page in 8- or 16-bit BGR, or why it can't be read. There is at least one."""
    try:
        picture = _open(path)
    except EdgeTTAError as error:
        yield error
        return
    with picture:
        paged = picture.format in _PAGED_FORMATS and getattr(picture, "is_animated", False)
        name = str(path)
        try:
            for number in itertools.islice(_turn_pages(picture), 0, None, step) if paged else [0]:
                name = f"Page {number + 1} of {path}" if paged else name
                yield _decode(picture, path, name, paged)
        except Exception:  # a damaged file can raise anything
            yield _unreadable(f"The rest of {path}")


def count_pages(path: Path) -> int:
    """An estimate, which takes an animated PNG or WebP for one."""
    count = 0
    if path.suffix.lower() in _COUNTED_SUFFIXES:
        with suppress(Exception), _open(path) as picture:  # reading it will name the damage
            if picture.format != "TIFF":
                return getattr(picture, "n_frames", 1) if picture.format in _PAGED_FORMATS else 1
            for _ in _turn_pages(picture):
                count += 1
    return count or 1


def _turn_pages(picture: Image) -> Iterator[int]:
    """Seeks to each page, but for a TIFF's smaller copies of the first."""
    with suppress(EOFError):
        for number in itertools.count():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of odd tags
                picture.seek(number)
            kind = getattr(picture, "tag_v2", {}).get(_SUBFILE_TYPE, 0)
            if not (number and kind & _PREVIEW_OR_MASK):
                yield number


def _open(path: Path) -> Image:
    """Reads the header alone. OpenCV can't tell a size before it has allocated the whole image."""
    import PIL.Image  # a camera never needs it

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd EXIF tags, and of Pillow's own size limit
            return PIL.Image.open(path)
    except PIL.Image.DecompressionBombError:
        raise too_large(str(path)) from None
    except Exception as error:  # a damaged header can raise anything
        raise _unreadable(str(path)) from error


def _decode(picture: Image, path: Path, name: str, paged: bool) -> np.ndarray | EdgeTTAError:
    image: np.ndarray | None
    try:
        check_pixels(picture.width * picture.height, name)
        bits = getattr(picture, "tag_v2", {}).get(_BITS_PER_SAMPLE, (8,))
        if paged and len(bits) > 1 and bits[0] > 8:  # Pillow would drop the low bits of colour
            with path.open("rb") as file:  # OpenCV crashes on a name that isn't UTF-8
                place = f"/dev/fd/{file.fileno()}"
                image = cv2.imreadmulti(place, picture.tell(), 1, flags=_AS_STORED)[1][0]
        # OpenCV 4.8, which JetPack 6 has, reads no GIF and ignores a WebP's EXIF tag.
        elif paged or picture.format in ("GIF", "WEBP"):
            image = _from_pillow(picture)
        else:  # from bytes, because imread fails on non-ASCII names on some platforms
            image = cv2.imdecode(np.fromfile(path, np.uint8), _AS_STORED)
    except EdgeTTAError as error:
        return error
    except Exception:  # a damaged file can raise anything
        image = None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        return _unreadable(name)
    return image


def _from_pillow(picture: Image) -> np.ndarray | None:
    import PIL.ImageOps

    # Pillow turns a TIFF by itself.
    page = picture if picture.format == "TIFF" else PIL.ImageOps.exif_transpose(picture)
    if page.mode.startswith("I;16"):
        return cv2.cvtColor(np.asarray(page).astype(np.uint16), cv2.COLOR_GRAY2BGR)
    if page.mode in ("I", "F"):  # signed, 32-bit or float, which would be clipped
        return None
    return cv2.cvtColor(np.asarray(page.convert("RGB")), cv2.COLOR_RGB2BGR)


def _unreadable(name: str) -> EdgeTTAError:
    return EdgeTTAError(
        f"{name} cannot be read as an 8- or 16-bit image. Check the file, or convert it to PNG."
    )
