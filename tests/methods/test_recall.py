"""What auto keeps for a shift that returns."""

import numpy as np
import pytest

import edge_tta
from edge_tta.methods.auto.recall import RETAINED
from edge_tta.methods.loop import Loop
from support import frames, learned_state

SPELL = 200


def tinted(tint, count=SPELL, seed=0):
    return [(0.3 * frame + tint).astype(np.uint8) for frame in frames(count, seed)]


RED, GREEN, BLUE = 170 * np.eye(3)[::-1]


def new_camera(model, **options):
    """Its steps are large and frequent, so that a short spell leaves a clear mark."""
    return model.adapter(lr=0.01, window=4, levels=False, **{"reset": "none", **options})


def play(camera, *tints):
    for tint in tints:
        for frame in tinted(tint, seed=camera.stats.frames):
            camera(frame)


def kept(camera):
    return learned_state(camera)["recall.offsets"]


def offsets_along(camera, stream, source):
    """Theta less the source's, after each frame."""
    return np.array([(camera(frame), camera.parameters - source)[1] for frame in stream])


def last_before_the_reset(offsets):
    return offsets[np.flatnonzero(~offsets.any(axis=1))[0] - 1]


def first_after_the_reset(offsets):
    """And how many frames after the reset it came."""
    learned = offsets.any(axis=1)
    reset = np.flatnonzero(~learned)[0]
    wait = np.flatnonzero(learned[reset:])[0]
    return offsets[reset + wait], wait


@pytest.fixture(scope="module")
def source(batch_model):
    return batch_model.adapter("frozen").parameters


def test_a_shift_that_returns_takes_up_where_it_left_off(batch_model, source):
    camera = new_camera(batch_model)
    offsets_along(camera, tinted(RED), source)
    other = offsets_along(camera, tinted(BLUE, seed=1), source)
    assert first_after_the_reset(other)[1] > 64  # a new shift starts from the source
    recalled, wait = first_after_the_reset(offsets_along(camera, tinted(RED, seed=2), source))
    assert wait == 32
    np.testing.assert_allclose(recalled, RETAINED * last_before_the_reset(other), atol=1e-6)


def test_it_is_kept_through_clean_frames_and_a_restart(batch_model, source, tmp_path):
    camera = new_camera(batch_model)
    offsets_along(camera, tinted(RED), source)
    clean = offsets_along(camera, frames(SPELL, seed=1), source)
    assert not clean[-100:].any() and not camera.stats.health.shifted
    camera.save(tmp_path / "state")
    (resumed := new_camera(batch_model)).load(tmp_path / "state")
    recalled, _ = first_after_the_reset(offsets_along(resumed, tinted(RED, seed=2), source))
    np.testing.assert_allclose(recalled, RETAINED * last_before_the_reset(clean), atol=1e-6)


def test_reset_forgets_every_shift(batch_model):
    play(camera := new_camera(batch_model), RED, BLUE)
    assert len(kept(camera)) == 1
    camera.reset()
    assert len(kept(camera)) == 0


def test_repeated_failure_forgets_every_shift(batch_model, monkeypatch):
    play(camera := new_camera(batch_model), RED, BLUE)
    assert len(kept(camera)) == 1
    monkeypatch.setattr(Loop, "learn", lambda *_: 1 / 0)
    resets = camera.stats.resets
    play(camera, BLUE)
    assert camera.stats.resets > resets and len(kept(camera)) == 0


def test_the_period_runs_on_through_changes_and_forgets_every_shift(batch_model):
    camera = new_camera(batch_model, reset="periodic", period=5 * SPELL // 2)
    play(camera, RED, BLUE)
    assert len(kept(camera)) == 1
    play(camera, GREEN)
    resets = [event for event in camera.stats.health.events if event.kind == "reset"]
    assert "period" in resets[-1].reason and len(kept(camera)) == 0


def test_asr_clears_a_collapse_that_was_recalled(batch_model, source):
    play(camera := new_camera(batch_model, reset="asr"), RED, RED, RED)
    collapsed = source.copy()
    collapsed[-4:] += 3  # the last layer's shifts
    camera.loop.parameters.set_theta(collapsed)
    play(camera, BLUE)
    assert len(kept(camera)) == 1  # BLUE was too brief for ASR to have a baseline
    offsets = offsets_along(camera, tinted(RED, seed=5), source)
    assert first_after_the_reset(offsets)[0].max() > 2 and offsets[-1].max() < 1
    assert "narrowing" in camera.stats.health.events[-1].reason and len(kept(camera)) == 0


def test_a_shift_that_fades_in_replaces_its_old_offset(batch_model):
    play(camera := new_camera(batch_model), RED, BLUE)
    (old,) = kept(camera)
    for frame, share in zip(frames(20, seed=3), np.linspace(0, 1, 20), strict=True):
        camera((0.3 * frame + BLUE + share * (RED - BLUE)).astype(np.uint8))
    play(camera, RED, RED, RED)
    assert (kept(camera) == old).all(axis=1).any()  # it came too slowly to be recognised
    play(camera, GREEN)
    assert not (kept(camera) == old).all(axis=1).any()


def test_only_the_latest_shifts_are_kept(batch_model, monkeypatch):
    monkeypatch.setattr("edge_tta.methods.auto.recall.SHIFTS", 2)
    play(camera := new_camera(batch_model), RED, GREEN, BLUE)
    before = kept(camera)
    play(camera, RED + GREEN)
    assert len(before) == len(kept(camera)) == 2
    np.testing.assert_array_equal(kept(camera)[0], before[1])


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (2, None)])
def test_a_state_with_misshapen_offsets_is_refused(shape, batch_model, source, tmp_path):
    camera = new_camera(batch_model)
    recall = camera.loop.method.gate.recall
    recall.offsets = np.zeros([side or source.size for side in shape], np.float32)
    camera.save(tmp_path / "state")
    with pytest.raises(edge_tta.EdgeTTAError, match="wrong shape"):
        new_camera(batch_model).load(tmp_path / "state")
