"""ZeroSiam against its equations in PyTorch."""

import copy
import shutil

import numpy as np
import pytest
import torch
from deployed import bring, quantise, residual_net, to_onnx

import edge_tta
from support import entropy, frames, learned_state
from torch_methods import TorchMethod


class TorchZeroSiam(TorchMethod):
    def __init__(self, module, window, lr, predictor_lr):
        super().__init__(module, "zerosiam", window, lr)
        self.head = copy.deepcopy(self.module[1])
        self.module[1].register_forward_pre_hook(lambda _, x: setattr(self, "feature", x[0][0]))
        self.predictor = torch.eye(self.head.in_features, dtype=torch.double, requires_grad=True)
        self.optimiser.add_param_group({"params": [self.predictor], "lr": predictor_lr})

    def _learn(self, image, logits):
        online = self.head(self.predictor @ self.feature)
        p, q = (torch.distributions.Categorical(logits=z) for z in (online, logits.detach()))
        divergence = torch.distributions.kl_divergence
        (entropy(online) + divergence(p, q) + divergence(q, p)).backward()
        self.selected.append(image)

    def _close(self):
        self.predictor.grad /= len(self.selected)
        super()._close()
        self.predictor.grad = None


@pytest.mark.parametrize(
    ("norm", "window", "kernels", "count"),
    [("group", 1, "numpy", 60), ("batch", 5, "numpy", 100), ("batch", 1, "triton", 5)],
)
def test_it_follows_its_equations(norm, window, kernels, count, batch_bundle, request):
    model = request.getfixturevalue(f"{norm}_model")
    if kernels == "triton":
        model = edge_tta.load(batch_bundle, kernels=kernels, threads=1)
    # The authors' rates for a ResNet: 10 and 100 times SAR's, which is doubled for single frames.
    sar = 2.5e-4 / 64 * window * 2 * (2 if window == 1 else 1)
    expected = TorchZeroSiam(request.getfixturevalue(f"{norm}_net"), window, 10 * sar, 100 * sar)
    camera = model.adapter("zerosiam", window=window)
    start = camera.parameters
    for frame in frames(count):
        np.testing.assert_allclose(camera(frame).logits, expected(frame), rtol=0, atol=1e-4)
    offset = expected.predictor.detach().numpy() - np.eye(64)
    assert camera.stats.updates == expected.updates == count // window
    for moved, wanted in [
        (camera.parameters - start, expected.parameters - start),
        (learned_state(camera)["predictor.offset"], offset),
    ]:
        assert np.abs(wanted).max() > 5e-4
        np.testing.assert_allclose(moved, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("options", [{"reset": "periodic", "period": 64}, {"reset": "asr"}])
def test_a_reset_returns_the_predictor_to_the_identity(options, group_model):
    camera = group_model.adapter("zerosiam", window=8, alpha0=1e6, **options)
    *earlier, last = frames(64)
    for frame in earlier:
        camera(frame)
    assert learned_state(camera)["predictor.offset"].any()
    camera(last)
    state = learned_state(camera)
    assert camera.stats.resets == 1
    assert not state["predictor.offset"].any() and not state["predictor.velocity"].any()


def test_a_reset_does_not_read_the_bundle_again(batch_bundle, tmp_path):
    bundle = shutil.copytree(batch_bundle, tmp_path / "model.tta")
    camera = edge_tta.load(bundle, threads=1).adapter("zerosiam", window=1)
    shutil.rmtree(bundle)
    camera.reset()
    camera(frames(1)[0])
    assert camera.stats.updates == 1


def test_a_head_that_rounds_its_scores_is_refused(tmp_path):
    source = to_onnx(residual_net(), tmp_path / "float.onnx")
    model, _ = bring(quantise(source, tmp_path / "int8.onnx"))
    with pytest.raises(edge_tta.EdgeTTAError, match=r"one linear layer.*Export the float model"):
        model.adapter("zerosiam")
