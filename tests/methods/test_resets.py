"""The reset policies, in the cases that the traces don't reach."""

import numpy as np
import pytest

import edge_tta
from support import assert_same_state, export_module, frames, learned_state, tiny_net


def run_until_reset(camera, stream):
    for count, frame in enumerate(stream, 1):
        camera(frame)
        if camera.stats.resets:
            return count
    return None


@pytest.fixture(scope="module")
def confident_model(tmp_path_factory):
    """1,000 classes, with a mean entropy below SAR's threshold."""
    module = tiny_net("batch", classes=1000, sharpness=60.0)
    return edge_tta.load(export_module(module, tmp_path_factory.mktemp("sure") / "model.tta"))


@pytest.mark.parametrize("method", ["stats", "tent", "eta", "sar"])
def test_a_periodic_reset_restores_everything(method, batch_model):
    options = {"window": 4, "reset": "periodic", "period": 20}
    camera, fresh = (batch_model.adapter(method, **options) for _ in range(2))
    assert run_until_reset(camera, frames(50)) == 20
    assert_same_state(learned_state(camera), learned_state(fresh))
    for frame in frames(21, seed=1):
        np.testing.assert_array_equal(camera(frame).logits, fresh(frame).logits)
    assert camera.stats.resets == 2


def test_a_full_reset_keeps_the_fisher_estimate(batch_model):
    camera = batch_model.adapter("eata", reset="periodic", period=64)
    assert run_until_reset(camera, frames(64)) == 64
    assert learned_state(camera)["fisher.values"].any()


def test_sar_recovery_clears_momentum_and_its_own_average(confident_model):
    camera, fresh = confident_model.adapter("sar"), confident_model.adapter("sar")
    assert run_until_reset(camera, frames(64)) == 64
    assert camera.stats.updates == 1
    assert_same_state(learned_state(camera), learned_state(fresh))


def test_reset_none_turns_sar_recovery_off(confident_model):
    assert run_until_reset(confident_model.adapter("sar", reset="none"), frames(128)) is None


def test_sar_recovery_spares_a_healthy_confident_model_at_batch_one(confident_model):
    assert run_until_reset(confident_model.adapter("sar", window=1), frames(300)) is None


def test_sar_recovery_catches_a_collapse_at_batch_one(group_model):
    camera = group_model.adapter("sar", window=1, lr=0.02)
    assert run_until_reset(camera, frames(3000)) > 64
    np.testing.assert_array_equal(camera.parameters, group_model.adapter("frozen").parameters)


@pytest.mark.parametrize(("r0", "kept"), [(1.0, 0), (0.5, 20), (0.4, 28)])
def test_asr_resets_the_last_tensors(r0, kept, group_model):
    """The tensors have 6, 6, 8, 8, 4 and 4 values, so a cut can part a scale from its shift."""
    options = {"reset": "asr", "alpha0": 1.0, "r0": r0, "lambda_r": 0.0, "lr": 0.01}
    camera = group_model.adapter("eta", **options)
    start = camera.parameters
    assert run_until_reset(camera, frames(64)) == 64
    assert (camera.parameters != start).tolist() == [True] * kept + [False] * (36 - kept)
    state = learned_state(camera)
    assert not state["parameters.velocity"].any() and not state["scores.accepted_average"].any()
    np.testing.assert_array_equal(state["asr.anchor"], start)
    assert state["asr.fisher"].all()


def test_asr_judges_a_batch_of_frames_whatever_the_window(group_model):
    def state_after_reset(window):
        options = {"reset": "asr", "alpha0": 1.0, "lr": 1e-9, "window": window}
        camera = group_model.adapter("tent", **options)
        assert run_until_reset(camera, frames(100)) == 64
        return learned_state(camera)

    short, whole = state_after_reset(1), state_after_reset(64)
    for name in ("asr.concentration", "asr.fisher"):
        np.testing.assert_allclose(short[name], whole[name], rtol=1e-3)


