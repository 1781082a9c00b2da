"""The tone curve and the filter, against known pictures and slow, plain arithmetic."""

import cv2
import numpy as np
import pytest
from scipy import fft

from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.optics import round_blur
from edge_tta.methods.auto.pictures.restoration import BANDS, Restoration, fit_restoration
from edge_tta.methods.auto.pictures.signature import tile_means
from fixed_cameras import footage, pixels

SIZES = (234, 416), (224, 224), (90, 32), (28, 28)


def scene(size, seed=0):
    return cv2.resize(footage(2, seed)[0][1], size[::-1])


@pytest.mark.parametrize("size", SIZES)
def test_gains_filter_as_they_would_a_cosine_transform(size):
    """Stored gains are 0 in the bands that such a transform has no term in."""
    radii = np.hypot(*(np.indices(size) / np.reshape(size, (2, 1, 1)))) / np.sqrt(2)
    bands = (BANDS * np.sqrt(radii)).astype(int)
    gains = np.zeros(BANDS, np.float32)
    gains[bands] = 1 / (1 + (bands / 24) ** 4)
    picture = pixels(scene(size) + np.random.default_rng(0).normal(0, 10, (*size, 3)))
    wanted = fft.idctn(fft.dctn(picture, axes=(0, 1)) * gains[bands, None], axes=(0, 1))
    restored = Restoration(np.ones(3), np.ones(3), np.tile(gains, (3, 1)), None).apply(picture)
    assert np.abs(restored - wanted).mean() < 0.5 < np.abs(picture - wanted).mean() / 2
    assert np.abs(restored - wanted).max() < 2.5


@pytest.mark.parametrize("size", [*SIZES, (57, 131), (1, 40)])
def test_a_restoration_of_nothing_changes_nothing(size):
    good = [scene(size, seed) for seed in range(4)]
    restored = fit_restoration(good, good, Chain()).apply(picture := scene(size, 4))
    np.testing.assert_array_equal(restored, picture)


def test_a_restoration_takes_noise_off_a_picture_that_it_was_not_fitted_on():
    random, good = np.random.default_rng(0), [scene(SIZES[0], seed) for seed in range(5)]
    noisy = [pixels(each + random.normal(0, 30, each.shape)) for each in good]
    restored = fit_restoration(good[1:], noisy[1:], Chain(noise=30)).apply(noisy[0])
    assert np.std(restored - good[0].astype(float)) < 30 / 4


def fitted_for(chain):
    random, good = np.random.default_rng(0), [scene(SIZES[0], seed) for seed in range(4)]
    return fit_restoration(good, [chain.apply(each, random) for each in good], chain)


def test_a_filter_keeps_the_usual_power_of_detail_that_is_as_strong_as_the_noise():
    """The filter of least error would keep 0.71 of its deviation."""
    chain, random = Chain(noise=15), np.random.default_rng(0)
    good = [pixels(scene(SIZES[0], at) + random.normal(0, 15, (*SIZES[0], 3))) for at in range(4)]
    noisy = [chain.apply(each, random) for each in good]
    restored = fit_restoration(good[1:], noisy[1:], chain).apply(noisy[0])
    ours, theirs = (np.diff(each.mean(axis=2)).std() for each in (restored, good[0]))
    assert ours == pytest.approx(theirs, rel=0.05)


def test_a_night_mode_is_given_no_tint():
    chain = Chain(grey=True, noise=5)
    picture = chain.apply(scene(SIZES[0], 4), np.random.default_rng(1))
    assert np.ptp(fitted_for(chain).apply(picture), axis=2).max() <= 1


def test_a_blur_that_was_overrated_empties_no_band_of_a_sharp_picture():
    """A disc wipes out some bands, and a filter that trusted it would keep 0.1 of those."""
    restoration = fitted_for(Chain(round_blur(12, 0)[None]))
    sharp = scene(SIZES[0], 4)
    bands = [np.abs(fft.dctn(e.mean(axis=2)))[:40, :70] for e in (restoration.apply(sharp), sharp)]
    assert np.quantile(np.divide(*bands), 0.05) > 0.4


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(234, 416, 3), (168, 299), (224, 224, 3), (29, 31)])
@pytest.mark.parametrize("tiles", [7, 28])
def test_tile_means_are_those_of_an_area_resize(tiles, shape, dtype):
    values = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    wanted = cv2.resize(values.astype(np.float32), (tiles, tiles), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(tile_means(values, tiles), wanted.reshape(tiles**2, -1), atol=1e-3)


def test_the_tile_means_of_a_huge_white_picture_do_not_overflow():
    np.testing.assert_allclose(tile_means(np.full((3000, 3000), 255, np.uint8)), 255)


def test_a_slope_of_light_passes_the_band_that_a_cosine_transform_has_it_in():
    slope = pixels(np.broadcast_to(np.linspace(40, 220, 224)[:, None, None], (224, 224, 3)))
    gains = np.tile(np.isin(np.arange(BANDS), (0, 2, 4)), (3, 1)).astype(np.float32)
    restored = Restoration(np.ones(3), np.ones(3), gains, None).apply(slope)
    assert np.abs(restored - slope.astype(float)).mean() < slope.std() / 3
