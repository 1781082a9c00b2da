"""What a fixed camera makes of a fault, against the fault that the test applied."""

import cv2
import numpy as np
import pytest

from edge_tta.methods.auto.fixed_camera.mending import home_was_spoiled
from edge_tta.methods.auto.pictures.backdrop import empty_scene
from edge_tta.methods.auto.pictures.estimate import estimate
from edge_tta.methods.auto.pictures.explanation import explain
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.jpeg import quality_in
from edge_tta.methods.auto.pictures.optics import blurs_in, deviation_of, round_blur, stacked
from edge_tta.methods.auto.pictures.overlay import cut_overlay
from edge_tta.methods.auto.pictures.shading import Background, fit_shading
from edge_tta.methods.auto.pictures.signature import (
    NEAR,
    distance,
    distance_from_imitations,
    signature_of,
)
from edge_tta.shifts import apply_shift
from fixed_cameras import (
    CARS,
    DOWN,
    FAULTS,
    PEOPLE,
    SIDE,
    any_two_pictures,
    coded,
    explanation_of,
    filmed,
    finished,
    footage,
    pixels,
    spoiled,
)
from support import DATA, needs_data

GOOD, LATER = footage(16)[0], footage(8, seed=1)[0]


def chain_for(live, held=None, good=GOOD):
    return finished(estimate(good, live, None, held)).chain


@pytest.mark.parametrize(
    ("fault", "setting", "truth"),
    [
        (FAULTS["noise"], "noise", 45),
        (FAULTS["grey"], "grey", True),
        (lambda frame, _: coded(frame, 13), "quality", 13),
        (lambda frame, _: pixels(frame * (0.3, 0.6, 1.1)), "brightness", [0.3, 0.6, 1.1]),
    ],
)
def test_the_estimate_recovers_what_was_done_and_no_more(fault, setting, truth):
    random = np.random.default_rng(0)
    chain = chain_for([fault(frame, random) for frame in LATER])
    assert getattr(chain, setting) == pytest.approx(truth, rel=0.2)
    assert chain.shading is None and chain.blurs is None and chain.grid is None
    assert not (chain.response and chain.response.curved) and not chain.grain.size


@pytest.mark.parametrize("red", [1.3, 1.4])
def test_a_gain_is_measured_though_it_clips_most_of_the_scene(red):
    good, later = ([pixels(0.7 * f + 120) for f in each] for each in (GOOD, LATER))
    live = [pixels(frame * (0.3, 0.7, red)) for frame in later]
    assert np.mean(np.array(live)[..., 2] == 255) > 0.5
    assert chain_for(live, good=good).brightness == pytest.approx([0.3, 0.7, red], rel=0.03)


@pytest.mark.parametrize("sky", [0, 255])
@pytest.mark.parametrize("quality", [3, 6, 7, 13, 18, 25])
def test_a_coarse_jpegs_quality_is_read_from_its_flat_blocks(quality, sky):
    large = np.array([cv2.GaussianBlur(cv2.resize(f, (400, 300)), (0, 0), 8) for f in LATER])
    large[:, :150] = sky
    assert quality_in([cv2.resize(coded(each, quality), (224, 224)) for each in large]) == quality


@needs_data
@pytest.mark.parametrize(("quality", "gain"), [(7, 1), (15, 1), (10, 0.6), (10, 0.9), (10, 1.15)])
def test_a_coarse_jpeg_and_its_exposure_are_measured_once_its_frame_is_shrunk(quality, gain):
    capture = cv2.VideoCapture(str(DATA / "videos" / PEOPLE))
    day = [capture.read()[1] for _ in range(16)]
    good, live = (
        [cv2.resize(frame, (416, 234)) for frame in each]
        for each in (day[:8], [coded(pixels(float(gain) * frame), quality) for frame in day[8:]])
    )
    chain = finished(estimate(good, live, day[0].shape[1::-1])).chain
    assert chain.quality == pytest.approx(quality, abs=1)
    assert chain.brightness == pytest.approx([gain] * 3, rel=0.06)


def moments(kernel):
    return np.cov(np.indices(kernel.shape).reshape(2, -1), aweights=kernel.ravel(), bias=True)


def gaussian(down, across):
    return cv2.getGaussianKernel(81, down) @ cv2.getGaussianKernel(81, across).T


STREAKS = np.eye(7) / 7, np.eye(7)[::-1] / 7, np.ones((1, 9)) / 9, np.ones((9, 1)) / 9


