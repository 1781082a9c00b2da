"""Two faults at once, of which one hides the other, against what the test applied."""

import cv2
import numpy as np
import pytest

from edge_tta.methods.auto.pictures.optics import deviation_of
from edge_tta.methods.auto.pictures.signature import LIMIT, distance, textured_tiles, with_coding
from edge_tta.shifts import apply_shift
from fixed_cameras import CARS, PEOPLE, coded, explanation_of, filmed, pixels
from support import needs_data

pytestmark = needs_data


def blurred(frames, deviation):
    return [cv2.GaussianBlur(each, (0, 0), deviation) for each in frames]


def noisy(frames, deviation):
    random = np.random.default_rng(0)
    return [pixels(each + random.normal(0, deviation, each.shape)) for each in frames]


def pixelated(frames):
    return [apply_shift(each, "pixelate", 5, np.random.default_rng(0)) for each in frames]


def distances(home, frames):
    known = np.array([*map(with_coding, home)])
    return [distance(with_coding(each), known, textured_tiles(known)) for each in frames]


def test_pixelation_is_a_shift_through_h264_and_h264_alone_is_none(video_codec):
    day = filmed(PEOPLE, 32)
    clean, blocks = ([*map(video_codec(), each)][8:] for each in (day[8:], pixelated(day[8:])))
    assert max(distances(day[:8], clean)) < LIMIT / 2
    assert min(distances(day[:8], blocks)) > 1.5 * LIMIT


@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_blocks_are_measured_through_h264(video, video_codec):
    day = filmed(video, 24)
    live = [*map(video_codec(), pixelated(day[8:]))][8:]
    assert explanation_of(day[:8], live).chain.grid.across.side == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_a_mild_blur_is_measured_under_noise_and_noise_alone_gets_none(video):
    day = filmed(video, 16)
    chain = explanation_of(day[:8], noisy(blurred(day[8:], 1.5), 8)).chain
    assert (deviation_of(chain.blurs), chain.noise) == pytest.approx((1.5, 8), rel=0.15)
    assert explanation_of(day[:8], noisy(day[8:], 8)).chain.blurs is None


def test_a_blur_is_measured_in_a_night_through_h264(video_codec):
    day = filmed(PEOPLE, 24)
    night = noisy([0.25 * each for each in blurred(day[8:], 2)], 3)
    chain = explanation_of(day[:8], [*map(video_codec(), night)][8:]).chain
    assert 1.7 < deviation_of(chain.blurs) < 3  # the codec adds some


@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_a_blur_and_the_coarse_jpeg_after_it_are_both_measured(video):
    day = filmed(video, 16)
    chain = explanation_of(day[:8], [coded(each, 15) for each in blurred(day[8:], 3)]).chain
    assert chain.quality == pytest.approx(15, abs=1)
    assert deviation_of(chain.blurs) == pytest.approx(3, rel=0.3)


@pytest.mark.parametrize("light", [0.18, 0.25])
@pytest.mark.parametrize("noise", [2.5, 3, 3.5])
def test_a_flat_road_at_night_is_explained_through_h264(light, noise, video_codec):
    day = filmed(CARS, 24)
    night = [*map(video_codec(), noisy([light * each for each in day[8:]], noise))][8:]
    assert explanation_of(day[:8], night).chain.brightness == pytest.approx([light] * 3, rel=0.15)
