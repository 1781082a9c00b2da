"""The time budget, on a clock that only the graphs move, so that no test depends on the machine."""

import time
from collections import Counter

import numpy as np
import onnxruntime
import pytest

import edge_tta
from edge_tta.budget import MOST_CREDIT
from edge_tta.runtime import reference
from support import ROOT, assert_same_state, frames, learned_state, tensor_of

FROZEN = 1000
ALWAYS = {"always": True}


class Clock:
    def __init__(self):
        self.costs = {"forward": 1100, "backward": 1300, "moments": 50}
        self.now, self.runs = 0, Counter()


@pytest.fixture
def model(batch_bundle):
    return edge_tta.load(batch_bundle, threads=1)


@pytest.fixture
def clock(model, monkeypatch):
    clock, run = Clock(), onnxruntime.InferenceSession.run_with_iobinding
    names = {model.engine.session(name): name for name in clock.costs}

    def timed(session, *arguments):
        clock.now += clock.costs[names[session]]
        clock.runs[names[session]] += 1
        return run(session, *arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", timed)
    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock.now)
    reference.measured[model.engine] = reference.Reference(0.0, FROZEN / clock.costs["forward"])
    return clock


def held(views, each):
    """Views that are too alike to learn from twice, but never still."""
    return [view + np.uint8(6 * (n % 2)) for view in np.minimum(views, 240) for n in range(each)]


@pytest.mark.parametrize("budget", [1.3, 1.8])
@pytest.mark.parametrize(
    ("method", "options"),
    [("tent", {}), ("sar", {"window": 8, "entropy_limit": 20}), ("auto", ALWAYS)],
)
def test_the_budget_is_spent_and_not_passed(method, options, budget, model, clock):
    camera = model.adapter(method, budget=budget, **options)
    for frame in frames(400):
        camera(frame)
    assert clock.now / 400 / FROZEN == pytest.approx(budget, rel=0.05)
    assert camera.stats.frames == 400 and 20 < camera.stats.learned_frames < 300


def test_a_window_that_closes_with_many_passes_is_paid_for(model, clock):
    camera = model.adapter("sar", budget=2, entropy_limit=20, reset="none")
    for frame in frames(100) * 6:
        camera(frame)
    closing = 64 * (clock.costs["forward"] + clock.costs["backward"]) / FROZEN
    assert camera.stats.updates >= 2 and clock.now / FROZEN <= 2 * 600 + closing


def test_a_stall_is_forgiven(model, clock):
    camera, stream = model.adapter("tent", budget=2), frames(60)
    for frame in stream:
        before = camera.stats.learned_frames
        clock.costs["backward"] = 1300 if before else 10_000 * FROZEN
        camera(frame)
    assert camera.stats.learned_frames > 5


def test_a_machine_that_slows_down_goes_on_learning(model, clock):
    camera, stream = model.adapter("tent", budget=1.5), frames(200)
    for frame in stream:
        camera(frame)
    before = camera.stats.learned_frames
    clock.costs = {name: 3 * cost for name, cost in clock.costs.items()}
    for frame in stream:
        camera(frame)
    assert camera.stats.learned_frames - before == pytest.approx(before, abs=2)


def test_new_views_come_before_second_passes(model, clock):
    free, tight = (model.adapter("auto", budget=budget, **ALWAYS) for budget in (None, 1.3))
    stream = held(frames(20), 20)
    for frame in stream:
        tight(frame)
    assert clock.now / 400 / FROZEN <= 1.31
    for frame in stream:
        free(frame)
    assert tight.stats.learned_frames == free.stats.learned_frames > 10
    assert tight.stats.forward_passes < 0.6 * free.stats.forward_passes


def test_an_ample_budget_changes_nothing_after_the_first_frame(model, clock):
    free, ample = (model.adapter("auto", budget=budget, **ALWAYS) for budget in (None, 50))
    for camera in (free, ample):
        camera.predict(frames(1, seed=1)[0])
    for frame in held(frames(30), 3):
        np.testing.assert_array_equal(ample(frame).logits, free(frame).logits)
    assert_same_state(learned_state(ample), learned_state(free))


def test_a_still_scene_reuses_its_answer_until_anything_moves(model, clock):
    camera, (scene, other) = model.adapter("auto", budget=1.3), frames(2)
    noise = np.random.default_rng(0).normal(0, 2, (100, *scene.shape))
    for frame in (scene + noise).clip(0, 255).astype(np.uint8):
        camera(frame).logits[:] = np.nan  # which must not reach a later answer
    assert camera.stats.frames == 100
    assert 9 <= clock.runs["forward"] <= 14  # home's first pictures, and then a look now and then
    assert np.isfinite(camera(scene).logits).all()
    assert camera(scene, with_frozen=True).frozen and not camera(scene).frozen

    scene[:8, :8] = other[:8, :8]
    np.testing.assert_array_equal(camera(scene).logits, model.adapter("frozen")(scene).logits)


def test_a_slow_fade_is_not_still(model, clock):
    camera, scene = model.adapter("auto", budget=1.3), frames(1)[0] // 2
    for level in range(20):
        camera(scene + np.uint8(level))
    assert clock.runs["forward"] >= 5


def test_no_answer_outlives_a_reset_or_a_load(model, clock, tmp_path):
    camera, scene = model.adapter("tent", budget=1.15, window=1, lr=0.5), frames(1)[0]
    fresh = model.adapter("frozen")(scene).logits
    camera.save(tmp_path / "state")
    for forget in (camera.reset, lambda: camera.load(tmp_path / "state")):
        while np.allclose(camera(scene).logits, fresh):
            pass
        forget()
        np.testing.assert_allclose(camera(scene).logits, fresh)


def test_savings_are_capped_and_a_shadow_pass_is_free(model, clock):
    camera, stream = model.adapter("tent", budget=1.3), frames(400)
    for frame in stream:
        camera.predict(frame)
    clock.now = 0
    for frame in stream:
        camera(frame, with_frozen=True)
    own = (clock.now - 400 * clock.costs["forward"]) / FROZEN
    assert own == pytest.approx(1.3 * 400 + MOST_CREDIT, abs=3)


def test_a_budget_below_one_pass_says_so(model, clock, caplog):
    model.adapter("tent", budget=1.05)
    assert "takes 1.10 times frozen" in caplog.text and "no effect" not in caplog.text


def test_the_frozen_graph_is_the_source_model(batch_net, batch_bundle, model):
    session, image = reference.plain_session(model.engine, "frozen"), tensor_of(frames(1)[0])
    (logits,) = session.run(None, {session.get_inputs()[0].name: image.contiguous().numpy()})
    np.testing.assert_allclose(logits, batch_net(image)[0].detach(), atol=1e-4)
    assert not (batch_bundle / "frozen.weights").exists()
    assert reference.frozen_reference(model.engine, model.source.affine).share != 1


def test_a_bundle_without_a_frozen_graph_takes_a_budget(caplog):
    (bundle,) = (ROOT / "tests/fixtures/format-1").glob("*/manifest.json")
    camera = edge_tta.load(bundle.parent, threads=1).adapter(budget=2)
    assert camera(frames(1)[0]).index >= 0 and "no frozen graph" in caplog.text
