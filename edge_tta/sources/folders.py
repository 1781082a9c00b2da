"""Image files as a source: finding them, and reading them in turn."""

from __future__ import annotations

import logging
import mimetypes
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError

from .depth import SURVEYED, Scale, ValueRange
from .images import DEEP_SUFFIXES, IMAGE_SUFFIXES, count_pages, read_pages
from .stream import SourceFrame, Stream

log = logging.getLogger("edge_tta")


def image_files(folder: Path) -> list[Path]:
    """Images in the folder and below it, in natural name order. Hidden ones are left out."""

    def natural(path: Path) -> list[list[int | str]]:
        parts = (re.split(r"(\d+)", part.casefold()) for part in path.relative_to(folder).parts)
        return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts]

    found = sorted(_below(folder, set()))
    others = [path for path in found if path.suffix.lower() not in IMAGE_SUFFIXES]
    if media := [path for path in others if _is_picture_or_video(path)]:
        log.warning(
            "Passed over the videos, and images of other formats, in %s: %d, such as %s.",
            *(folder, len(media), media[0].name),
        )
    files = (
        path
        for path in found
        if path.suffix.lower() in IMAGE_SUFFIXES
        and (path.is_file() or not path.exists())  # a broken link is named when it is read
    )
    return sorted(files, key=natural)


def _is_picture_or_video(path: Path) -> bool:
    kind, _ = mimetypes.guess_type(f"file{path.suffix}")
    return (kind or "").startswith(("image/", "video/"))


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


def open_images(files: Sequence[Path], name: str, value_range: ValueRange | None) -> Stream:
    stream = Stream(iter(()), sum(map(count_pages, files)))
    stream.frames = read_images(files, stream.count_unreadable, value_range, name)
    return stream


def open_image(file: Path, value_range: ValueRange | None) -> Stream:
    """A file that gives nothing fails here, with its own error."""
    pages = read_pages(file)
    first = next(pages)
    if isinstance(first, EdgeTTAError) and next(pages, None) is None:
        raise first
    return open_images([file], str(file), value_range)


def read_images(
    files: Sequence[Path],
    on_unreadable: Callable[[], None] = lambda: None,
    value_range: ValueRange | None = None,
    name: str = "The folder",
) -> Iterator[SourceFrame]:
    """Every page of every file."""
    scale = Scale(name, value_range, lambda: _survey(files))
    unreadable, has_read = set(), False
    for file in files:
        for page in read_pages(file):
            if isinstance(page, EdgeTTAError):
                unreadable.add(file)
                on_unreadable()
                log.warning("Skipped: %s", page)
            else:
                has_read = True
                yield SourceFrame(scale.to_8_bits(page), file)
    if not has_read:
        raise EdgeTTAError(f"None of the {len(files)} image files could be read. Check the folder.")
    if unreadable:
        log.warning("%d of %d image files were unreadable.", len(unreadable), len(files))


def measure_range(files: Sequence[Path]) -> ValueRange | None:
    """The range that these files would get as one source, if they have 16 bits."""
    return ValueRange.measure(_survey(files))


def _survey(files: Sequence[Path]) -> Iterator[np.ndarray]:
    deep = [file for file in files if file.suffix.lower() in DEEP_SUFFIXES]
    chosen = deep[:: len(deep) // SURVEYED or 1]
    for file in chosen:
        step = count_pages(file) * len(chosen) // SURVEYED or 1
        yield from (page for page in read_pages(file, step) if isinstance(page, np.ndarray))
