"""Finding how far the view has moved, on views that are cut from one larger scene."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from edge_tta.methods.auto.pictures.alignment import Landmarks, moved
from edge_tta.methods.auto.pictures.estimate import estimate
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.optics import round_blur, stacked
from edge_tta.methods.auto.restoring.restoration import fit_restoration
from edge_tta.shifts import apply_shift
from fixed_cameras import PEOPLE, filmed, finished, pixels
from support import needs_data

MARGIN, HEIGHT, WIDTH = 12, 224, 320


def wide_scene():
    random, size = np.random.default_rng(0), (HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)
    layers = (
        ndimage.gaussian_filter(random.normal(0, 60 * each, (*size, 3)), (each, each, 0))
        for each in (1, 3, 8)
    )
    return pixels(128 + sum(layers))


SCENE = wide_scene()


def view(down=0, across=0):
    """Its scene has moved that far."""
    return SCENE[MARGIN - down :, MARGIN - across :][:HEIGHT, :WIDTH].copy()


@pytest.mark.parametrize("offset", [(0, 0), (3, 0), (0, -5), (-2, 7)])
def test_a_picture_is_moved_as_scipy_moves_it(offset):
    wanted = ndimage.shift(view(), (*offset, 0), order=0, mode="nearest")
    np.testing.assert_array_equal(moved(view(), offset), wanted)


@pytest.mark.parametrize(
    "shift", ["gaussian_noise", "contrast", "defocus_blur", "pixelate", "low_light", "infrared"]
)
def test_the_offset_is_found_under_a_shift_and_behind_a_subject(shift):
    random, landmarks = np.random.default_rng(0), Landmarks([view()])
    for offset in random.integers(-6, 7, (6, 2)):
        frame = view(*offset)
        frame[40:180, 60:200] = SCENE[:140, :140][::-1]
        found = landmarks.offset_in(apply_shift(frame, shift, 3, random))
        np.testing.assert_allclose(found, offset, atol=1)


@pytest.mark.parametrize("covered", [WIDTH, WIDTH * 3 // 5])
@pytest.mark.parametrize(
    ("period", "blur"), [(12, round_blur(9, 0)), (10, np.full((1, 15), 1 / 15))]
)
def test_a_fence_whose_stripes_a_blur_reverses_has_not_moved(period, blur, covered):
    fence = view()
    fence[:, :covered] = 128 + 60 * np.sin(np.arange(covered) * 2 * np.pi / period)[:, None]
    assert Landmarks([fence]).offset_in(cv2.filter2D(fence, -1, blur)) == (0, 0)


@needs_data
def test_a_person_who_walks_by_does_not_move_the_view():
    day = [cv2.resize(each, (224, 224), None, 0, 0, cv2.INTER_AREA) for each in filmed(PEOPLE, 24)]
    assert np.abs([*map(Landmarks(day[:8]).offset_in, day[8:])]).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (9, 10), (11, 11), (200, 200)])
def test_a_blank_picture_of_any_size_has_not_moved(size):
    blank = np.full((*size, 3), 90, np.uint8)
    assert Landmarks([blank]).offset_in(blank) == (0, 0)


def test_a_subject_that_stands_a_little_aside_does_not_hide_a_lenss_disc():
    def with_subject(left):
        frame = view()
        frame[40:180, left : left + 110] = 2 * SCENE[:140, :110][::-1].clip(64, 191) - 128
        return frame

    truth = round_blur(6, 0)
    live = [cv2.filter2D(with_subject(66), -1, truth)] * 8
    blurs = finished(estimate([with_subject(60)] * 8, live, None)).chain.blurs
    found, truth = stacked([blurs[0], truth])
    assert np.abs(found - truth).sum() < 0.15  # the nearest Gaussian is 0.4 away


def test_a_shake_that_moves_each_frame_is_measured_along_its_streak():
    random, streak = np.random.default_rng(0), np.full((1, 13), 1 / 13)
    live = [cv2.filter2D(view(*random.integers(-5, 6, 2)), -1, streak) for _ in range(8)]
    kernel = finished(estimate([view()] * 8, live, None)).chain.blurs.mean(axis=0)
    offsets = np.indices(kernel.shape) - len(kernel) // 2
    down, across = np.sqrt((offsets**2 * kernel).sum(axis=(1, 2)))
    assert down < 1.2 and across == pytest.approx(np.arange(13).std(), rel=0.15)


@pytest.mark.parametrize("drift", [0, 3], ids=["steady home", "drifting home"])
@pytest.mark.parametrize("offset", [(0, 0), (4, -6)])
def test_the_empty_scene_is_pasted_where_the_view_now_has_it(offset, drift):
    random, chain = np.random.default_rng(0), Chain(noise=25)
    good = [view(*random.integers(-drift, drift + 1, 2)) for _ in range(16)]
    plain = finished(fit_restoration(good, [chain.apply(each, random) for each in good], chain))
    frame, inner = chain.apply(view(*offset), random), np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    filtered, pasted = (
        np.std(each.apply(frame)[inner] - view(*offset)[inner].astype(float))
        for each in (plain, finished(plain.with_backdrop(good)))
    )
    assert pasted < filtered / 2
