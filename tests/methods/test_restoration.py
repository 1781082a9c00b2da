"""The tone curve and the filter, against known pictures and slow, plain arithmetic."""

import cv2
import numpy as np
import pytest
from scipy import fft, ndimage, optimize

from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.optics import round_blur
from edge_tta.methods.auto.pictures.signature import tile_means
from edge_tta.methods.auto.restoring.detail import GAINS_SHAPE, MOST_SHARPENING, GainsFit, filtered
from edge_tta.methods.auto.restoring.restoration import Restoration, fit_restoration
from fixed_cameras import finished, footage, pixels

SIZES = (234, 416), (224, 224), (90, 32), (28, 28)


def scene(size, seed=0):
    return cv2.resize(footage(2, seed)[0][1], size[::-1])


def plain_filter(plane, gains):
    """Burt and Adelson's pyramid, for a plane whose edges are flat."""
    if not len(gains):
        return plane

    def smoothed(values):
        taps = np.array([1, 4, 6, 4, 1]) / 16
        return ndimage.convolve(values, np.outer(taps, taps), mode="mirror")

    def enlarged(values):
        return smoothed(np.kron(values, [[4, 0], [0, 0]]))

    smaller = smoothed(plane)[::2, ::2]
    detail = plane - enlarged(smaller)
    strength = ndimage.uniform_filter(2 * np.abs(detail), 3)
    gain = np.interp(np.log2(strength + 1), np.linspace(1, 8, gains.shape[1]), gains[0])
    return enlarged(plain_filter(smaller, gains[1:])) + gain * detail


def planes_of(picture):
    return list(cv2.split(picture.astype(np.float32)))


def test_the_filter_is_a_pyramid_whose_gains_follow_the_strength_nearby():
    random = np.random.default_rng(0)
    picture = np.pad(scene((64, 96)), [(64, 64), (64, 64), (0, 0)], constant_values=128)
    gains = np.sort(random.uniform(0, 2, GAINS_SHAPE)).astype(np.float32)
    planes = planes_of(picture)
    wanted = np.array([*map(plain_filter, planes, gains)])
    assert np.abs(filtered(planes, gains) - wanted).max() < 1.5
    assert np.abs(planes - wanted).max() > 15


def test_the_fit_comes_as_near_as_a_solver_for_bounded_least_squares():
    chain, good = Chain(round_blur(3, 0)[None], noise=6), scene(SIZES[1])
    given, wanted = planes_of(chain.apply(good, np.random.default_rng(0))), planes_of(good)
    fit = GainsFit()
    fit.add(given, wanted)

    def through(gains):
        return filtered(given, np.broadcast_to(np.float32(gains), GAINS_SHAPE))[0].ravel()

    rest = through(0)
    terms = np.array([through(each.reshape(4, -1)) - rest for each in np.eye(40)], float).T
    best = optimize.lsq_linear(terms, wanted[0].ravel() - rest, (0, MOST_SHARPENING)).x
    ours, least, before = (
        np.std(through(each) - wanted[0].ravel())
        for each in (fit.solve()[0], best.reshape(4, -1), 1)
    )
    assert ours < 1.03 * least < 0.85 * before


@pytest.mark.parametrize("size", SIZES)
def test_stored_gains_for_bands_become_a_filter_that_does_nearly_the_same(size):
    """They are 0 in the bands that a cosine transform of that size has no term in."""
    radii = np.hypot(*(np.indices(size) / np.reshape(size, (2, 1, 1)))) / np.sqrt(2)
    bands = (48 * np.sqrt(radii)).astype(int)
    gains = np.zeros(48, np.float32)
    gains[bands] = 1 / (1 + (bands / 24) ** 4)
    ones, chain = np.ones(3, np.float32), Chain(noise=20)
    stored = {"brightness": ones, "contrast": ones, "gains": np.tile(gains, (3, 1))}
    migrated = Restoration.from_arrays("remedy", stored, [scene(size, at) for at in (1, 2)], chain)
    picture = chain.apply(scene(size), np.random.default_rng(1))
    wanted = fft.idctn(fft.dctn(picture, axes=(0, 1)) * gains[bands, None], axes=(0, 1))
    assert np.std(migrated.apply(picture) - wanted) < np.std(picture - wanted) / 6


@pytest.mark.parametrize("size", [*SIZES, (57, 131), (1, 40)])
def test_a_restoration_of_nothing_changes_nothing(size):
    good = [scene(size, seed) for seed in range(4)]
    restored = finished(fit_restoration(good, good, Chain())).apply(picture := scene(size, 4))
    np.testing.assert_array_equal(restored, picture)


