"""Export's finite differences refuse a model whose rule was broken on purpose, and no other."""

import logging

import numpy as np
import pytest
from operator_draws import Draw

from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.backward.rules.table import RULES
from support import RAW_PIXELS, save_onnx

WIDTH = 8


class Net(Draw):
    def site(self, x, scale=1.0, shift=0.3):
        scales, shifts = scale * self.random.uniform(0.5, 1, WIDTH), shift * self.floats(WIDTH)
        statistics = np.zeros(WIDTH, "f"), np.ones(WIDTH, "f")
        return self.op("BatchNormalization", x, scales.astype("f"), shifts, *statistics)

    def block(self, x, inputs=WIDTH, **affine):
        weights = self.floats((WIDTH, inputs, 3, 3)) * (2 / 9 / inputs) ** 0.5
        return self.site(self.op("Conv", x, weights, pads=[1] * 4), **affine)

    def times(self, x, factor):
        return self.op("Mul", x, np.float32(factor))


def export_net(folder, middle=lambda net, x: x, depth=6, **options):
    """Elu follows only the first layer, and Softplus is only in a faint side branch."""
    net = Net(np.random.default_rng(0))
    x = middle(net, net.op("Elu", net.block("x", 3)))
    for index in range(depth):
        x = net.op("Relu", net.block(x))
        if index == 2:
            x = net.op("Add", x, net.times(net.op("Softplus", net.block(x)), 0.01))
            x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    logits = net.op("Gemm", pooled, net.floats((WIDTH, 5)))
    path = save_onnx(folder / "net.onnx", net.nodes, {"x": [1, 3, 16, 16]}, net.constants, [logits])
    return export(path, folder / "net.tta", **RAW_PIXELS, **options)


FAULTS = {
    "too large": lambda b, r, right: b.op("Mul", right, 1.25),
    "negated": lambda b, r, right: b.op("Neg", right),
    "missing": lambda b, r, right: None,
    "without its slope": lambda b, r, right: r.dy,
    "transposed": lambda b, r, right: b.op("Transpose", right, perm=[0, 1, 3, 2]),
}


@pytest.mark.parametrize(
    ("op", "fault", "precision"),
    [
        ("Elu", "too large", "fp32"),
        ("Elu", "without its slope", "fp16"),
        ("Softplus", "missing", "fp32"),
        ("Softplus", "negated", "fp32"),
        ("Softplus", "too large", "fp16"),
        ("MaxPool", "transposed", "fp32"),
    ],
)
def test_a_broken_rule_stops_the_export(op, fault, precision, tmp_path, monkeypatch):
    rule = RULES[op]
    monkeypatch.setitem(RULES, op, lambda b, r: FAULTS[fault](b, r, rule(b, r)))
    with pytest.raises(EdgeTTAError, match="differs from finite differences"):
        export_net(tmp_path, precision=precision)
    assert not (tmp_path / "net.tta").exists()


def beside(branch):
    return lambda net, x: net.op("Add", x, branch(net, x))


def skipping_convolution(net, x):
    weights = net.floats((WIDTH, WIDTH, 1, 1))
    enlarged = net.op("Resize", x, None, np.float32([1, 1, 3, 3]), mode="linear")
    return net.op("Conv", enlarged, weights, strides=[6, 6], auto_pad="SAME_UPPER")


@pytest.mark.parametrize(
    ("middle", "precision"),
    [
        (beside(lambda net, x: net.op("Relu", net.block(x, scale=0, shift=0))), "fp32"),
        (beside(lambda net, x: net.op("Relu", net.block(x))), "fp16"),
        (skipping_convolution, "fp32"),
    ],
)
def test_every_layer_of_a_sound_model_is_confirmed(middle, precision, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "edge_tta"):
        export_net(tmp_path, middle, precision=precision)
    (counts,) = (r.args for r in caplog.records if r.msg.startswith("Finite differences"))
    assert counts[0] == counts[1] >= 8


def jump(net, x):
    enlarged = net.op("Resize", x, None, np.float32([1, 1, 16, 16]), mode="linear")
    kept = net.op("Where", net.op("Greater", enlarged, np.float32(0.3)), enlarged, np.float32(0))
    return net.op("AveragePool", kept, kernel_shape=[16, 16], strides=[16, 16])


BLURRED = {
    "saturated": lambda net, x: net.op("Sigmoid", net.times(x, 1e3)),
    "steep and faint": beside(
        lambda net, x: net.times(net.op("Tanh", net.block(x, scale=1e4)), 1e-4)
    ),
    "vanishing": lambda net, x: net.times(x, 1e-9),
    "dead": lambda net, x: net.op("Relu", net.op("Sub", x, np.float32(100))),
    "rounded away": lambda net, x: net.op(
        "Sub", net.op("Add", net.times(x, 0.03), np.float32(1e7)), np.float32(1e7)
    ),
    "jumping": jump,
}


@pytest.mark.parametrize("name", BLURRED)
def test_blurred_differences_refuse_nothing(name, tmp_path):
    assert export_net(tmp_path, BLURRED[name], depth=3).is_dir()
