"""Pasting the empty scene, on pictures whose scene and subjects are known."""

import cv2
import numpy as np
import pytest

from edge_tta.methods.auto.pictures.backdrop import Backdrop, empty_scene
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.optics import round_blur
from edge_tta.methods.auto.pictures.pixelation import Blocks, Grid
from edge_tta.methods.auto.restoring.restoration import fit_restoration
from fixed_cameras import backdrop, finished, pixels

SCENE = cv2.resize(backdrop(), (168, 112), interpolation=cv2.INTER_NEAREST)
CHAINS = {
    "noise": Chain(noise=25),
    "blur": Chain(round_blur(4, 0)[None]),
    "blocks": Chain(grid=Grid(Blocks(4), Blocks(4))),
    "codec": Chain(quality=8),
}
SPOT = np.s_[40:80, 60:100]


def home(scene=SCENE, unrest=1):
    random, pictures = np.random.default_rng(0), []
    for top, left in random.integers(80, size=(16, 2)):
        picture = scene + random.normal(0, unrest, scene.shape)
        picture[top : top + 30, left : left + 30] = random.uniform(0, 255, 3)
        pictures.append(pixels(picture))
    return pictures


def restored(picture, chain, good=None):
    """Without the backdrop, and with it."""
    random, good = np.random.default_rng(1), good or home()
    plain = finished(fit_restoration(good, [chain.apply(each, random) for each in good], chain))
    frame = chain.apply(pixels(picture), random)
    return [e.apply(frame).astype(float) for e in (plain, finished(plain.with_backdrop(good)))]


def test_the_empty_scene_has_no_ghost_of_a_place_that_is_usually_taken():
    random, pictures = np.random.default_rng(0), []
    for at in range(24):
        picture = SCENE + random.normal(0, 1, SCENE.shape)
        if at % 4:
            picture[SPOT] = random.uniform(0, 70, 3)
        pictures.append(pixels(picture * (0.8, 1, 1.1)[at % 3]))
    assert np.abs(np.median(pictures, axis=0) - SCENE)[SPOT].mean() > 30
    assert np.abs(finished(empty_scene(pictures)) - SCENE)[SPOT].mean() < 4


@pytest.mark.parametrize("exposure", [1, 0.85])
@pytest.mark.parametrize("shift", CHAINS)
def test_an_empty_frame_gets_back_what_no_filter_can(shift, exposure):
    plain, pasted = (
        np.std(e - exposure * SCENE) for e in restored(exposure * SCENE, CHAINS[shift])
    )
    assert pasted < plain / 3


@pytest.mark.parametrize("shift", CHAINS)
def test_a_subject_keeps_its_own_pixels(shift):
    picture = SCENE.copy()
    picture[SPOT] = 20, 30, 240
    plain, pasted = restored(picture, CHAINS[shift])
    assert np.abs(pasted - plain)[SPOT].mean() < 1 < np.abs(pasted - plain).mean()


def test_a_blurred_subject_is_not_hemmed_in_by_a_sharp_scene():
    picture = SCENE.copy()
    picture[48:64, 76:92] = 0
    plain, pasted = restored(picture, CHAINS["blur"])
    changes = np.abs(pasted - plain)
    assert changes[36:76, 64:104].mean() < changes[:, :40].mean() / 10


def test_a_busy_home_does_not_have_its_scene_pasted_over_a_subject():
    random, busy = np.random.default_rng(0), home()
    for picture in busy[1:]:
        crowd = cv2.resize(random.normal(0, 20, (7, 10, 3)), SCENE.shape[1::-1])
        picture[:] = pixels(picture + crowd)
    picture = SCENE.copy()
    picture[SPOT] += 20
    plain, pasted = restored(picture, CHAINS["blur"], busy)
    assert np.abs(pasted - plain)[SPOT].mean() < 1


@pytest.mark.parametrize("shift", CHAINS)
def test_a_subject_that_has_left_is_not_put_back(shift):
    parked = SCENE.copy()
    parked[SPOT] = 20, 30, 240
    plain, pasted = restored(SCENE, CHAINS[shift], home(parked))
    assert np.abs(pasted - plain)[SPOT].mean() < 2


def test_a_night_mode_is_not_given_the_colour_of_a_subject_that_may_have_left():
    parked = SCENE.copy()
    parked[SPOT] += 0, -30, 59  # as bright as the ground
    pasted = restored(SCENE, Chain(grey=True, noise=12), home(parked))[1]
    assert np.ptp(pasted, axis=2).max() <= 2


@pytest.mark.parametrize("chain", [Chain(noise=6), Chain(round_blur(0, 0.8)[None])])
@pytest.mark.parametrize("colour", [(50, 50, 50), (90, 0, 0)])
def test_a_thin_line_survives_a_mild_shift(colour, chain):
    picture = SCENE.copy()
    picture[55:57] -= colour
    plain, pasted = ((SCENE - each)[55:57].mean() for each in restored(picture, chain))
    assert pasted > 0.8 * plain > 10


def test_a_restless_scene_keeps_the_detail_that_a_change_of_tone_has_spared():
    picture = SCENE + np.random.default_rng(2).normal(0, 6, SCENE.shape)
    dimmer = Chain(brightness=np.full(3, 0.8), contrast=np.full(3, 0.8))
    plain, pasted = restored(picture, dimmer, home(unrest=6))
    assert np.std(pasted - plain) < 1


def test_a_camera_that_was_nudged_is_not_shown_its_old_view():
    nudged = np.roll(SCENE, 5, axis=1)
    plain, pasted = (np.std(each - nudged) for each in restored(nudged, Chain(noise=12)))
    assert pasted < 1.1 * plain


@pytest.mark.parametrize("size", [(1, 40), (5, 3), (57, 131)])
def test_pictures_of_any_size_are_pasted_and_stored(size):
    good = [cv2.resize(each, size[::-1]) for each in home()]
    chain = CHAINS["noise"]
    plain = finished(fit_restoration(good, good, chain))
    ours = finished(plain.with_backdrop(good)).backdrop
    again = Backdrop.from_arrays("remedy", ours.arrays(), good[0].shape)
    np.testing.assert_array_equal(again.paste(good[0]), ours.paste(good[0]))


@pytest.mark.parametrize(("row", "value"), [(0, 0), (1, -0.1), (1, 1.1)])
def test_stored_weights_out_of_range_are_refused(row, value):
    pasting = np.ones((2, 2, 2), np.float32)
    pasting[row, 0, 0] = value
    arrays = {"backdrop": np.zeros((2, 8, 8, 3), np.uint8), "pasting": pasting}
    with pytest.raises(ValueError, match=r"remedy\.pasting is out of range"):
        Backdrop.from_arrays("remedy", arrays, (8, 8, 3))
