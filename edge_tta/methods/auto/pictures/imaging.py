"""What can happen to a picture between the scene and the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from ...parts import checked
from .grain import Grain
from .jpeg import coded
from .optics import round_blur, scaled
from .overlay import scattered
from .pixelation import SOFTNESSES, Blocks, Grid
from .response import LUMA, Response, faded
from .shading import KNOTS, Shading

SPREAD = 0.12  # the deviation of each varied setting's logarithm
_LARGEST = (64, 64, np.inf, 64, 100, 1 << 15, 1 << 15, *[np.inf] * 6)  # of a stored chain's values
_RESPONSE_RANGE = (0.1, 0, 0, 0, 0, 1e-3), (10, 1, 1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class Chain:
    """Response, shading, optics, exposure, noise, colour, resolution, codec, overlay: in order."""

    blurs: np.ndarray | None = None  # kernels; a picture gets any one, since shaking differs
    # Gains for each colour's mean, and for what varies round it. Exposure follows each frame's
    # own mean, so a fixed offset would not hold from one frame to the next.
    brightness: np.ndarray = field(default_factory=lambda: np.ones(3))
    contrast: np.ndarray = field(default_factory=lambda: np.ones(3))
    noise: float = 0.0  # its deviation before clipping, in grey levels
    grid: Grid | None = None  # of pixelation
    quality: int = 0  # JPEG's, or 0 for none
    coded_size: tuple[int, int] | None = None  # the width and height that the codec worked at
    shading: Shading | None = None
    grey: bool = False  # as in a camera's night mode
    overlay: np.ndarray | None = None
    response: Response | None = None
    grain: Grain = field(default_factory=Grain)  # of the noise

    def apply(self, picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
        values = self.lit(picture)
        if self.blurs is not None:
            values = cv2.filter2D(values, -1, random.choice(self.blurs))
        values = change_tone(values, self.brightness, self.contrast)
        if self.noise:
            values += self.noise * self.grain.draw(values.shape[:2], random)
        result = to_pixels(values)
        if self.grey:
            result = faded(result, 0, LUMA)
        if self.grid:
            result = to_pixels(self.grid.apply(result))
        if self.quality:
            result = coded(result, self.quality, self.coded_size)
        if self.overlay is not None:
            result = to_pixels(result + scattered(self.overlay, picture.shape[:2], random))
        return result

    def lit(self, picture: np.ndarray) -> np.ndarray:
        """After the response and the shading alone."""
        values = self.response.apply(picture) if self.response else picture.astype(np.float32)
        return self.shading.apply(values) if self.shading else values

    @property
    def gain(self) -> np.ndarray:
        """Of each colour's contrast, as a mean over the picture."""
        share = self.shading.mean_share if self.shading else 1
        return self.contrast * share * (self.response.slope if self.response else 1)

    def varied(self, random: np.random.Generator) -> Chain:
        """One near this, so that what is learned does not rest on an exact estimate."""
        optics, noise, codec = np.exp(SPREAD * random.standard_normal(3)).tolist()
        brightness, contrast = np.exp(SPREAD / 2 * random.standard_normal(2))
        return replace(
            self,
            blurs=None if self.blurs is None else scaled(random.choice(self.blurs), optics)[None],
            brightness=self.brightness * brightness,
            contrast=self.contrast * contrast,
            noise=self.noise * noise,
            quality=min(round(self.quality * codec), 100),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        # The places of a round blur and of square blocks are only read: see `from_arrays`.
        settings = 0, 0, self.noise, 1, self.quality
        size, tone = self.coded_size or (0, 0), (*self.brightness, *self.contrast)
        arrays = {"chain": np.array([*settings, *size, *tone]), "grey": np.array(int(self.grey))}
        if shading := self.shading:
            arrays |= {
                "shading": shading.knots,
                "airlight": np.array([shading.airlight, shading.level]),
            }
        if response := self.response:
            arrays["response"] = np.array(
                [response.gamma, response.saturation, *response.weights, response.level]
            )
        if any(self.grain):
            arrays["grain"] = np.array(self.grain, np.float64)
        if grid := self.grid:
            arrays["grid"] = np.array([*grid.down, *grid.across, grid.softness], np.float64)
        measured = {"blurs": self.blurs, "overlay": self.overlay}
        return arrays | {name: each for name, each in measured.items() if each is not None}

    @classmethod
    def from_arrays(cls, part: str, arrays: Mapping[str, np.ndarray]) -> Chain:

        def take(name: str, shape: Any, least: Any, most: Any, dtype: type) -> np.ndarray:
            array = checked(part, arrays, name, shape, dtype)
            if not ((array >= least) & (array <= most)).all():
                raise ValueError(f"{part}.{name} is out of range")
            return array

        array = take("chain", (len(_LARGEST),), 0, _LARGEST, np.float64)
        disc, softness, noise, block, quality, width, height = array[:7].tolist()
        size = (int(width), int(height)) if min(width, height) >= 1 else None
        # A stored blur is either its kernels, or the size of a round one.
        blurs = round_blur(disc, softness)[None] if disc or softness else None
        if "blurs" in arrays:
            blurs = take("blurs", (None, None, None), 0, 1, np.float32)
            if not (blurs.size and np.allclose(blurs.sum(axis=(1, 2)), 1, atol=1e-3)):
                raise ValueError(f"{part}.blurs is out of range")
        # Likewise, pixelation is either a grid, or about the side of square, hard-edged blocks.
        grid = Grid(Blocks(block), Blocks(block), SOFTNESSES[0]) if block > 1 else None
        if "grid" in arrays:
            values = take("grid", (5,), (1, 0, 1, 0, 1e-3), 64, np.float64).tolist()
            grid = Grid(Blocks(*values[:2]), Blocks(*values[2:4]), values[4])
        chain = cls(blurs, array[7:10], array[10:], noise, grid, int(quality), size)
        if "shading" in arrays:
            knots = take("shading", (KNOTS, KNOTS), -16, 16, np.float32)
            levels = take("airlight", (2,), 0, 255, np.float64).tolist()
            chain = replace(chain, shading=Shading(knots, *levels))
        if "grain" in arrays:
            values = take("grain", (2,), 0, (1, 8), np.float64).tolist()
            chain = replace(chain, grain=Grain(*values))
        if "response" in arrays:
            values = take("response", (6,), *_RESPONSE_RANGE, np.float64).tolist()
            gamma, saturation, *weights, level = values
            chain = replace(chain, response=Response(gamma, saturation, np.array(weights), level))
        if "overlay" in arrays:
            overlay = take("overlay", (None, None, None, 3), -510, 510, np.float32)
            chain = replace(chain, overlay=overlay)
        return replace(chain, grey="grey" in arrays and bool(take("grey", (), 0, 1, np.int64)))


def change_tone(values: np.ndarray, brightness: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    return cv2.transform(values, tone_matrix(values, brightness, contrast))


def tone_matrix(picture: np.ndarray, brightness: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    return np.column_stack([np.diag(contrast), (brightness - contrast) * cv2.mean(picture)[:3]])


def mean_of_colours(values: np.ndarray) -> np.ndarray:
    """Not brightness, which would all but miss a blue subject."""
    return cv2.transform(values, np.full((1, 3), 1 / 3))


def to_pixels(values: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(values, 1, values, 0, 0, dtype=cv2.CV_8U)  # it rounds and clips
