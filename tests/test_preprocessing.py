"""Frames to model input, against torchvision's Pillow pipeline."""

from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import skimage.data
from torchvision import transforms

from edge_tta.preprocessing import Preprocessing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def settings(crop=0.875, size=(224, 224)):
    return Preprocessing(
        *size, MEAN, STD, crop or 1.0, stretch=crop is None, interpolation="bicubic"
    )


@pytest.mark.parametrize(
    "size", [(1920, 1080), (2161, 3841), (1280, 720), (300, 451), (227, 227), (100, 80)]
)
@pytest.mark.parametrize("crop", [0.875, 0.95, None])
def test_matches_the_pipeline_that_models_are_evaluated_with(size, crop):
    photo = PIL.Image.fromarray(skimage.data.astronaut()).resize(size)
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [
        transforms.Resize(int(224 / crop) if crop else (224, 224), bicubic),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    expected = transforms.Compose(steps)(photo).numpy()
    actual = settings(crop).normalise(settings(crop).fit(np.asarray(photo)[..., ::-1]))[0]
    assert np.abs(actual - expected).mean() < 0.03  # under two grey levels; the filters differ


@pytest.mark.parametrize("shape", [(1003, 1003), (1080, 1920), (100, 1003)])
def test_shrinking_is_antialiased(shape):
    stripes = np.zeros((*shape, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(settings(None).fit(stripes) - 127.5).max() < 32


@pytest.mark.parametrize("size", [(1920, 1080), (300, 451), (100, 50), (224, 224)])
def test_padding_matches_pillows(size):
    photo = PIL.Image.fromarray(skimage.data.astronaut()).resize(size)
    expected = np.asarray(PIL.ImageOps.pad(photo, (224, 160), color=(200, 0, 30)), int)
    padding = replace(settings(1.0, (160, 224)), pad=(200, 0, 30))
    actual = padding.fit(np.asarray(photo)[..., ::-1])[..., ::-1]
    assert np.abs(actual - expected).mean() < 2


@pytest.mark.parametrize("name", ["linear", "cubic", "nearest"])
@pytest.mark.parametrize("shape", [(720, 1280), (40, 90)])
def test_a_named_filter_is_opencvs_own(name, shape):
    frame = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected = cv2.resize(frame, (64, 48), interpolation=getattr(cv2, f"INTER_{name.upper()}"))
    np.testing.assert_array_equal(
        replace(settings(None, (48, 64)), resize=name).fit(frame), expected
    )


def test_any_frame_gives_a_picture_of_the_models_size():
    random = np.random.default_rng(0)
    shapes = [(1, 1), (1, 50_000), (50_000, 1), *random.integers(1, 700, (300, 2))]
    for height, width in shapes:
        size = tuple(random.integers(1, 300, 2).tolist())
        crop = random.choice([None, 1.0, 0.875, float(random.uniform(0.5, 1))])
        resize = random.choice(["area", "area", "linear", "cubic", "nearest"])
        pad = (77, 77, 77) if random.random() < 0.4 else None
        chosen = replace(settings(crop, size), resize=resize, pad=pad)
        picture = chosen.fit(np.full((height, width, 3), 77, np.uint8))
        assert picture.shape == (*size, 3) and (picture == 77).all()


@pytest.mark.parametrize("side", [224, 256, 1080])
def test_a_picture_never_shares_the_frames_memory(side):
    frame = np.zeros((side, side, 3), np.uint8)
    assert not any(np.shares_memory(settings(crop).fit(frame), frame) for crop in (1.0, 0.875))


def test_views_read_like_their_copies():
    photo = cv2.cvtColor(skimage.data.coffee(), cv2.COLOR_RGB2BGR)
    for view in (
        photo[10:300, 7:411],
        photo[::2, ::-1],
        photo.transpose(1, 0, 2),
        photo[..., ::-1],
    ):
        view.flags.writeable = False
        np.testing.assert_array_equal(settings().fit(view), settings().fit(view.copy()))


def random_fit(random):
    height, width = random.integers(24, 64, 2).tolist()
    fit = random.choice(["crop", "stretch", "centre", "top-left"]).item()
    options = {"crop": random.choice([1, 1, 0.8]).item(), "stretch": fit == "stretch"}
    options |= {"pad": (9, 0, 7), "align": fit} if fit in ("centre", "top-left") else {}
    options["resize"] = random.choice(["area", "linear"]).item()
    return Preprocessing(height, width, (0, 0, 0), (1, 1, 1), **options)


@pytest.mark.parametrize("seed", range(60))
def test_a_box_returns_to_where_it_was_drawn(seed):
    random = np.random.default_rng(seed)
    settings, (height, width) = random_fit(random), random.integers(20, 400, 2).tolist()
    if not (settings.pad or settings.stretch):
        width *= random.choice([1, 12]).item()  # a strip
    reach = min(height, width) * 0.12 if not settings.pad else np.array([width, height]) * 0.3
    spans = np.ceil(reach * random.uniform(0.6, 1, (2, 2))) * [[-1], [1]]
    left, top, right, bottom = box = np.add(spans, [width // 2, height // 2]).astype(int).ravel()
    frame = np.zeros((height, width, 3), np.uint8)
    frame[top:bottom, left:right] = 255

    green = settings.fit(frame)[..., 1] > 127
    x, y, wide, high = cv2.boundingRect(green.view(np.uint8))
    shown = np.array([[x, y, x + wide, y + high], [-999, -999, 999, 999]])
    found, beyond = settings.to_frame(shown, (width, height))
    pixel = (box[2:] - box[:2]) / [wide, high]
    assert (np.abs(found - box) <= np.tile(pixel, 2) * 0.8 + 0.3).all()
    assert beyond[1::2].tolist() == [0, height] and 0 <= beyond[0] < beyond[2] <= width


@pytest.mark.parametrize("shape", [(30, 80), (80, 31), (40, 64), (1, 200)])
def test_bars_at_the_right_and_bottom_come_off_and_go_on_again(shape):
    options = {"pad": (114, 114, 114), "align": "top-left", "resize": "linear"}
    settings = Preprocessing(40, 64, (0, 0, 0), (1, 1, 1), 1, **options)
    frame = np.random.default_rng(0).integers(0, 100, (*shape, 3), np.uint8)
    zoom = min(40 / shape[0], 64 / shape[1])
    inner = cv2.resize(frame, [max(round(side * zoom), 1) for side in shape[::-1]])
    expected = np.full((40, 64, 3), 114, np.uint8)
    expected[: inner.shape[0], : inner.shape[1]] = inner
    np.testing.assert_array_equal(settings.fit(frame), expected)
    np.testing.assert_array_equal(settings.with_bars(inner), expected)
    np.testing.assert_array_equal(settings.without_bars(expected), inner)
    np.testing.assert_array_equal(settings.centre(expected, inner.shape[:2]), inner)


@pytest.mark.parametrize(
    ("fit", "shown"),
    [
        (settings(), (945, 945)),
        (settings(crop=1, size=(112, 224)), (1920, 960)),
        (settings(crop=None), (1920, 1080)),
        (replace(settings(crop=1), pad=(114, 114, 114)), (1920, 1080)),
    ],
)
def test_the_part_of_a_frame_that_its_picture_shows(fit, shown):
    assert fit.size_in_frame((1920, 1080)) == pytest.approx(shown, abs=4)