def test_a_restoration_takes_noise_off_a_picture_that_it_was_not_fitted_on():
    random, good = np.random.default_rng(0), [scene(SIZES[0], seed) for seed in range(5)]
    noisy = [pixels(each + random.normal(0, 30, each.shape)) for each in good]
    restored = finished(fit_restoration(good[1:], noisy[1:], Chain(noise=30))).apply(noisy[0])
    assert np.std(restored - good[0].astype(float)) < 30 / 4


def fitted_for(chain):
    random, good = np.random.default_rng(0), [scene(SIZES[0], seed) for seed in range(4)]
    return finished(fit_restoration(good, [chain.apply(each, random) for each in good], chain))


def test_one_filter_both_smooths_a_flat_subject_and_keeps_a_small_one():
    """Any one gain for each band that left so little noise would halve the small subject."""
    chain, random = Chain(noise=20), np.random.default_rng(0)
    good = np.full((7, 128, 128, 3), 80, np.uint8)
    for picture, places in zip(good[1:], random.integers(124, size=(6, 8, 2)), strict=True):
        for top, left in places:
            picture[top : top + 3, left : left + 3] = random.integers(256)
    good[0, 31:34, 41:44] = 200
    noisy = [chain.apply(each, random) for each in good]
    restored = finished(fit_restoration(good[1:], noisy[1:], chain)).apply(noisy[0])
    assert restored[64:].std() < 20 / 10
    assert restored[31:34, 41:44].mean() > 80 + 0.8 * 120


def test_a_night_mode_is_given_no_tint():
    chain = Chain(grey=True, noise=5)
    picture = chain.apply(scene(SIZES[0], 4), np.random.default_rng(1))
    assert np.ptp(fitted_for(chain).apply(picture), axis=2).max() <= 1


def test_a_blur_is_sharpened_within_bounds():
    chain, sharp = Chain(round_blur(4, 0)[None]), scene(SIZES[0], 4).astype(float)
    restoration, blurred = fitted_for(chain), chain.apply(pixels(sharp), np.random.default_rng(0))
    assert np.std(restoration.apply(blurred) - sharp) < 0.7 * np.std(blurred - sharp)
    assert 0 <= restoration.gains.min() < restoration.gains.max() == MOST_SHARPENING


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(234, 416, 3), (168, 299), (224, 224, 3), (29, 31)])
@pytest.mark.parametrize("tiles", [7, 28])
def test_tile_means_are_those_of_an_area_resize(tiles, shape, dtype):
    values = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    wanted = cv2.resize(values.astype(np.float32), (tiles, tiles), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(tile_means(values, tiles), wanted.reshape(tiles**2, -1), atol=1e-3)


def test_the_tile_means_of_a_huge_white_picture_do_not_overflow():
    np.testing.assert_allclose(tile_means(np.full((3000, 3000), 255, np.uint8)), 255)


@pytest.mark.parametrize("radius", [3, 6, 10])
def test_sharpening_steepens_an_edge_and_leaves_no_halo(radius):
    chain, random = Chain(round_blur(radius, 0)[None]), np.random.default_rng(0)
    good = [scene((224, 224), seed) for seed in range(4)]
    restoration = finished(fit_restoration(good, [chain.apply(e, random) for e in good], chain))
    edge = np.full((224, 224, 3), 60, np.uint8)
    edge[:, 112:] = 190
    blurred = chain.apply(edge, random)
    before, after = (each[112].mean(axis=1) for each in (blurred, restoration.apply(blurred)))
    assert np.diff(after).max() > 1.1 * np.diff(before).max()
    assert after[0] - 1 <= after.min() and after.max() <= after[-1] + 1


def test_a_stored_filter_keeps_the_overshoot_that_its_remedy_was_trained_with():
    chain, good = Chain(round_blur(4, 0)[None]), [scene((90, 90), seed) for seed in range(4)]
    blurred = [chain.apply(each, np.random.default_rng(0)) for each in good]
    fitted = finished(fit_restoration(good, blurred, chain))
    arrays = fitted.arrays()
    assert Restoration.from_arrays("remedy", arrays, good, chain).reach == fitted.reach > 0
    with pytest.raises(ValueError, match=r"remedy\.reach is out of range"):
        Restoration.from_arrays("remedy", arrays | {"reach": np.array(6000)}, good, chain)
    del arrays["reach"]
    assert Restoration.from_arrays("remedy", arrays, good, chain).reach == 0


@pytest.mark.parametrize(("level", "spared"), [(18, False), (40, True)])
def test_a_white_subject_that_a_codec_has_tinted_was_not_spared_by_the_dark(level, spared):
    """White is 13 after this night, and each further level is 20 once it is restored."""
    night = Chain(brightness=np.full(3, 0.05), contrast=np.full(3, 0.05))
    frame = night.apply(scene(SIZES[0]), np.random.default_rng(0))
    frame[:60, :60] = (level, 13, 13)
    assert fitted_for(night).blown_out(frame).any() == spared
