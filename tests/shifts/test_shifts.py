"""The shifts, against other libraries and plain loops where the definition allows one."""

import colorsys
import io

import cv2
import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import skimage.data

from edge_tta import EdgeTTAError
from edge_tta.shifts import SHIFTS, apply_shift
from edge_tta.shifts.blur import streak, sweep

PHOTO = cv2.resize(skimage.data.astronaut(), (224, 224), interpolation=cv2.INTER_AREA)
GREY = np.full((224, 224, 3), 128, np.uint8)


def shifted(name, severity, picture=PHOTO, seed=0, **options):
    return apply_shift(picture, name, severity, np.random.default_rng(seed), **options)


def error(name, severity):
    return np.mean([abs(shifted(name, severity, seed=s) - PHOTO.astype(int)) for s in range(3)])


@pytest.mark.parametrize("name", SHIFTS)
def test_damage_grows_with_severity(name):
    # ImageNet-C's first two elastic settings are another kind of warp, and its frost levels off.
    levels = {"elastic": (0, 3, 4, 5), "frost": (0, 1, 5)}.get(name, (0, 1, 3, 5))
    if name in ("gaussian_noise", "contrast", "defocus_blur", "pixelate", "jpeg"):
        levels = range(6)
    errors = [error(name, level) for level in levels]
    assert errors[0] == 0 and (np.diff(errors) > 0).all()


@pytest.mark.parametrize("name", SHIFTS)
@pytest.mark.parametrize("size", [(1, 1), (5, 40), (600, 31)])
def test_any_size_gives_the_same_picture_for_the_same_seed(name, size):
    picture = cv2.resize(PHOTO, size[::-1])
    before, first = picture.copy(), shifted(name, 5, picture)
    assert first.shape == picture.shape and first.dtype == np.uint8
    np.testing.assert_array_equal(shifted(name, 5, picture), first)
    np.testing.assert_array_equal(picture, before)


def test_a_fraction_lies_between_two_severities():
    expected = 0.75 * shifted("contrast", 2) + 0.25 * shifted("contrast", 3)
    assert abs(shifted("contrast", 2.25) - expected).max() <= 1


@pytest.mark.parametrize(
    ("name", "variance"),
    [("gaussian_noise", 0.08**2), ("shot_noise", 0.5 / 60), ("impulse_noise", 0.03 / 4)],
)
def test_noise_has_the_published_strength(name, variance):
    noisy = shifted(name, 1, GREY) / 255
    assert noisy.var() == pytest.approx(variance, rel=0.05) and abs(noisy.mean() - 0.5) < 0.005


def test_pixelate_and_jpeg_match_pillow_as_imagenet_c_uses_it():
    photo, box = PIL.Image.fromarray(PHOTO[..., ::-1]), PIL.Image.Resampling.BOX
    photo.save(encoded := io.BytesIO(), "JPEG", quality=7)
    expected = {
        "pixelate": photo.resize((56, 56), box).resize((224, 224), box),
        "jpeg": PIL.Image.open(encoded),
    }
    for name, image in expected.items():
        assert np.abs(shifted(name, 5)[..., ::-1] - np.asarray(image, int)).mean() < 1


def test_a_glass_sweep_equals_the_loop_that_defines_it():
    picture, reach = PHOTO[:30, :40], 3
    offsets = np.random.default_rng(0).integers(-reach, reach, (2, 30, 40))
    expected = picture.copy()
    for row in range(30 - reach, reach, -1):
        for column in range(40 - reach, reach, -1):
            down, across = offsets[:, row, column]
            expected[row, column] = expected[row + down, column + across]
    np.testing.assert_array_equal(sweep(picture, offsets, reach), expected)


def test_zoom_blur_matches_scipy():
    def magnified(factor):
        scale = np.array([1 / factor, 1 / factor, 1])
        return scipy.ndimage.affine_transform(PHOTO / 1, scale, 111.5 * (1 - scale), order=1)

    expected = np.mean([PHOTO, *(magnified(1 + 0.03 * step) for step in range(11))], axis=0)
    assert abs(shifted("zoom_blur", 5) - expected).mean() < 1


def test_a_streak_trails_off_to_one_side():
    point = np.zeros((41, 41), np.float32)
    point[20, 20] = 1
    weights = np.exp(-(np.arange(11) ** 2) / 18)
    np.testing.assert_allclose(
        streak(point, 5, 3, 0)[20, 20:9:-1], weights / weights.sum(), atol=1e-5
    )


def test_brightness_matches_the_standard_library():
    pixels = PHOTO[::16, ::16]
    hsv = (colorsys.rgb_to_hsv(*pixel / 255) for pixel in pixels.reshape(-1, 3))
    expected = [colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv]
    assert (
        abs(shifted("brightness", 3, pixels).reshape(-1, 3) - 255 * np.array(expected)).max() < 1.1
    )


def test_frost_uses_photographs_when_it_is_given_some():
    frosted = shifted("frost", 5, GREY, frost=[np.full((100, 300, 3), 200, np.uint8)])
    assert (frosted == int(0.6 * 128 + 0.75 * 200)).all()


def test_dirt_stays_on_the_lens():
    np.testing.assert_array_equal(shifted("dirty_lens", 3), shifted("dirty_lens", 3, seed=1))


@pytest.mark.parametrize(("name", "severity"), [("rain", 3), ("fog", 6), ("fog", float("nan"))])
def test_an_unknown_shift_or_severity_is_refused(name, severity):
    with pytest.raises(EdgeTTAError, match=r"Choose from|from 0 to 5"):
        shifted(name, severity)
