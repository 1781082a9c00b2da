"""What makes the graphs fast or lean must leave their results as they are."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import edge_tta
from edge_tta.export import memory_fit
from edge_tta.kernels import Buffer
from support import (
    assert_close_to_largest,
    export_module,
    flatten,
    norm_layers,
    randomise_norms,
    tensor_of,
    theta_tensors,
)

SIDE = 48
FRAME = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
DIRECTION = np.linspace(-1, 1, 5, dtype=np.float32)


class Excite(nn.Sequential):
    def __init__(self):
        super().__init__(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


class Block(nn.Sequential):
    def __init__(self, activation):
        super().__init__(
            *(nn.Conv2d(4, 16, 1), nn.BatchNorm2d(16), activation()),
            *(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.BatchNorm2d(16), activation()),
            *(Excite(), nn.Conv2d(16, 4, 1), nn.BatchNorm2d(4)),
        )

    def forward(self, x):
        return x + super().forward(x)


@pytest.fixture(scope="module")
def net():
    return mobile_net()


def mobile_net():
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 1, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(Block, (nn.ReLU, nn.Hardswish, nn.ReLU6, nn.SiLU, nn.GELU)),
        *(nn.Conv2d(4, 4, 3, 2, 1, groups=4), nn.GroupNorm(2, 4), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(144, 5)),
    )
    randomise_norms(module)
    for layer in norm_layers(module):
        layer.weight.data[::2] *= -1  # which turns a pool's largest input into its smallest
        layer.eps = 1e-12  # so that the affine is theta
    return module.eval()


@pytest.fixture(scope="module")
def expected(net):
    return reference_results(net)


def reference_results(net):
    seen = []
    layers = [layer for layer in norm_layers(net) if isinstance(layer, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])) for layer in layers]
    logits = net(tensor_of(FRAME))[0]
    for hook in hooks:
        hook.remove()
    gradients = torch.autograd.grad(logits @ torch.from_numpy(DIRECTION), theta_tensors(net))
    moments = [flatten([x.pow(power).mean((0, 2, 3)) for x in seen]) for power in (1, 2)]
    return gradients, np.stack(moments)


def assert_results(gradient, moments, expected):
    """Each tensor by itself, as a large one would hide an error in a small one."""
    gradients, their_moments = expected
    pieces = torch.from_numpy(gradient).split([len(each) for each in gradients])
    for ours, theirs in zip(pieces, gradients, strict=True):
        assert_close_to_largest(ours.numpy(), theirs.numpy(), 1e-4)
    ours = moments.reshape(2, -1)[:, : their_moments.shape[1]]
    np.testing.assert_allclose(ours, their_moments, rtol=1e-4, atol=1e-5)


def check(bundle, expected):
    model = edge_tta.load(bundle, threads=1)
    workspace = model.engine.borrow()
    workspace.show(FRAME)
    workspace.forward(model.source.affine)
    alone = workspace.moments().read()
    workspace.buffer("moments").clear()
    gradient = workspace.backward(Buffer.of(DIRECTION)).read()
    assert_results(gradient, alone, expected)
    # Bit for bit, so that a stream doesn't depend on which graph gave them.
    np.testing.assert_array_equal(workspace.moments().read(), alone)
    return model.source.manifest


def operators(bundle):
    graph = onnx.load(bundle / "backward.onnx", load_external_data=False).graph
    return Counter(node.op_type for node in graph.node)


@pytest.fixture(scope="module")
def tuned(net, tmp_path_factory):
    return export_module(net, tmp_path_factory.mktemp("tuned") / "tuned.tta", size=SIDE)


def test_the_tuned_graphs_match_autograd_and_use_what_every_provider_has(tuned, expected):
    check(tuned, expected)
    assert not operators(tuned).keys() & {"Sign", "MaxUnpool", "ScatterElements", "Shape"}
    graph = onnx.load(tuned / "backward.onnx", load_external_data=False).graph
    assert [len(node.output) for node in graph.node if node.op_type == "MaxPool"] == [1]


def saved_bytes(manifest):
    return sum(t.nbytes for t in manifest.graphs["forward"].outputs if t.role == "saved")


def test_a_memory_limit_takes_the_first_plan_that_fits(net, tuned, expected, tmp_path, monkeypatch):
    """The process around so small a model would hide its plans, so saved bytes stand in for it."""
    sizes = []

    def measure(folder):
        sizes.append(saved_bytes(check(folder, expected)) / 1000)
        return sizes[-1]

    monkeypatch.setattr(memory_fit, "measure_peak", measure)
    monkeypatch.setattr(memory_fit, "MOST_TRIES", 3)
    with pytest.raises(edge_tta.EdgeTTAError, match="No memory plan fits in 1 MB") as refusal:
        export_module(net, tmp_path / "model.tta", size=SIDE, memory=1)
    fastest, middling, leanest = sizes
    assert fastest > middling > leanest and leanest < fastest / 2 and not any(tmp_path.iterdir())
    assert leanest <= int(re.findall(r"--memory (\d+)", str(refusal.value))[0]) < middling

    bundle = export_module(net, tmp_path / "model.tta", size=SIDE, memory=middling)
    manifest = check(bundle, expected)
    assert saved_bytes(manifest) / 1000 == middling
    assert manifest.identity == check(tuned, expected).identity


def test_a_limit_is_held_against_a_real_process(batch_net, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(memory_fit, "MOST_TRIES", 1)
    with pytest.raises(edge_tta.EdgeTTAError, match=r"needs --memory \d{2,3}\."):
        export_module(batch_net, tmp_path / "model.tta", memory=20, precision="fp16")
    assert "does not limit a GPU's memory" in caplog.text


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "1G", True])
def test_a_limit_must_be_a_positive_number(limit, batch_net, tmp_path):
    with pytest.raises(edge_tta.EdgeTTAError, match="memory must be"):
        export_module(batch_net, tmp_path / "model.tta", memory=limit)
