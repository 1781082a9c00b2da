"""Measuring pixelation, against frames that were pixelated before the model's own resizing."""

import cv2
import numpy as np
import pytest

from edge_tta.methods.auto.pictures.estimate import estimate
from edge_tta.methods.auto.pictures.imaging import Chain
from edge_tta.methods.auto.pictures.pixelation import Blocks, Grid, grid_in
from edge_tta.methods.auto.pictures.signature import LIMIT, distance, textured_tiles, with_coding
from edge_tta.preprocessing import Preprocessing
from edge_tta.shifts import apply_shift
from fixed_cameras import CARS, PEOPLE, error, finished, footage, pixels, spoiled
from support import DATA, needs_data

RANDOM = np.random.default_rng(0)
TEXTURE = 3 * cv2.GaussianBlur(RANDOM.normal(0, 30, (120, 200)), (0, 0), 1.2)[..., None]
FRAMES = [pixels(cv2.resize(each, (200, 120)) + TEXTURE) for each in footage(16)[0]]
FITS = {
    "as it is": Preprocessing(120, 200, (0,), (1,), 1),
    "stretched": Preprocessing(112, 112, (0,), (1,), 1, stretch=True),
    "without antialiasing": Preprocessing(112, 112, (0,), (1,), 1, stretch=True, resize="linear"),
    "cropped": Preprocessing(96, 96, (0,), (1,), 0.875),
    "enlarged": Preprocessing(192, 320, (0,), (1,), 1, resize="linear"),
}


@pytest.mark.parametrize(("severity", "left"), [(5, 0.5), (3, 0.8)], ids=["even", "uneven"])
@pytest.mark.parametrize("fit", FITS)
def test_a_pixelated_frame_is_imitated_block_for_block(fit, severity, left):
    """Uneven blocks are two or three pixels wide by turns, which a grid only comes near."""
    good = [*map(FITS[fit].fit, FRAMES)]
    live = [FITS[fit].fit(apply_shift(each, "pixelate", severity, RANDOM)) for each in FRAMES]
    chain = finished(estimate(good[:8], live[8:], None)).chain
    chain = Chain.from_arrays("remedy", chain.arrays())
    # Blocks of the right size in the wrong place would be further off than no blocks.
    assert error([chain.apply(each, RANDOM) for each in good], live) < left * error(good, live)


def test_blocks_are_found_at_their_size_with_no_other_fault():
    chain = finished(estimate(footage(16)[0], spoiled(footage(8, seed=1)[0], "blocks"), None)).chain
    assert (chain.grid.down.side, chain.grid.across.side) == pytest.approx((4, 4), rel=0.02)
    assert chain.shading is None and chain.blurs is None and chain.response is None


@needs_data
@pytest.mark.parametrize("video", [CARS, PEOPLE])
def test_blocks_that_only_a_large_picture_shows_are_a_shift(video):
    capture = cv2.VideoCapture(str(DATA / "videos" / video))
    *home, frame = (capture.read()[1] for _ in range(9))
    *home, clean, pixelated = (
        with_coding(cv2.resize(each, (416, 234)))
        for each in (*home, frame, apply_shift(frame, "pixelate", 5, RANDOM))
    )
    known, watched = np.array(home), textured_tiles(np.array(home))
    assert distance(clean, known, watched) < LIMIT / 4 < LIMIT < distance(pixelated, known, watched)


@pytest.mark.parametrize("fault", ["dusk", "blur", "noise", "lamp", "covered"])
def test_other_faults_have_no_blocks(fault):
    assert grid_in(spoiled(footage(8)[0], fault)) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_grid_keeps_the_light_and_any_picture_can_be_measured(seed):
    random = np.random.default_rng(seed)
    size = (*random.choice([1, 2, 17, 60], 2), 3)
    down, across = (Blocks(*random.uniform(1, 16, 2)) for _ in range(2))
    grid = Grid(down, across, random.choice([0.1, 1, 7]))
    np.testing.assert_allclose(grid.apply(np.full(size, 90, np.uint8)), np.full(size, 90), 1e-4)
    measured = grid_in([pixels(grid.apply(pixels(random.normal(90, 40, size))))])
    assert Chain.from_arrays("remedy", Chain(grid=measured).arrays()).grid == measured


def test_pixelation_that_was_stored_as_a_side_opens_as_its_grid():
    stored = {"chain": np.array([0, 0, 0, 4, 0, 0, 0, *[1.0] * 6])}
    chain = Chain.from_arrays("remedy", Chain.from_arrays("remedy", stored).arrays())
    assert (
        error(chain.apply(FRAMES[0], RANDOM), apply_shift(FRAMES[0], "pixelate", 5, RANDOM)) < 0.3
    )
