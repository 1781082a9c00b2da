"""Averaging answers over time."""

import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.evaluation.runs import Method
from support import assert_same_state, frames, learned_state


def held(view):
    random = np.random.default_rng(0)
    return [(0.8 * view + random.integers(0, 50, view.shape)).astype(np.uint8) for _ in range(12)]


def test_it_averages_over_one_view_and_starts_again_at_the_next(batch_model):
    plain, smooth = batch_model.adapter("frozen"), batch_model.adapter("frozen", smooth=4)
    for view in frames(3):
        seen = []
        for frame in held(view):
            seen.append(plain(frame).probabilities)
            if len(seen) <= 4:
                expected = np.mean(seen, axis=0)
            else:
                expected = 0.75 * expected + 0.25 * seen[-1]
            result = smooth(frame)
            np.testing.assert_allclose(result.probabilities, expected, atol=1e-6)
            np.testing.assert_allclose(np.exp(result.logits), expected, atol=1e-6)
            assert result.label == batch_model.labels[expected.argmax()]
            assert result.confidence == pytest.approx(expected.max(), abs=1e-6)
            result.probabilities[:] = 0  # the caller owns it
        assert np.ptp(seen, axis=0).max() > 0.01


def test_it_smooths_the_frozen_answer_alike_and_changes_no_learning(batch_model):
    plain, smooth = (batch_model.adapter("tent", window=2, smooth=span) for span in (None, 8))
    frozen = batch_model.adapter("frozen", smooth=8)
    for frame in held(frames(1)[0]):
        plain(frame)
        result = smooth(frame, with_frozen=True)
        np.testing.assert_array_equal(result.frozen.probabilities, frozen(frame).probabilities)
    assert not np.allclose(result.probabilities, result.frozen.probabilities)
    assert_same_state(learned_state(smooth), learned_state(plain))


@pytest.mark.parametrize("how", ["reset", "load"])
def test_answers_from_a_state_that_is_gone_leave_the_average(how, batch_model, tmp_path):
    camera, fresh = (batch_model.adapter("tent", window=1, lr=0.1, smooth=8) for _ in range(2))
    camera.save(tmp_path / "state")
    for frame in held(frames(1)[0]):
        camera(frame)
    camera.reset() if how == "reset" else camera.load(tmp_path / "state")
    np.testing.assert_array_equal(camera(frame).probabilities, fresh(frame).probabilities)


def test_an_evaluation_never_counts_it_as_gain():
    with pytest.raises(EdgeTTAError, match="not counted as gain"):
        Method.parse("auto:smooth=8")
