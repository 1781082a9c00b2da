"""Turning a source's 16-bit values into 8 bits, by one scale for all of its frames."""

from __future__ import annotations

import functools
import logging
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from edge_tta.errors import EdgeTTAError

log = logging.getLogger("edge_tta")

SURVEYED = 32  # places in a long file or a folder that its range is measured at
SENSOR_BITS = 8, 10, 12, 14, 16
NARROW = 1 / 8  # of those bits' values; a narrower band, such as a thermal camera's, is stretched
STRAY = 0.001  # the share of a picture's pixels, at each end, that has no say
MEASURED_PIXELS = 100_000


@dataclass(frozen=True)
class ValueRange:
    """The values that become black and white."""

    low: int
    high: int

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high <= 65535:
            raise _bad_range(str(self))

    @classmethod
    def parse(cls, text: str | None) -> ValueRange | None:
        if text is None:
            return None
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
            raise _bad_range(text)
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def measure(cls, images: Iterable[np.ndarray]) -> ValueRange | None:
        """None if no 16-bit picture shows anything."""
        spans = [_span(image) for image in images if image.dtype == np.uint16]
        # A blank frame, as from a closed shutter, says nothing of the scene.
        if not (spans := [(low, high) for low, high in spans if low < high]):
            return None
        low, high = min(low for low, _ in spans), max(high for _, high in spans)
        whole = cls.holding(high)
        return cls(low, high) if high - low < NARROW * whole.high else whole

    @classmethod
    def holding(cls, value: int) -> ValueRange:
        """Sensors often fill only the low bits, which would otherwise read as black."""
        return cls(0, next(2**bits - 1 for bits in SENSOR_BITS if value < 2**bits))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return _levels(self.low, self.high)[image]

    def __str__(self) -> str:
        return f"{self.low},{self.high}"


class Scale:
    """One source's range: the given one, else its survey's, else its first picture's."""

    def __init__(
        self,
        name: str,
        given: ValueRange | None,
        survey: Callable[[], Iterable[np.ndarray]] = tuple,
    ) -> None:
        self.given = self._range = given
        self._name, self._survey = name, survey
        self._warned = self._has_scaled = False

    def to_8_bits(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8:
            if self.given and not self._has_scaled:
                self._warn("%s gives 8-bit frames, which --range leaves as they are.")
            return image
        self._has_scaled = True
        if self._range is None:
            self._range = ValueRange.measure(self._survey()) or ValueRange.measure([image])
            self._survey = tuple  # once is enough
            if self._range is None:
                return to_8_bits(image, None)
            log.info("%s has 16 bits, and is read as with --range %s.", self._name, self._range)
        if not self.given and not self._range.low <= np.median(_some(image)) <= self._range.high:
            self._warn("%s has left the range that it began in, and is clipped. Give --range.")
        return self._range.apply(image)

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(message, self._name)


def to_8_bits(image: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    """Without a range, the picture is a source by itself."""
    if image.dtype == np.uint8:
        return image
    chosen = value_range or ValueRange.measure([image]) or ValueRange.holding(_span(image)[1])
    return chosen.apply(image)


def _span(image: np.ndarray) -> tuple[int, int]:
    values = np.sort(_some(image), axis=None)
    pixels = values.size // 3
    stray = 3 * min(math.ceil(STRAY * pixels), (pixels - 1) // 2)
    return int(values[stray]), int(values[-1 - stray])


def _some(image: np.ndarray) -> np.ndarray:
    stride = math.isqrt(image.shape[0] * image.shape[1] // MEASURED_PIXELS) | 1
    return image[::stride, ::stride]


@functools.lru_cache(maxsize=16)
def _levels(low: int, high: int) -> np.ndarray:
    levels = np.clip((np.arange(65536) - low) * 256 // (high - low + 1), 0, 255).astype(np.uint8)
    levels[high:] = 255  # which a range of under 256 values would not reach
    return levels


def _bad_range(text: str) -> EdgeTTAError:
    return EdgeTTAError(
        f"{text!r} is not a range of 16-bit values. Give --range LOW,HIGH: two whole numbers "
        "from 0 to 65535, the lower first, such as 0,4095."
    )
