"""What befalls these cameras, besides the shifts that edge-tta ships."""

import zlib
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from edge_tta.shifts import apply_shift

from .video_codec import SUFFIX


def pixels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def places(frame: np.ndarray) -> np.ndarray:
    """How far down and across each pixel is, from 0 to 1."""
    return np.mgrid[0 : 1 : frame.shape[0] * 1j, 0 : 1 : frame.shape[1] * 1j][..., None]


def coded(frame: np.ndarray) -> np.ndarray:
    """As a video's key frame is."""
    return cv2.imdecode(cv2.imencode(".webp", frame, [cv2.IMWRITE_WEBP_QUALITY, 75])[1], 1)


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
    return coded(pixels(0.12 * frame + random.normal(0, 2, frame.shape)))


def shake(frame: np.ndarray, random: Generator) -> np.ndarray:
    """Each frame is smeared along a line of its own, of 12 to 24 pixels."""
    length, angle, canvas = random.uniform(12, 24), random.uniform(0, 180), np.zeros((248, 248))
    cv2.ellipse(canvas, ((123.5, 123.5), (8 * length, 8), angle), 1, -1)
    kernel = cv2.resize(canvas, (31, 31), interpolation=cv2.INTER_AREA)
    return cv2.filter2D(frame, -1, kernel / kernel.sum())


def coded_defocus(frame: np.ndarray, random: Generator) -> np.ndarray:
    """Round on the sensor, and so oval in a picture that is stretched to a square."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (29, 29))
    return coded(cv2.filter2D(frame, -1, disc / disc.sum()))


def sensor_noise(frame: np.ndarray, random: Generator) -> np.ndarray:
    """White on the sensor's mosaic, and so spread over pixels and colours by demosaicing."""
    mosaic = pixels(random.normal(128.5, 30, frame.shape[:2]))
    return pixels(frame + (cv2.cvtColor(mosaic, cv2.COLOR_BayerRG2BGR) - 128.0))


def steep_curve(frame: np.ndarray, random: Generator) -> np.ndarray:
    """Too little light, through a tone curve that crushes the shadows."""
    return pixels(100 * (frame / 255) ** 2.2 + random.normal(0.5, 3, frame.shape))


# Each one, and whether it acts on the model's picture or on the sensor's.
OUTDOORS = {"lamp": "picture", "haze": "picture", "rain": "picture", "coded_night": "sensor"}
BLURS = {"shake": "picture", "coded_defocus": "sensor"}
PAIRED_SHIFTS = "defocus_blur:3+jpeg:3", f"defocus_blur:1+low_light:2{SUFFIX}", f"pixelate{SUFFIX}"
FAULTS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "clean": lambda frame, _: frame,
    "covered": lambda frame, random: random.integers(2, 7, frame.shape, np.uint8),
    "dusk": lambda frame, _: (0.15 * frame).astype(np.uint8),
    "soft": lambda frame, _: cv2.GaussianBlur(frame, (0, 0), 5),
    **{fault.__name__: fault for fault in (lamp, haze, rain, coded_night, shake, coded_defocus)},
    **{fault.__name__: fault for fault in (sensor_noise, steep_curve)},
}


def damaged(frame: np.ndarray, shift: str, number: int) -> np.ndarray:
    """A stream's frame of that number, before any video codec. `shift` is NAME or NAME:SEVERITY,
    or several of those in order, joined by +.
    """
    for each in shift.removesuffix(SUFFIX).split("+"):
        name, _, severity = each.partition(":")
        random = np.random.default_rng([zlib.crc32(name.encode()), number])
        if name in FAULTS:
            frame = FAULTS[name](frame, random)
        else:
            frame = apply_shift(frame, name, float(severity or 5), random)
    return frame


def swayed(frame: np.ndarray, random: Generator) -> np.ndarray:
    """The mount was knocked by a few pixels, and moves in the wind."""
    moved = np.column_stack([np.eye(2), random.normal((3, 2), 1.2)])
    return cv2.warpAffine(
        frame, moved, frame.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def at_width(frame: np.ndarray, width: int) -> np.ndarray:
    size = width, round(width * len(frame) / frame.shape[1])
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
