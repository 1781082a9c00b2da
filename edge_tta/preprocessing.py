"""From a camera frame to the model's input."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edge_tta.errors import EdgeTTAError

MAX_SIDE = 4096
ALIGNMENTS = "centre", "top-left"
_MARGIN = 16  # resized pixels beyond a crop, at most
_ENLARGE = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
FILTERS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "nearest": cv2.INTER_NEAREST}


def check_frame(frame: object) -> None:
    expected = "A frame is a uint8 NumPy array of shape H x W x 3, in BGR order"
    if frame is None:
        raise EdgeTTAError(f"The frame is None, which OpenCV gives when a read fails. {expected}.")
    if not isinstance(frame, np.ndarray):
        raise EdgeTTAError(f"The frame is a {type(frame).__name__}. {expected}.")
    if frame.size == 0:
        raise EdgeTTAError(f"The frame is empty: its shape is {frame.shape}. {expected}.")
    if frame.dtype != np.uint8:
        raise EdgeTTAError(f"The frame's dtype is {frame.dtype}. {expected}: scale it to 0..255.")
    if frame.ndim != 3 or frame.shape[2] != 3:
        raise EdgeTTAError(f"The frame's shape is {frame.shape}. {expected}: see cv2.cvtColor.")


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    mean: tuple[float, ...]  # for RGB in [0, 1]; one value for a model that takes grey
    std: tuple[float, ...]
    crop: float  # the central share that is kept after resizing
    stretch: bool = False  # resize each side by itself, rather than keep the aspect ratio
    interpolation: str = "bilinear"  # for enlarging, where `resize` is "area"
    order: str = "RGB"  # of the channels that the model takes
    resize: str = "area"  # which antialiases; or one of FILTERS, to shrink and enlarge with
    pad: tuple[int, ...] | None = None  # the RGB of bars that fit the whole frame in
    align: str = "centre"  # where the frame lies between those bars

    def __post_init__(self) -> None:
        if not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in self.size):
            raise EdgeTTAError(
                f"size must be 1 to {MAX_SIDE} pixels a side, not {self.height}x{self.width}."
            )
        if len(self.mean) not in (1, 3) or not all(abs(value) <= 1 for value in self.mean):
            raise EdgeTTAError(
                f"mean must be R,G,B for pixels in [0, 1], not {self.mean}. "
                "Divide values on the 0..255 scale by 255."
            )
        if len(self.std) != len(self.mean) or not all(0 < value <= 2 for value in self.std):
            raise EdgeTTAError(
                f"std must be R,G,B above 0 for pixels in [0, 1], not {self.std}. "
                "Divide values on the 0..255 scale by 255."
            )
        if not 0.1 <= self.crop <= 1:
            raise EdgeTTAError(f"crop must be from 0.1 to 1, not {self.crop}.")
        if self.pad is not None and [level in range(256) for level in self.pad] != [True] * 3:
            raise EdgeTTAError(f"pad must be R,G,B from 0 to 255, not {self.pad}.")
        filters_exist = self.interpolation in _ENLARGE and self.resize in ("area", *FILTERS)
        if not filters_exist or self.order not in ("RGB", "BGR") or self.align not in ALIGNMENTS:
            raise EdgeTTAError(
                f"Unknown preprocessing: {self.resize}, {self.interpolation}, {self.order}, "
                f"{self.align}. Upgrade edge-tta."
            )

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def needs_version_2(self) -> bool:
        """Whether a reader of bundle format 1, which knows neither field, would misread it."""
        return self.resize != "area" or self.pad is not None

    @property
    def needs_version_3(self) -> bool:
        return self.align != "centre"

    def describe(self) -> str:
        fit = "stretch" if self.stretch else "pad" if self.pad else "keep aspect"
        fit += " at the right and bottom" * (self.align == "top-left")
        resize = f"area and {self.interpolation}" if self.resize == "area" else self.resize
        mean, std = (",".join(f"{value:g}" for value in each) for each in (self.mean, self.std))
        size = f"{self.height}x{self.width} {self.order if len(self.mean) == 3 else 'grey'}"
        return f"{size}, {fit}, crop {self.crop:.3g}, {resize}, mean {mean}, std {std}"

    def fit(self, frame: np.ndarray) -> np.ndarray:
        """A new BGR picture of the model's size."""
        check_frame(frame)
        taken, resized = self._sizes(*frame.shape[:2])
        picture = self._resize_and_crop(_centre(frame, *taken), *resized)
        return picture if self.stretch else self.with_bars(picture)

    def to_frame(self, boxes: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
        """Undo `fit` for rows of x1, y1, x2, y2, and clip them to a frame of that W x H."""
        whole = frame_size[::-1]
        scales, offsets = [], []
        for length, taken, resized, side in zip(
            whole, *self._sizes(*whole), self.size, strict=True
        ):
            start = _margin(resized, side) if resized > side else -self._bars(side - resized)[0]
            scales.append(taken / resized)
            offsets.append(_margin(length, taken) + start * taken / resized)
        moved = boxes * (scales[::-1] * 2) + offsets[::-1] * 2
        return moved.clip(0, frame_size * 2).astype(np.float32)

    def size_between_bars(self, frame_size: tuple[int, int]) -> tuple[int, ...]:
        """The height and width that a frame of that W x H fills."""
        resized = self._sizes(*frame_size[::-1])[1] if self.pad else self.size
        return tuple(map(min, resized, self.size))

    def size_in_frame(self, frame_size: tuple[int, int]) -> tuple[int, int]:
        """The width and height of the part of such a frame that its picture shows."""
        whole = np.array([[0, 0, self.width, self.height]])
        left, top, right, bottom = self.to_frame(whole, frame_size)[0].tolist()
        return max(round(right - left), 1), max(round(bottom - top), 1)

    def with_bars(self, inner: np.ndarray) -> np.ndarray:
        if not self.pad:
            return inner
        rows, columns = map(self._bars, (self.height - inner.shape[0], self.width - inner.shape[1]))
        return cv2.copyMakeBorder(inner, *rows, *columns, cv2.BORDER_CONSTANT, value=self.pad[::-1])

    def without_bars(self, picture: np.ndarray) -> np.ndarray:
        """Judged by the pixels, so that it also suits a frame that came with its bars."""
        if not self.pad:
            return picture
        bar = np.array(self.pad[::-1], np.uint8)
        left, top, width, height = cv2.boundingRect(cv2.bitwise_not(cv2.inRange(picture, bar, bar)))
        if not width:
            return picture
        if self.align == "top-left":
            return self.centre(picture, (top + height, left + width))
        # A bar has its match on the other side, which is one pixel wider at most.
        below, right = self.height - top - height, self.width - left - width
        spare = min(2 * top + 1, 2 * below), min(2 * left + 1, 2 * right)
        return self.centre(picture, (self.height - spare[0], self.width - spare[1]))

    def centre(self, picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """The part that `with_bars` would put a picture of that height and width in."""
        (top, _), (left, _) = self._bars(self.height - size[0]), self._bars(self.width - size[1])
        return np.ascontiguousarray(picture[top : top + size[0], left : left + size[1]])

    def as_seen(self, picture: np.ndarray) -> np.ndarray:
        """Still in three channels, but without the colour that a grey model never gets."""
        if len(self.mean) == 3:
            return picture
        return cv2.cvtColor(self.pixels(picture), cv2.COLOR_GRAY2BGR)

    def normalise_into(self, picture: np.ndarray, memory: np.ndarray) -> None:
        """Fills contiguous float32 with a plane for each of the model's channels."""
        planes = cv2.split(self.pixels(picture) if len(self.mean) == 1 else picture)[::-1]
        results = memory.reshape(-1, *picture.shape[:2])[:: -1 if self.order == "BGR" else 1]
        for plane, mean, std, result in zip(planes, self.mean, self.std, results, strict=True):
            # One vectorised pass, which is quicker than a lookup.
            cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, result, cv2.CV_32F)

    def normalise(
        self, picture: np.ndarray, layout: str | None = "NCHW", dtype: str = "float32"
    ) -> np.ndarray:
        """The batch of one for a picture from `fit`."""
        values = np.empty((len(self.mean), *picture.shape[:2]), np.float32)
        self.normalise_into(picture, values)
        if np.dtype(dtype).kind != "f":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = values.astype(dtype, copy=False)
        return (values.transpose(1, 2, 0) if layout in ("NHWC", "HWC") else values)[None]

    def pixels(self, picture: np.ndarray) -> np.ndarray:
        """The bytes of a picture from `fit`, in the model's channels, for a graph to normalise."""
        if len(self.mean) == 1:
            return cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        return picture if self.order == "BGR" else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)

    def _sizes(self, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """For such a frame, the central part that is resized, and what that is resized to."""
        whole, cover = (height, width), [math.floor(side / self.crop + 1e-6) for side in self.size]
        if self.stretch:
            return whole, tuple(cover)
        if self.pad:
            zoom = min(cover[0] / height, cover[1] / width)
            return whole, tuple(max(round(side * zoom), 1) for side in whole)
        zoom = max(cover[0] / height, cover[1] / width)
        # A thin strip would grow huge; all but its middle is cropped away in any case.
        taken = (
            min(height, math.ceil(3 * cover[0] / zoom)),
            min(width, math.ceil(3 * cover[1] / zoom)),
        )
        return taken, tuple(math.floor(side * zoom + 1e-6) for side in taken)

    def _bars(self, spare: int) -> tuple[int, int]:
        before = spare // 2 if self.align == "centre" else 0
        return before, spare - before

    def _resize_and_crop(self, frame: np.ndarray, height: int, width: int) -> np.ndarray:
        """In the order that the models were evaluated with, or as good as."""
        if self.resize != "area":
            picture = cv2.resize(frame, (width, height), interpolation=FILTERS[self.resize])
            return _centre(picture, *self.size)
        if frame.shape[0] < 2 * height or frame.shape[1] < 2 * width:
            return _centre(self._resize(frame, height, width), *self.size)
        # Cropping first reads about half of a 1080p frame.
        shrinkage = min(frame.shape[0] // height, frame.shape[1] // width)
        halvings = shrinkage.bit_length() - 2  # which leaves a factor of 2 to 4
        rows, height, top = _span(frame.shape[0], height, min(height, self.height), 1 << halvings)
        columns, width, left = _span(frame.shape[1], width, min(width, self.width), 1 << halvings)
        frame = frame[rows, columns]
        for _ in range(halvings):  # OpenCV has a vectorised path for a factor of exactly 2
            frame = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return self._resize(frame, height, width)[top : top + self.height, left : left + self.width]

    def _resize(self, frame: np.ndarray, height: int, width: int) -> np.ndarray:
        # INTER_AREA antialiases only when neither side grows, so shrink first and enlarge after.
        shrunk = min(width, frame.shape[1]), min(height, frame.shape[0])
        picture = frame
        if shrunk != frame.shape[1::-1] or shrunk == (width, height):  # the caller gets a copy
            picture = cv2.resize(frame, shrunk, interpolation=cv2.INTER_AREA)
        if shrunk != (width, height):
            enlarge = _ENLARGE[self.interpolation]
            picture = cv2.resize(picture, (width, height), interpolation=enlarge)
        return picture


def _span(length: int, resized: int, cropped: int, multiple: int) -> tuple[slice, int, int]:
    """A `multiple` of pixels along one side that cover the crop, their resized length, and the
    crop's place in that. They end where the two grids of pixels meet best, so nothing moves.
    """
    scale, first = length / resized, round((resized - cropped) / 2)
    starts = range(first, max(first - _MARGIN, -1), -1)
    start = min(starts, key=lambda edge: abs(math.remainder(edge * scale, 1)))
    begin = round(start * scale)
    stops = range(first + cropped, min(first + cropped + _MARGIN, resized + 1))
    stop = min(stops, key=lambda edge: abs(math.remainder(edge * scale - begin, multiple)))
    count = min(round((stop * scale - begin) / multiple), (length - begin) // multiple)
    return slice(begin, begin + multiple * count), stop - start, first - start


def _margin(length: int, kept: int) -> int:
    return max(0, round((length - kept) / 2))


def _centre(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = _margin(frame.shape[0], height), _margin(frame.shape[1], width)
    return frame[top : top + height, left : left + width]