def shaken(frames):
    return [cv2.filter2D(frame, -1, STREAKS[at % 4]) for at, frame in enumerate(frames)]


@pytest.mark.parametrize(
    ("kernel", "zoom"),
    [(gaussian(2.3, 2.3), 1), (gaussian(1, 2.5), 1), (STREAKS[0], 1), (gaussian(7, 7), 4)],
    ids=["round", "oval", "streak", "wider than a fit reaches"],
)
def test_a_blur_is_measured_in_size_and_direction(kernel, zoom):
    good, later = ([cv2.resize(f, None, fx=zoom, fy=zoom) for f in each] for each in (GOOD, LATER))
    blurs = chain_for([cv2.filter2D(frame, -1, kernel) for frame in later], good=good).blurs
    measured, truth = np.median([*map(moments, blurs)], axis=0), moments(kernel)
    np.testing.assert_allclose(measured, truth, atol=0.25 * truth.max())


@pytest.mark.parametrize("nudge", [(0, 0), (2, -3)])
@pytest.mark.parametrize(("radius", "deviation"), [(4, 0), (9, 0), (0, 2), (0, 4.5)])
def test_a_lenss_disc_is_told_from_a_gaussian_though_the_camera_was_nudged(
    radius, deviation, nudge
):
    good, truth = textured_home(), round_blur(radius, deviation)
    live = [np.roll(cv2.filter2D(each, -1, truth), nudge, (0, 1)) for each in good]
    found, truth = stacked([*chain_for(live, good=good).blurs[:1], truth])
    assert np.abs(found - truth).sum() < 0.15  # the nearest of the other shape is 0.4 away


@pytest.mark.parametrize("seed", range(3))
def test_a_mild_blur_is_measured_though_leaves_move(seed):
    random, scene = np.random.default_rng(seed), textured_home()[0]

    def in_the_wind():
        bends = cv2.resize(random.normal(0, 1.5, (24, 24, 2)), (192, 192))
        places = np.dstack(np.indices((192, 192))[::-1]) + bends
        return cv2.remap(scene, places.astype(np.float32), None, cv2.INTER_NEAREST, None, 2)

    live = [cv2.GaussianBlur(in_the_wind(), (0, 0), 0.8) for _ in range(8)]
    blurs = chain_for(live, good=[in_the_wind() for _ in range(8)]).blurs
    assert deviation_of(blurs) == pytest.approx(0.8, rel=0.25)


@needs_data
@pytest.mark.parametrize(("radius", "deviation"), [(3, 0), (0, 2)])
def test_a_blur_is_explained_though_the_camera_was_turned(radius, deviation):
    day = [cv2.resize(each, (224, 224), None, 0, 0, cv2.INTER_AREA) for each in filmed(PEOPLE, 16)]
    turn, blur = cv2.getRotationMatrix2D((112, 112), 2, 1), round_blur(radius, deviation)
    live = [cv2.warpAffine(e, turn, (224, 224), borderMode=cv2.BORDER_REFLECT) for e in day[8:]]
    assert explanation_of(day[:8], [cv2.filter2D(each, -1, blur) for each in live])


