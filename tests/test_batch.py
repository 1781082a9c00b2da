"""`Adapter.batch`, against the same crops in turn."""

import dataclasses

import numpy as np
import pytest

import detectors
import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.methods.registry import FOR_ANY_TASK, METHODS
from support import assert_same_state, frames, learned_state

# So that each of them learns within a few crops.
EAGER = {"window": 3, "entropy_limit": 5}


def crops_of(pictures, seed=0):
    """Views of any size, down to one pixel, as a detector's boxes would cut them."""
    random, crops = np.random.default_rng(seed), [pictures[0][:1, :1], pictures[0][:, -1:]]
    for picture in pictures:
        top, left = (random.integers(side // 2) for side in picture.shape[:2])
        height, width = (random.integers(2, side) for side in picture.shape[:2])
        crops.append(picture[top : top + height, left : left + width])
    return crops


def assert_same_result(actual, expected):
    if expected is None:
        assert actual is None
        return
    assert_same_result(actual.frozen, expected.frozen)
    assert actual.outputs.keys() == expected.outputs.keys()
    for name, array in expected.outputs.items():
        np.testing.assert_allclose(actual.outputs[name], array, rtol=0, atol=1e-5)
    for name in {field.name for field in dataclasses.fields(expected)} - {"frozen", "outputs"}:
        value, wanted = getattr(actual, name), getattr(expected, name)
        if isinstance(wanted, np.ndarray | float):
            np.testing.assert_allclose(value, wanted, rtol=0, atol=1e-5, err_msg=name)
        else:
            assert value == wanted, name


def compare(model, method, options, crops, with_frozen):
    """In batches of 0 to 7 crops, which windows straddle. Returns the adapter that took them."""
    batched, single = (model.adapter(method, **options) for _ in range(2))
    random, results = np.random.default_rng(1), batched.batch([])
    while len(results) < len(crops):
        batch = crops[len(results) : len(results) + random.integers(8)]
        results += batched.batch(batch, with_frozen=with_frozen)
    for result, crop in zip(results, crops, strict=True):
        assert (result.frozen is not None) == with_frozen
        assert_same_result(result, single(crop.copy(), with_frozen=with_frozen))
    np.testing.assert_allclose(batched.parameters, single.parameters, rtol=0, atol=1e-5)
    assert batched.stats == single.stats
    return batched


@pytest.mark.parametrize("with_frozen", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_batch_is_its_crops_in_turn(method, with_frozen, batch_model):
    options = EAGER | ({"always": True} if method == "auto" else {})
    crops = crops_of(frames(70 if method == "auto" else 24, side=60))
    stats = compare(batch_model, method, options, crops, with_frozen).stats
    assert bool(stats.learned_frames) == (method != "frozen")
    assert bool(stats.updates) == (method not in ("frozen", "stats"))


def test_smoothing_sees_the_crops_in_turn(batch_model):
    crops = [crop for crop in crops_of(frames(4, side=60)) for _ in range(3)]
    compare(batch_model, "tent", {"window": 2, "smooth": 3}, crops, with_frozen=True)


@pytest.mark.parametrize("method", FOR_ANY_TASK)
@pytest.mark.parametrize("kind", ["yolox", "multilabel", "raw"])
def test_every_task_takes_batches(kind, method):
    model = edge_tta.load(detectors.bundle(kind), "cpu", threads=1)
    crops = crops_of([frame for frame, _ in detectors.scenes(8)])
    compare(model, method, {}, crops, with_frozen=True)


def test_crops_may_come_from_any_iterable(batch_model):
    camera, crops = batch_model.adapter("frozen"), frames(3)
    for given in tuple(crops), iter(crops), np.stack(crops):
        for result, crop in zip(camera.batch(given), crops, strict=True):
            assert_same_result(result, camera(crop))


@pytest.mark.parametrize("nothing", [[], (), np.zeros((0, 8, 8, 3), np.uint8)])
def test_no_crops_change_nothing(nothing, batch_model):
    camera = batch_model.adapter("tent", window=1)
    camera.predict(frames(1)[0])
    assert camera.batch(nothing) == []
    assert (camera.stats.frames, camera.stats.updates) == (1, 0)
    camera.learn()
    assert camera.stats.updates == 1


GOOD = frames(1)[0]


@pytest.mark.parametrize(
    ("crops", "message"),
    [
        ([GOOD, GOOD, GOOD[5:5]], "Crop 2 of the batch is bad. The frame is empty"),
        ([GOOD, None], "Crop 1 .* None"),
        ([GOOD, GOOD / 255, GOOD], "Crop 1 .* float64"),
        ([GOOD, GOOD[..., 0]], r"Crop 1 .* \(16, 16\)"),
        ([GOOD, [GOOD]], "Crop 1 .* list"),
        (GOOD, "takes a list of crops"),
        (None, "takes a list of crops"),
    ],
)
def test_a_bad_batch_changes_nothing(crops, message, batch_model):
    camera, twin = (batch_model.adapter("tent", window=1) for _ in range(2))
    camera.predict(GOOD)  # which still waits to be learned from
    with pytest.raises(EdgeTTAError, match=message):
        camera.batch(crops)
    camera.learn()
    twin(GOOD)
    assert_same_state(learned_state(camera), learned_state(twin))
    assert camera.stats == twin.stats
