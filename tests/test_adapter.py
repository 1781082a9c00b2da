"""The public interface of `load`, `Model` and `Adapter`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edge_tta
from edge_tta import EdgeTTAError
from support import LEARNING_METHODS, assert_same_state, frames, learned_state


def test_a_result_is_consistent_and_owns_its_arrays(batch_model):
    camera = batch_model.adapter()
    first, second = frames(2, side=50)
    result = camera(first)
    kept = result.probabilities.copy()
    camera(second)
    np.testing.assert_array_equal(result.probabilities, kept)
    assert result.probabilities.flags.owndata and result.logits.flags.owndata
    assert (result.index, result.confidence) == (kept.argmax(), kept.max())
    assert result.label == batch_model.labels[result.index]


def test_parameters_is_a_copy(batch_model):
    camera = batch_model.adapter()
    camera.parameters[:] = 0
    assert camera.parameters.all()


@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_predict_and_learn_are_the_halves_of_a_call(method, batch_model):
    """Interleaved, and from a reused buffer, so nothing may be shared or kept by reference."""
    whole, halves, other = (batch_model.adapter(method, window=3) for _ in range(3))
    reused = np.empty((16, 16, 3), np.uint8)
    for frame, distraction in zip(frames(80), frames(80, seed=1), strict=True):
        reused[:] = frame
        result = halves.predict(reused)
        reused[:] = 0
        other(distraction)
        np.testing.assert_array_equal(whole(frame).logits, result.logits)
        halves.learn()
        halves.learn()
    assert_same_state(learned_state(halves), learned_state(whole))
    assert halves.stats == whole.stats


def test_predict_alone_learns_nothing(batch_model):
    camera, direct = (batch_model.adapter("tent", window=1) for _ in range(2))
    for frame in frames(5):
        camera.predict(frame)
    assert camera.stats.updates == 0
    direct(frame)
    np.testing.assert_array_equal(camera.parameters, direct.parameters)  # finishes the last frame


def test_freeze_keeps_what_was_learned(batch_model):
    camera, stream = batch_model.adapter("tent", window=1), frames(10)
    for frame in stream:
        camera(frame)
    camera.freeze()
    state = learned_state(camera)
    answers = [camera(frame).logits for frame in stream]
    assert_same_state(learned_state(camera), state)
    assert not np.allclose(answers[0], batch_model.adapter("frozen")(stream[0]).logits)
    camera.unfreeze()
    camera(stream[0])
    assert camera.stats.updates == 11


@pytest.mark.parametrize("method", LEARNING_METHODS)
def test_reset_forgets_all_but_the_counters(method, batch_model):
    camera, fresh = (batch_model.adapter(method, window=7) for _ in range(2))
    for frame in frames(90):
        camera(frame)
    camera.predict(frame)
    camera.reset()
    camera.learn()
    assert_same_state(learned_state(camera), learned_state(fresh))
    assert camera.stats.frames == 91


def test_streams_on_threads_match_streams_alone(batch_model):
    def run(seed):
        camera = batch_model.adapter("sar", window=2, lr=0.01)
        for frame in frames(60, seed):
            camera(frame)
        return camera.parameters

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(4)))
    np.testing.assert_array_equal(together, [run(seed) for seed in range(4)])


def test_calls_on_one_adapter_are_serialised(batch_model):
    camera = batch_model.adapter("tent", window=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(camera, frames(200)))
    assert camera.stats.updates == 200


def test_cameras_share_one_workspace_and_load_only_the_graphs_they_need(batch_bundle):
    model, (frame,) = edge_tta.load(batch_bundle), frames(1)
    model.adapter("stats")(frame)
    assert set(model.engine.sessions) == {"forward", "moments"}
    for _ in range(8):
        model.adapter("tent")(frame)
    assert len(model.engine.idle_workspaces) == 1


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "None"),
        ("cat.jpg", "is a str"),
        (np.zeros((0, 0, 3), np.uint8), "empty"),
        (np.zeros((8, 8, 3), np.float32), "float32"),
        (np.zeros((8, 8), np.uint8), r"\(8, 8\)"),
        (np.zeros((8, 8, 4), np.uint8), r"\(8, 8, 4\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"\(1, 8, 8, 3\)"),
    ],
)
def test_a_bad_frame_is_refused(frame, message, batch_model):
    camera = batch_model.adapter()
    with pytest.raises(EdgeTTAError, match=message):
        camera(frame)
    assert camera.stats.frames == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tnet"}, "Unknown method 'tnet'. Choose from frozen, "),
        ({"widow": 3}, "Unknown option 'widow'. Choose from window, "),
        ({"window": 0}, "window must be"),
        ({"window": 2.5}, "window must be"),
        ({"window": True}, "window must be"),
        ({"window": 10**400}, "window must be"),
        ({"lr": -1}, "lr must be"),
        ({"lr": float("nan")}, "lr must be"),
        ({"lr": "0.1"}, "lr must be"),
        ({"beta": float("inf")}, "beta must be"),
        ({"momentum": 1}, "momentum must be"),
        ({"reset": "often"}, "reset must be one of none, periodic, asr"),
    ],
)
def test_a_bad_option_is_refused(options, message, batch_model):
    with pytest.raises(EdgeTTAError, match=message):
        batch_model.adapter(**options)


def test_an_option_without_effect_is_reported(batch_model, caplog):
    batch_model.adapter("tent", rho=0.1, window=np.int64(2))
    assert caplog.messages == ["These options have no effect on tent as set up: rho."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "Unknown device"),
        ({"kernels": "opencl"}, "Unknown kernels"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_a_bad_load_option_is_refused(options, message, batch_bundle):
    with pytest.raises(EdgeTTAError, match=message):
        edge_tta.load(batch_bundle, **options)
