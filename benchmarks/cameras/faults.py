"""What befalls these cameras, besides the shifts that edge-tta ships."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator


def pixels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def places(frame: np.ndarray) -> np.ndarray:
    """How far down and across each pixel is, from 0 to 1."""
    return np.mgrid[0 : 1 : frame.shape[0] * 1j, 0 : 1 : frame.shape[1] * 1j][..., None]


def lamp(frame: np.ndarray, random: Generator) -> np.ndarray:
    """One warm light, which falls off with the square of distance."""
    down, across = places(frame)
    light = 0.8 / (1 + ((down - 0.7) ** 2 + (across - 0.3) ** 2) / 0.05)
    return pixels(frame * light * (0.5, 0.85, 1) + random.normal(0, 4, frame.shape))


def haze(frame: np.ndarray, random: Generator) -> np.ndarray:
    """It thickens towards the top, which is further away."""
    share = np.exp(-3 * (1.15 - places(frame)[0]))
    return pixels(share * frame + (1 - share) * 200 + random.normal(0, 1.5, frame.shape))


def rain(frame: np.ndarray, random: Generator) -> np.ndarray:
    drops = 1500.0 * (random.random(frame.shape[:2]) > 0.99)
    return pixels(0.8 * frame + cv2.blur(drops, (1, 13))[..., None])


def coded_night(frame: np.ndarray, random: Generator) -> np.ndarray:
    """Dark and noisy, and then coded as a video's key frame is."""
    dark = pixels(0.12 * frame + random.normal(0, 2, frame.shape))
    return cv2.imdecode(cv2.imencode(".webp", dark, [cv2.IMWRITE_WEBP_QUALITY, 75])[1], 1)


# Each one, and whether it acts on the model's picture or on the sensor's.
OUTDOORS = {"lamp": "picture", "haze": "picture", "rain": "picture", "coded_night": "sensor"}
FAULTS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "clean": lambda frame, _: frame,
    "covered": lambda frame, random: random.integers(2, 7, frame.shape, np.uint8),
    "dusk": lambda frame, _: (0.15 * frame).astype(np.uint8),
    "soft": lambda frame, _: cv2.GaussianBlur(frame, (0, 0), 5),
    **{fault.__name__: fault for fault in (lamp, haze, rain, coded_night)},
}
