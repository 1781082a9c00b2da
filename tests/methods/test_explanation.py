"""What a fixed camera makes of a fault, against the fault that the test applied."""

import cv2
import numpy as np
import pytest

from edge_tta.methods.auto.pictures.estimate import USUAL_QUALITY, estimate
from edge_tta.methods.auto.pictures.overlay import cut_overlay
from edge_tta.methods.auto.pictures.shading import fit_shading
from fixed_cameras import FAULTS, SIDE, footage, pixels, spoiled

GOOD, LATER = footage(16)[0], footage(8, seed=1)[0]


def chain_for(live):
    search = estimate(GOOD, live, None)
    with pytest.raises(StopIteration) as end:
        while True:
            next(search)
    return end.value.value.chain


def coded(frame, quality):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


@pytest.mark.parametrize(
    ("fault", "setting", "truth"),
    [
        (FAULTS["blur"], "softness", 2.3),
        (FAULTS["noise"], "noise", 45),
        (FAULTS["blocks"], "block", 4),
        (FAULTS["grey"], "grey", True),
        (lambda frame, _: coded(frame, 13), "quality", 13),
        (lambda frame, _: pixels(frame * (0.3, 0.6, 1.1)), "brightness", [0.3, 0.6, 1.1]),
    ],
)
def test_the_estimate_recovers_what_was_done_and_no_more(fault, setting, truth):
    random = np.random.default_rng(0)
    chain = chain_for([fault(frame, random) for frame in LATER])
    assert getattr(chain, setting) == pytest.approx(truth, rel=0.2)
    assert chain.shading is None


@pytest.mark.parametrize("fault", ["lamp", "haze"])
def test_uneven_light_is_imitated_on_subjects_that_the_estimate_never_saw(fault):
    chain, unseen = chain_for(spoiled(LATER, fault)), footage(6, seed=2)[0]
    made = [chain.apply(frame, np.random.default_rng(0)) for frame in unseen]
    assert np.abs(np.subtract(made, spoiled(unseen, fault), dtype=float)).mean() < 2
    assert not (chain.disc or chain.softness)


@pytest.mark.parametrize("seed", range(4))
def test_a_subject_that_stands_still_at_dusk_is_no_shading_and_no_overlay(seed):
    still = footage(1, seed, labels=[1 + seed % 2])[0] * 8
    assert fit_shading(GOOD, spoiled(still, "dusk")) is None
    assert cut_overlay(spoiled(footage(8, seed)[0], "dusk")) is None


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
    assert chain_for([coded(frame, 80) for frame in dark]).quality == USUAL_QUALITY


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_shading_stays_finite_between_any_two_pictures(seed):
    random = np.random.default_rng(seed)
    sides, gains = random.integers(1, 9, (2, 2)), random.choice([0, 1, 100, 5000], 2)
    good, live = (
        [pixels(cv2.resize(gain * random.normal(0.3, 1, (*side, 3)), (SIDE, SIDE)))] * 8
        for side, gain in zip(sides, gains, strict=True)
    )
    shading = fit_shading(good, live)
    assert shading is None or np.isfinite(shading.undo(shading.apply(good[0]))).all()
