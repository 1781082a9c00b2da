"""Measuring a camera's tone curve, saturation and noise, against what the test applied."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from edge_tta.methods.auto.fixed_camera.mending import may_be_better
from edge_tta.methods.auto.pictures.estimate import estimate
from edge_tta.methods.auto.pictures.grain import Grain
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.response import LUMA, Response, fit_response
from edge_tta.methods.auto.pictures.shading import Background
from edge_tta.methods.auto.pictures.signature import is_grey
from edge_tta.methods.auto.restoring.restoration import fit_restoration
from edge_tta.shifts import apply_shift
from fixed_cameras import (
    CARS,
    LAMP,
    PEOPLE,
    SIDE,
    any_two_pictures,
    curved,
    demosaiced_noise,
    error,
    explanation_of,
    filmed,
    finished,
    footage,
    pixels,
    spoiled,
)
from support import needs_data

GOOD, LATER, UNSEEN = footage(16)[0], footage(8, seed=1)[0], footage(6, seed=2)[0]
RED_LED = np.array([0.05, 0.35, 0.6])


def responded(frame, gamma, saturation, weights, light=1):
    grey = (frame @ weights)[..., None]
    return pixels(light * 255 * ((grey + saturation * (frame - grey)) / 255) ** gamma)


def chain_for(live, good=GOOD):
    return Chain.from_arrays("remedy", finished(estimate(good, live, None)).chain.arrays())


@pytest.mark.parametrize("light", [1, 0.5, 1.6 * LAMP], ids=["same", "dim", "lamp"])
@pytest.mark.parametrize(
    "setting", [(2.2, 1, LUMA), (0.45, 1, LUMA), (1, 0.3, LUMA), (0.6, 0, RED_LED)]
)
def test_a_response_is_measured_and_suits_subjects_that_it_never_saw(setting, light):
    chain = chain_for([responded(frame, *setting, light) for frame in LATER])
    assert chain.response.gamma == pytest.approx(setting[0], rel=0.12)
    assert chain.response.saturation == pytest.approx(setting[1], abs=0.1)
    made = [chain.apply(frame, np.random.default_rng(0)) for frame in UNSEEN]
    assert error(made, [responded(frame, *setting, light) for frame in UNSEEN]) < 2.5


@pytest.mark.parametrize("fault", ["dusk", "blur", "noise", "lamp", "haze", "rain", "grain"])
def test_other_faults_get_no_response(fault):
    assert chain_for(spoiled(LATER, fault)).response is None


@pytest.mark.parametrize("setting", [(2.2, 1), (0.45, 1), (1.5, 0.4)])
def test_a_restoration_undoes_a_response(setting):
    chain = Chain(response=Response(*setting, LUMA, 0.5))
    spoilt = [responded(frame, *setting, LUMA) for frame in GOOD + UNSEEN]
    restoration = finished(fit_restoration(GOOD, spoilt[:16], chain))
    assert error([*map(restoration.apply, spoilt[16:])], UNSEEN) < 1.5


@pytest.mark.parametrize("gamma", [0.2, 0.5, 2, 5])
def test_undoing_a_curve_keeps_the_order_of_levels_and_magnifies_no_step_much(gamma):
    ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    levels = Response(gamma, 1, LUMA, 0.5).undo(ramp)[0, :, 0].astype(int)
    assert levels[-1] == 255 and set(np.diff(levels)) <= {0, 1, 2, 3, 4}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(16))
def test_a_response_between_any_two_pictures_can_be_stored_and_undone(seed):
    random = np.random.default_rng(seed)
    good, live = any_two_pictures(random)
    response, _ = fit_response(Background.of([good]), Background.of([live]), None, seed % 2 == 0)
    chain = Chain.from_arrays("remedy", Chain(response=response).arrays())
    made = chain.apply(good, random)
    assert np.isfinite(chain.gain).all()
    assert response is None or response.undo(made).shape == good.shape


@needs_data
@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_a_steep_curve_is_measured_on_real_footage_even_of_a_flat_road(video):
    day = filmed(video, 16)
    chain = explanation_of(day[:8], [curved(frame, 2.2) for frame in day[8:]]).chain
    assert chain.response.gamma == pytest.approx(2.2, rel=0.12)


@needs_data
def test_haze_on_a_flat_road_is_not_taken_for_a_shallow_curve():
    day = filmed(CARS, 16)
    hazy = [apply_shift(frame, "contrast", 2, None) for frame in day[8:]]
    assert chain_for(hazy, day[:8]).response is None


@pytest.mark.parametrize("light", [2, 8 * LAMP], ids=["even", "a lamp that clips"])
def test_a_night_mode_is_grey_though_its_video_is_decoded_with_a_tint(light, video_codec):
    h264, large = video_codec(), (4 * SIDE, 4 * SIDE)
    assert is_grey([h264(cv2.resize(pixels(light * f), large)) for f in spoiled(LATER, "grey")])


@pytest.mark.parametrize(
    "colours",
    [lambda grey: 0.02 * grey + (100, 102, 100), lambda grey: np.add(grey, (0, 6, 0))],
    ids=["faint", "tinted"],
)
def test_a_tint_that_decoding_does_not_explain_is_a_colour(colours):
    assert not is_grey([pixels(colours(frame)) for frame in spoiled(LATER, "grey")])


@pytest.mark.parametrize("shared", [0, 0.4, 1])
@pytest.mark.parametrize("size", [0, 0.6, 1.2])
def test_grain_has_the_variance_and_the_correlations_that_it_states(shared, size):
    values = Grain(shared, size).draw((400, 400), np.random.default_rng(0))
    wanted = shared + (1 - shared) * np.eye(3)
    np.testing.assert_allclose(np.cov(values.reshape(-1, 3).T), wanted, atol=0.05)
    chequers = np.diff(np.diff(values, axis=0), axis=1) / 2
    assert chequers.var() == pytest.approx(Grain(shared, size).finest_power, rel=0.05)


@pytest.mark.parametrize("shared", [0, 0.5, 1])
@pytest.mark.parametrize("size", [0, 0.6, 0.9])
def test_noise_is_measured_in_strength_colour_and_size(shared, size):
    good, later = ([cv2.resize(f, None, fx=3, fy=3) for f in each] for each in (GOOD, LATER))
    white = np.random.default_rng(0).normal(size=(8, 3 * SIDE, 3 * SIDE, 4))
    noise = (1 - shared) ** 0.5 * white[..., :3] + shared**0.5 * white[..., 3:]
    noise = ndimage.gaussian_filter(noise, (0, size, size, 0))
    chain = chain_for([*pixels(later + 20 * noise / noise.std())], good)
    assert chain.grain == pytest.approx((shared, size), abs=0.11)
    assert chain.noise == pytest.approx(20, rel=0.2)


@needs_data
@pytest.mark.parametrize("video", [CARS, PEOPLE])
@pytest.mark.parametrize("fault", ["demosaiced", "demosaiced, coded", "white, coded"])
def test_a_real_cameras_noise_is_explained(fault, video, video_codec):
    day, random = filmed(video, 16), np.random.default_rng(0)
    live = [
        apply_shift(frame, "gaussian_noise", 3, random)
        if "white" in fault
        else demosaiced_noise(frame, random)
        for frame in day[8:]
    ]
    live = [*map(video_codec(), live)] if "coded" in fault else live
    chain = explanation_of(day[:8], live).chain
    made = [chain.apply(frame, random) for frame in day[8:]]
    assert chain.overlay is None
    assert error(made, day[8:]) == pytest.approx(error(live, day[8:]), rel=0.25)


@pytest.mark.parametrize("deviation", [1, 2])
def test_the_detail_that_a_blurred_home_lacks_is_not_taken_for_coarse_noise(deviation):
    blurred = [cv2.GaussianBlur(frame, (0, 0), deviation) for frame in GOOD]
    assert not chain_for(LATER, blurred).grain.size


@needs_data
@pytest.mark.parametrize("light", [0.03, 0.06, 0.12])
def test_dusk_on_a_drab_road_leaves_a_subject_its_colour(light):
    day = [cv2.resize(each, (128, 128), None, 0, 0, cv2.INTER_AREA) for each in filmed(CARS, 16)]
    chain = chain_for([pixels(light * frame) for frame in day[8:]], day[:8])
    made = [chain.apply(frame, np.random.default_rng(0)) for frame in day[:8]]
    restoration, red = finished(fit_restoration(day[:8], made, chain)), day[8].copy()
    red[32:96, 32:96] = 40, 40, 200
    restored = restoration.apply(pixels(light * red))[64, 64]
    assert not chain.grey and restored == pytest.approx(red[64, 64], abs=1 / light)  # one level


@needs_data
@pytest.mark.parametrize(
    ("video", "gamma"), [(PEOPLE, 1.6), (PEOPLE, 0.5), (CARS, 1.6), (CARS, 2.2)]
)
def test_good_frames_may_be_better_than_a_home_with_the_wrong_curve(video, gamma):
    day = filmed(video, 16)
    good, bad = day[:8], [curved(frame, gamma) for frame in day[8:]]
    assert may_be_better(chain_for(good, bad), bad, good)
