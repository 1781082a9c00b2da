"""What can happen to a picture between the scene and the model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

SPREAD = 0.12  # the deviation of each varied setting's logarithm
_LARGEST = (64, 64, np.inf, 64, 100, 1 << 15, 1 << 15, *[np.inf] * 6)  # of a stored chain's values


@dataclass(frozen=True, eq=False)
class Chain:
    """Optics, exposure, sensor noise, resolution and codec, in that order."""

    disc: float = 0.0  # the radius of a defocus, in pixels
    softness: float = 0.0  # the deviation of a Gaussian blur
    # Gains for each colour's mean, and for what varies round it. Exposure follows each frame's
    # own mean, so a fixed offset would not hold from one frame to the next.
    brightness: np.ndarray = field(default_factory=lambda: np.ones(3))
    contrast: np.ndarray = field(default_factory=lambda: np.ones(3))
    noise: float = 0.0  # its deviation before clipping, in grey levels
    block: float = 1.0  # the side of one sensor pixel
    quality: int = 0  # JPEG's, or 0 for none
    coded_size: tuple[int, int] | None = None  # the width and height that the codec worked at

    def apply(self, picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
        size = picture.shape[1::-1]
        values = self._through_optics(picture.astype(np.float32))
        values = change_tone(values, self.brightness, self.contrast)
        if self.noise:
            values += self.noise * random.standard_normal(values.shape, np.float32)
        result = to_pixels(values)
        if self.block > 1:
            small = [max(1, round(side / self.block)) for side in size]
            result = cv2.resize(result, small, interpolation=cv2.INTER_AREA)
            result = cv2.resize(result, size, interpolation=cv2.INTER_NEAREST_EXACT)
        if self.quality:
            result = cv2.resize(result, self.coded_size or size, interpolation=cv2.INTER_CUBIC)
            coded = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, self.quality])[1]
            result = np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR))
            result = cv2.resize(result, size, interpolation=cv2.INTER_AREA)
        return result

    def varied(self, random: np.random.Generator) -> Chain:
        """One near this, so that what is learned does not rest on an exact estimate."""
        optics, noise, codec = np.exp(SPREAD * random.standard_normal(3)).tolist()
        brightness, contrast = np.exp(SPREAD / 2 * random.standard_normal(2))
        return replace(
            self,
            disc=self.disc * optics,
            softness=self.softness * optics,
            brightness=self.brightness * brightness,
            contrast=self.contrast * contrast,
            noise=self.noise * noise,
            quality=min(round(self.quality * codec), 100),
        )

    def as_array(self) -> np.ndarray:
        settings = self.disc, self.softness, self.noise, self.block, self.quality
        return np.array([*settings, *(self.coded_size or (0, 0)), *self.brightness, *self.contrast])

    @classmethod
    def from_array(cls, array: np.ndarray) -> Chain:
        if len(array) != len(_LARGEST) or not ((array >= 0) & (array <= _LARGEST)).all():
            raise ValueError("remedy.chain is out of range")
        disc, softness, noise, block, quality, width, height = array[:7].tolist()
        size = (int(width), int(height)) if min(width, height) >= 1 else None
        return cls(disc, softness, array[7:10], array[10:], noise, block, int(quality), size)

    def _through_optics(self, values: np.ndarray) -> np.ndarray:
        if self.disc:
            offsets = np.arange(-int(self.disc) - 1, int(self.disc) + 2)
            kernel = np.clip(self.disc + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
            values = cv2.filter2D(values, -1, kernel / kernel.sum())
        return cv2.GaussianBlur(values, (0, 0), self.softness) if self.softness else values


def change_tone(values: np.ndarray, brightness: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    return cv2.transform(values, tone_matrix(values, brightness, contrast))


def tone_matrix(picture: np.ndarray, brightness: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    return np.column_stack([np.diag(contrast), (brightness - contrast) * cv2.mean(picture)[:3]])


def to_pixels(values: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(values, 0))