@pytest.mark.parametrize("size", [(40, 1), (1, 40), (1, 1)])
def test_a_picture_of_one_row_or_column_gets_an_estimate(size):
    good = [cv2.resize(each, size[::-1]) for each in GOOD]
    assert chain_for([each // 2 for each in good], good=good).brightness.max() < 1


def test_a_shaken_camera_gets_each_frames_blur_and_keeps_its_estimate():
    chain = chain_for(shaken(LATER))
    for streak in STREAKS:
        assert min(np.abs(moments(each) - moments(streak)).max() for each in chain.blurs) < 1.5
    later = [shaken(footage(8, seed)[0]) for seed in range(2, 6)]
    assert all(chain_for(frames, held=chain) is chain for frames in later)


def test_a_blur_that_deepens_replaces_its_estimate():
    slight, deep = ([cv2.GaussianBlur(f, (0, 0), sigma) for f in LATER] for sigma in (1, 3))
    assert chain_for(deep, held := chain_for(slight)) is not held


@pytest.mark.parametrize(("radius", "deviation"), [(0, 2.3), (3, 0)])
def test_a_blur_that_was_stored_as_a_size_opens_as_its_kernel(radius, deviation):
    stored = {"chain": np.array([radius, deviation, 0, 1, 0, 0, 0, *[1.0] * 6])}
    chain = Chain.from_arrays("remedy", Chain.from_arrays("remedy", stored).arrays())
    variance = radius**2 / 4 + deviation**2
    np.testing.assert_allclose(moments(*chain.blurs), variance * np.eye(2), atol=0.1 * variance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_a_blur_keeps_the_light_between_any_two_pictures(seed):
    random = np.random.default_rng(seed)
    size, gains = (*random.choice([1, 2, 9, 50], 2), 3), random.choice([0, 1, 100], 2)
    good, live = ([pixels(random.normal(90, gain, size)) for _ in range(3)] for gain in gains)
    scene = finished(empty_scene(good))
    blurs = Chain(stacked(finished(blurs_in(scene, live)))).varied(random).blurs
    chain = Chain.from_arrays("remedy", Chain(blurs).arrays())
    assert (chain.apply(np.full(size, 90, np.uint8), random) == 90).all()


@pytest.mark.parametrize("fault", ["lamp", "haze"])
def test_uneven_light_is_imitated_on_subjects_that_the_estimate_never_saw(fault):
    chain, unseen = chain_for(spoiled(LATER, fault)), footage(6, seed=2)[0]
    made = [chain.apply(frame, np.random.default_rng(0)) for frame in unseen]
    assert np.abs(np.subtract(made, spoiled(unseen, fault), dtype=float)).mean() < 2
    assert chain.blurs is None


@pytest.mark.parametrize("seed", range(4))
def test_a_subject_that_stands_still_at_dusk_is_no_shading_and_no_overlay(seed):
    still = footage(1, seed, labels=[1 + seed % 2])[0] * 8
    assert fit_shading(Background.of(GOOD), Background.of(spoiled(still, "dusk"))) is None
    assert cut_overlay(spoiled(footage(8, seed)[0], "dusk")) is None


@pytest.mark.parametrize("airlight", [163, 199, 235])
def test_the_thickest_part_of_a_haze_keeps_the_share_that_it_has(airlight):
    shares = np.exp(-3 * (1.15 - DOWN))
    live = [pixels(shares * each + (1 - shares) * airlight) for each in LATER]
    shading = fit_shading(Background.of(GOOD), Background.of(live))
    black, white = (shading.apply(np.full((SIDE, SIDE, 3), e, np.float32)) for e in (0, 255))
    assert shading.airlight == pytest.approx(airlight, abs=1)
    assert (white - black)[:8].mean() / 255 == pytest.approx(shares[:8].mean(), rel=0.2)


def test_an_overlay_holds_the_flicker_and_none_of_the_subjects():
    random = np.random.default_rng(0)
    flicker = random.normal(0, 12, (8, SIDE, SIDE, 1))
    overlay = cut_overlay([*pixels(LATER + flicker)])
    assert overlay.std() == pytest.approx(12, rel=0.15)
    assert overlay.std(axis=3).mean() < 2  # subjects have colour


def test_flicker_as_broad_as_a_subject_gives_no_overlay():
    clouds = np.random.default_rng(0).normal(0, 20, (4, 4, 8))
    clouds = cv2.resize(clouds, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC).T[..., None]
    assert cut_overlay([*pixels(LATER + clouds)]) is None


def test_a_dark_picture_is_rehearsed_with_a_codec_only_if_it_came_through_one():
    dark = [pixels(0.08 * frame) for frame in LATER]
    assert not chain_for(dark).quality
    assert 50 <= chain_for([coded(frame, 80) for frame in dark]).quality <= 90


@pytest.mark.parametrize("codec", ["none", "fine", "coarse", "h264"])
def test_a_night_is_imitated_with_errors_as_large_as_its_codec_leaves(codec, video_codec):
    """Restoring magnifies those that it leaves out, and smooths away detail for those it adds."""
    random, h264 = np.random.default_rng(0), video_codec("medium")
    dark = [pixels(0.08 * frame + 0.5) for frame in LATER]
    live = {
        "none": lambda: dark,
        "fine": lambda: [coded(frame, 90) for frame in dark],
        "coarse": lambda: [coded(frame, 50) for frame in dark],
        "h264": lambda: [h264(pixels(e + random.normal(0, 2.5, e.shape))) for e in dark],
    }[codec]()
    chain = chain_for(live)

    def error(frames):
        greys = np.array([*frames], float).mean(axis=3) - 0.08 * np.mean(LATER, axis=3)
        return np.mean([cv2.blur(each, (3, 3)).std() for each in greys])

    made = error(chain.apply(frame, random) for frame in LATER)
    assert made == pytest.approx(error(live), rel=0.3)


@needs_data
@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_a_real_night_is_imitated_with_blotches_as_large_as_h264_leaves(video, video_codec):
    """A flat road hides them from the signature, and restoring them gives a detector ghosts."""
    day, h264, random = filmed(video, 32), video_codec(), np.random.default_rng(0)
    night = [h264(apply_shift(frame, "low_light", 5, random)) for frame in day[16:]][8:]
    chain = chain_for(night, good=day[:16:2])

    def blotches(frames):
        dark, light = (np.mean(each, axis=3) for each in (frames, day[24:]))
        dimmed = np.polyval(np.polyfit(light.ravel(), dark.ravel(), 1), light)
        return np.mean([cv2.blur(each, (3, 3)).std() for each in dark - dimmed])

    made = blotches([chain.apply(frame, random) for frame in day[24:]])
    assert made == pytest.approx(blotches(night), rel=0.3)


@needs_data
def test_a_night_whose_tint_h264_has_moved_is_explained(video_codec):
    day, h264, random = filmed(PEOPLE, 16), video_codec(), np.random.default_rng(0)
    night = [h264(apply_shift(frame, "low_light", 5, random)) for frame in day[8:]]
    assert explanation_of(day[:8], night)


@pytest.mark.parametrize(("light", "fits"), [(0.05, True), (1, False)])
def test_a_tint_is_forgiven_only_where_it_is_a_few_grey_levels(light, fits):
    grey = pixels(np.full((SIDE, SIDE, 3), 160 * light))
    expected, tinted = signature_of(grey)[None], signature_of(pixels(grey * (0.75, 1, 1)))
    assert distance(tinted, expected, np.arange(12)) > NEAR
    assert (distance_from_imitations(tinted, expected, np.arange(12)) < NEAR) is fits


@pytest.mark.parametrize(("quality", "is_fault"), [(13, True), (50, False), (70, False)])
def test_a_home_is_not_given_up_for_a_codec_as_fine_as_a_cameras_own(quality, is_fault):
    home = [coded(cv2.GaussianBlur(frame, (0, 0), 0.5), quality) for frame in GOOD]
    assert home_was_spoiled(Chain(quality=quality), home, LATER) is is_fault


def textured_home():
    random = np.random.default_rng(0)
    scene = cv2.resize(LATER[0], (192, 192)).astype(float)
    scene += 3 * cv2.GaussianBlur(random.normal(0, 30, (192, 192)), (0, 0), 1.2)[..., None]
    return [pixels(scene + random.normal(0, 1, scene.shape)) for _ in range(8)]


@pytest.mark.parametrize("nudge", [(0, 0), (0, 1), (2, -1)])
def test_a_nudged_camera_is_not_taken_for_a_coded_one(nudge):
    good = textured_home()
    live = [pixels(0.3 * np.roll(each, nudge, (0, 1))) for each in good]
    assert not finished(estimate(good, live, None)).chain.quality


@pytest.mark.parametrize("seed", range(4))
def test_strong_noise_is_not_taken_for_a_codec(seed):
    good, random = textured_home(), np.random.default_rng(seed)
    live = [pixels(each + random.normal(0, 97, each.shape)) for each in good]
    assert not finished(estimate(good, live, None)).chain.quality


def test_a_held_estimate_gives_way_when_a_codec_comes():
    good = textured_home()
    dark = [pixels(0.2 * each) for each in good]
    held = finished(estimate(good, dark, None)).chain
    assert finished(estimate(good, dark, None, held)).chain is held
    assert finished(estimate(good, [coded(each, 80) for each in dark], None, held)).chain.quality


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_shading_stays_finite_between_any_two_pictures(seed):
    good, live = ([each] * 8 for each in any_two_pictures(np.random.default_rng(seed)))
    shading = fit_shading(Background.of(good), Background.of(live))
    assert shading is None or np.isfinite(shading.undo(shading.apply(good[0]))).all()


@pytest.mark.parametrize(("covered", "explained"), [(5, True), (7, False)])
def test_a_shift_is_explained_though_a_subject_hides_the_watched_tiles_in_most_frames(
    covered, explained
):
    live, watched = [each.copy() for each in LATER], np.arange(12)
    for frame in live[:covered]:
        frame[: SIDE // 3] = (40, 200, 90)
    found = finished(explain(GOOD, spoiled(live, "blur"), None, watched))
    assert bool(found) is explained
