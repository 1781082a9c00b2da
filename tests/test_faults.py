"""When adaptation itself fails, answers go on, health says so, and the adapter recovers."""

import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.faults import FIRST_REST, FORGIVEN_AFTER
from edge_tta.methods.loop import Loop
from edge_tta.runtime.engine import Workspace
from support import assert_same_state, frames, learned_state


@pytest.fixture
def camera(batch_model):
    camera = batch_model.adapter("tent", window=1, lr=0.05)
    for frame in frames(10, seed=1):
        camera(frame)
    return camera


def out_of_memory(*_):
    raise MemoryError


def diverge(camera):
    camera.loop.restore({"parameters": {"theta": np.full(36, np.nan, np.float32)}})


def kinds(camera):
    return [event.kind for event in camera.stats.health.events]


@pytest.mark.parametrize("broken", [(Workspace, "backward"), (Loop, "predict")])
def test_a_passing_error_costs_no_answer_and_nothing_learned(
    broken, camera, batch_model, monkeypatch, caplog
):
    stream, state = frames(FIRST_REST + 2), learned_state(camera)
    expected = [result.logits for result in map(batch_model.adapter("frozen"), stream)]
    with monkeypatch.context() as patch:
        patch.setattr(*broken, out_of_memory)
        camera(stream[0])
    health = camera.stats.health
    assert not health.active and "failed" in health.reason and "MemoryError" in caplog.text
    resting = [camera(frame, with_frozen=True) for frame in stream[1:-1]]
    np.testing.assert_array_equal([result.logits for result in resting], expected[1:-1])
    np.testing.assert_array_equal([result.frozen.logits for result in resting], expected[1:-1])
    assert_same_state(learned_state(camera), state)
    assert not np.allclose(camera(stream[-1]).logits, expected[-1])
    assert kinds(camera) == ["backed_off", "active"] and camera.stats.health.active
    assert camera.stats.frames == 10 + len(stream)


def test_a_lasting_error_is_retried_ever_more_rarely(camera, monkeypatch, caplog):
    monkeypatch.setattr(Workspace, "backward", out_of_memory)
    assert all(camera(frame).index >= 0 for frame in frames(300))
    assert [record.args[1] for record in caplog.records] == [16, 32, 64, 128, 256]


def test_a_diverged_adapter_starts_afresh_and_a_restart_changes_nothing(
    camera, batch_model, tmp_path
):
    diverge(camera)
    camera.save(tmp_path / "state")
    for frame in frames(60):
        resumed = batch_model.adapter("tent", window=1, lr=0.05)
        resumed.load(tmp_path / "state")
        np.testing.assert_array_equal(resumed(frame).logits, camera(frame).logits)
        resumed.save(tmp_path / "state")
    assert kinds(camera) == ["backed_off", "active", "backed_off", "reset", "active"]
    assert np.isfinite(camera.parameters).all() and resumed.stats == camera.stats
    assert (camera.stats.resets, camera.stats.updates) == (1, 20)


def test_starting_afresh_keeps_what_the_first_frames_measured(batch_model):
    camera = batch_model.adapter("eata")
    for frame in frames(70):
        camera(frame)
    fisher = learned_state(camera)["fisher.values"]
    diverge(camera)
    for frame in frames(FIRST_REST + 2):
        camera(frame)
    assert kinds(camera)[-1] == "reset" and fisher.any()
    np.testing.assert_array_equal(learned_state(camera)["fisher.values"], fisher)


def test_failures_far_apart_forget_nothing(camera, monkeypatch):
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(Workspace, "backward", out_of_memory)
            camera(frames(1)[0])
        for frame in frames(FIRST_REST):
            camera(frame)
        camera.loop.counters.frames += FORGIVEN_AFTER
    assert kinds(camera) == ["backed_off", "active"] * 2


def test_reset_ends_a_rest_and_freeze_is_reported(camera):
    diverge(camera)
    camera(frames(1)[0])
    camera.reset()
    camera.freeze()
    assert camera.stats.health.active and "freeze()" in camera.stats.health.reason


def test_a_model_that_cannot_answer_at_all_raises(camera, monkeypatch):
    def broken(*_):
        raise EdgeTTAError("ONNX Runtime failed")

    monkeypatch.setattr(Workspace, "forward", broken)
    with pytest.raises(EdgeTTAError, match="ONNX Runtime failed"):
        camera(frames(1)[0])
    assert camera.stats.frames == 10 and kinds(camera) == []
