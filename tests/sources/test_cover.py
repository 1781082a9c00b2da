"""Telling a picture that shows nothing from one that is merely poor."""

import itertools

import cv2
import numpy as np
import pytest

from edge_tta.shifts import apply_shift
from edge_tta.sources import open_source
from edge_tta.sources.cover import is_blank
from support import DATA, needs_data

SIZES = [(120, 160), (480, 640), (720, 1280), (640, 360)]


def covered(seed):
    """Any shade and colour, with light leaking in, a sensor's noise, the time, and a codec."""
    random = np.random.default_rng(seed)
    height, width = SIZES[seed % len(SIZES)]
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    light = 1 - random.uniform(0, 0.15) * ((x - random.uniform(-1, 1)) ** 2 + y**2)
    noise = random.uniform(0, 15) * random.standard_normal((height, width, 3), np.float32)
    image = (light[..., None] * random.uniform(0, 255, 3) + noise).clip(0, 255).astype(np.uint8)
    place = 4, round(height * random.choice([0.08, 0.97]))
    cv2.putText(image, "2026-01-31 23:59:59", place, 0, min(height, width) / 500, (255,) * 3, 2)
    return cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR)


@pytest.mark.parametrize("seed", range(12))
def test_a_covered_lens_is_blank_and_a_small_object_on_a_plain_belt_is_not(seed):
    image = covered(seed)
    assert is_blank(image)
    height, width = image.shape[:2]
    part = image[height // 2 :, width // 3 :][: height // 10, : height // 10]
    part[:] = 0 if part.mean() > 100 else 200
    assert not is_blank(image)


def test_a_picture_too_small_to_judge_is_not_blank():
    for shape in (1, 1, 3), (2, 500, 3), (500, 2, 3):
        assert not is_blank(np.zeros(shape, np.uint8))


@needs_data
@pytest.mark.parametrize("video", ["car-detection.mp4", "one-by-one-person-detection.mp4"])
def test_a_real_scene_is_not_blank_in_poor_conditions(video):
    frames = open_source(str(DATA / "videos" / video)).frames
    image, *later = (frame.image for frame in itertools.islice(frames, 0, 360, 70))
    random = np.random.default_rng(0)
    assert not is_blank(image) and not is_blank(image // 4)
    for shift in "gaussian_noise", "defocus_blur", "pixelate":
        assert not is_blank(apply_shift(image, shift, 5, random)), shift
    for each, shift in itertools.product([image, *later], ["low_light", "contrast"]):
        assert not is_blank(apply_shift(each, shift, 5, random)), shift