def test_asr_compares_with_a_source_model_that_streams_its_own_statistics(batch_model):
    """That model is `stats`, learning from every other frame. This alpha0 never resets."""
    camera = batch_model.adapter("tent", reset="asr", alpha0=1e-9, lr=1.0)
    source = batch_model.adapter("stats")
    differs = []
    for index, frame in enumerate(frames(64 + 52)):  # until the two models' rates part
        answer = source.predict(frame) if index % 2 else source(frame)
        differs.append(camera(frame).index != answer.index)
    assert 0 < sum(differs[64:]) < 52
    assert learned_state(camera)["asr.disagreements"] == sum(differs[64:])


def test_the_source_model_of_asr_keeps_up_when_it_sees_one_frame_in_eight(batch_model):
    camera = batch_model.adapter("tent", reset="asr", window=1)
    source = batch_model.adapter("stats")
    for stream in (frames(256), [frame // 4 for frame in frames(384, seed=1)]):
        before = learned_state(source)["parameters.statistics"]
        for frame in stream:
            camera(frame), source(frame)
    after = learned_state(source)["parameters.statistics"]
    gaps = [learned_state(camera)["streamed_source.statistics"] - after, before - after]
    assert np.linalg.norm(gaps[0]) < 0.3 * np.linalg.norm(gaps[1])  # noise leaves 0.2


def test_asr_finds_its_own_baseline_and_then_catches_a_collapse(group_model):
    camera = group_model.adapter("eta", reset="asr", window=8)
    assert run_until_reset(camera, frames(64 * 6)) is None
    assert run_until_reset(camera, frames(1) * 64) == 64
    np.testing.assert_array_equal(camera.parameters, group_model.adapter("frozen").parameters)


def test_asr_counts_the_fisher_penalty_of_an_empty_window(group_model):
    frozen = group_model.adapter("frozen")
    unsure = min(frames(200), key=lambda frame: frozen(frame).confidence)
    camera = group_model.adapter("eata", reset="asr", lr=1e-4, beta=100.0)
    for frame in frames(128):
        camera(frame)
    before, drift = learned_state(camera), camera.parameters - frozen.parameters
    for _ in range(64):
        camera(unsure)
    assert camera.stats.updates == 2
    added = learned_state(camera)["asr.square_sum"] - before["asr.square_sum"]
    expected = (200 * before["fisher.values"] * drift) ** 2
    np.testing.assert_allclose(added, expected, atol=0.02 * expected.max())


def test_the_period_counts_frames_that_auto_did_not_learn_from(batch_model):
    camera = batch_model.adapter(window=1, reset="periodic", period=96, always=True)
    assert run_until_reset(camera, frames(1) * 200) == 96


def test_alpha0_outranks_a_stored_baseline(group_model, tmp_path):
    group_model.adapter("eta", reset="asr", alpha0=1e-3).save(tmp_path / "state")
    camera = group_model.adapter("eta", reset="asr", alpha0=1.0)
    camera.load(tmp_path / "state")
    assert run_until_reset(camera, frames(64)) == 64


def test_auto_spares_a_steady_stream_that_trips_the_published_asr(tmp_path):
    model = edge_tta.load(export_module(tiny_net("group", classes=30), tmp_path / "model.tta"))
    stream, steady = frames(1500), {"reset": "asr", "lr": 1e-9, "mu0": 0.5}
    assert run_until_reset(model.adapter("eta", **steady), stream)
    assert run_until_reset(model.adapter("auto", **steady), stream) is None
    assert run_until_reset(model.adapter("auto", lr=5e-3, beta=0), stream)


@pytest.mark.parametrize(("classes", "sharpness"), [(20, 1.0), (21, 1.0), (1000, 25.0)])
def test_where_the_baseline_of_auto_starts(classes, sharpness, tmp_path):
    """A sharp model's concentration is so near 0 that the whole margin would disarm ASR."""
    module = tiny_net("group", classes=classes, sharpness=sharpness)
    model = edge_tta.load(export_module(module, tmp_path / "model.tta"))
    camera = model.adapter(lr=1e-9, window=1, mu0=0.0)
    for frame in frames(16) * 22:  # the groups are alike, so their scatter sets no margin
        camera(frame)
    state = learned_state(camera)
    mean = state["asr.calibration_sum"] / state["asr.calibrated_groups"]
    expected = {20: mean + 0.25, 21: mean + 0.15 * np.log(21), 1000: mean / 2}[classes]
    assert state["asr.baseline"] == pytest.approx(expected)
