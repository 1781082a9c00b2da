"""A frame with non-finite logits, gradients or statistics changes only the counters."""

import numpy as np
import pytest
import torch

import edge_tta
from support import assert_same_state, export_module, frames, learned_state, tiny_net


class Trapped(torch.nn.Module):
    """Without blue its logits are infinite; without green only its gradient is NaN."""

    def __init__(self):
        super().__init__()
        self.net = tiny_net("batch", sharpness=20.0)

    def forward(self, image):
        logits = self.net(image)
        green, blue = image[:, 1].mean(), image[:, 2].mean()
        return logits * (blue / blue) + 1e-3 * ((logits * green) ** 2).sum().sqrt()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return export_module(Trapped(), tmp_path_factory.mktemp("trapped") / "model.tta")


def without(channel):
    (frame,) = frames(1, seed=3)
    frame[..., channel] = 0
    return frame


@pytest.mark.parametrize("kernels", ["numpy", "triton"])
@pytest.mark.parametrize("channel", [0, 1], ids=["logits", "gradient"])
@pytest.mark.parametrize(
    ("method", "reset"), [("tent", "periodic"), ("eata", "asr"), ("sar", None), ("auto", None)]
)
def test_a_bad_frame_leaves_no_trace(method, reset, channel, kernels, bundle):
    model = edge_tta.load(bundle, kernels=kernels, threads=1)
    camera = model.adapter(method, window=3, reset=reset, entropy_limit=3.0, always=True)
    for frame in frames(5):  # so the bad frame would be the one to close a window
        camera(frame)
    before, state = camera.stats, learned_state(camera)
    result = camera(without(channel))
    assert_same_state(learned_state(camera), state)
    after = camera.stats
    assert (before.skipped_frames, after.skipped_frames) == (0, 1)
    assert (after.learned_frames, after.updates) == (before.learned_frames, before.updates)
    assert result.probabilities.sum() == pytest.approx(1)
    assert (result.index == -1) == (result.confidence == 0) == (channel == 0)


def test_a_diverged_adapter_answers_with_the_frozen_model(batch_model, caplog):
    camera, (frame,) = batch_model.adapter("tent"), frames(1)
    camera.loop.restore({"parameters": {"theta": np.full(36, np.nan, np.float32)}})
    expected = batch_model.adapter("frozen")(frame)
    np.testing.assert_array_equal(camera(frame).probabilities, expected.probabilities)
    assert camera.stats.skipped_frames == 1
    assert "answering with the frozen model" in caplog.text


def test_calibration_leaves_out_bad_frames(tmp_path):
    clean = frames(16)
    paths = [
        export_module(Trapped(), tmp_path / name, calibrate=stream)
        for name, stream in (("a", clean), ("b", [without(0), *clean, without(1)]))
    ]
    assert len({(path / "arrays.safetensors").read_bytes() for path in paths}) == 1
