"""Every gradient rule, with random attributes, against differences of ONNX Runtime's own output.

EDGE_TTA_DRAWS sets the number of draws for each operator.
"""

import os
import zlib

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from operator_draws import DRAWS, Draw

from edge_tta import EdgeTTAError
from edge_tta.export.backward.rules.table import RULES
from edge_tta.export.backward.walker import differentiate
from edge_tta.export.graph import runtime
from edge_tta.export.graph.fold_constants import fold_constants
from edge_tta.export.plain.spell_out import spell_out
from edge_tta.export.read.onnx_file import read_onnx
from edge_tta.export.sites.site_nodes import SITE
from support import save_onnx

# Those with the most attributes get more.
WEIGHTS = dict.fromkeys(["Conv", "MaxPool", "AveragePool", "Resize", "Slice", "Pad", "Einsum"], 5)
COUNT = int(os.environ.get("EDGE_TTA_DRAWS", 6))
TOLERANCE = 3e-3  # of the largest slope


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def one_sided_slopes(run, x, dy, step):
    """Of dy . y, to the left and to the right of each value."""
    y, moves = run(x).astype(float), np.eye(x.size, dtype=np.float32) * step
    return [
        np.array([np.sum((run(x + sign * move) - y) * dy) for move in moves]) / (sign * step)
        for sign in (-1, 1)
    ]


def written_gradient(path, x, dy):
    graph = read_onnx(path)
    (output,) = graph.outputs
    # As `find_sites` does, keep the inverse deviation.
    graph.outputs.extend(n.outputs[2] for n in graph if n.op_type == "LayerNormalization")
    fold_constants(graph, x)
    dy = dy.reshape(output.shape.numpy())
    backward, saved = differentiate(graph, [output], graph.inputs, "gradient")
    spell_out(backward)
    graph.outputs[:] = list(dict.fromkeys([output, *saved]))
    values = dict(zip((v.name for v in graph.outputs), runtime.run(graph, x), strict=True))
    feed = {f"{output.name}_gradient": dy, **{v.name: values[v.name] for v in saved}}
    model = ir.to_proto(runtime.model_of(backward)).SerializeToString()
    return session_of(model).run(None, feed)[0]


def compare(draw, result, folder):
    """Returns whether there was a gradient to compare: the form must run, and have a rule."""
    x = np.concatenate(draw.values).astype(np.float32)
    path = folder / "drawn.onnx"
    save_onnx(path, draw.nodes, {"x": [x.size]}, draw.constants, [result], draw.opset)
    try:
        session = session_of(path)
        (y,) = session.run(None, {"x": x})
    except Exception:  # ONNX Runtime's errors share no narrower base class
        return False
    if not y.size or np.abs(y).max() > 1e30:  # the second: a window that holds only padding
        return False
    dy = draw.floats(y.shape)
    try:
        gradient = written_gradient(path, x, dy)
    except EdgeTTAError as error:
        assert "no gradient rule" in str(error)
        return False
    left, right = one_sided_slopes(lambda x: session.run(None, {"x": x})[0], x, dy, draw.step)
    gradient, left, right = (each[draw.fixed :] for each in (gradient, left, right))
    central = (left + right) / 2
    rounding = 1e-6 * (1 + np.abs(y).max()) * (1 + np.abs(dy).max()) / draw.step
    # At a kink, anything between the two slopes is right.
    allowed = TOLERANCE * np.abs(central).max(initial=0) + np.abs(left - right) / 2 + rounding
    wrong = ~(np.abs(gradient - central) <= allowed)
    assert not wrong.any(), f"{gradient[wrong][:5]} should be {central[wrong][:5]}"
    return bool(central.any())


@pytest.mark.parametrize("op", [op for op in RULES if op != SITE])
def test_drawn_forms_match_finite_differences(op, tmp_path):
    wanted, compared = COUNT * WEIGHTS.get(op, 1), 0
    for seed in range(10 * wanted):
        draw = Draw(np.random.default_rng([zlib.crc32(op.encode()), seed]))
        result = DRAWS[op](draw, op)
        assert op in (node.op_type for node in draw.nodes)
        try:
            compared += compare(draw, result, tmp_path)
        except Exception as error:
            raise AssertionError(f"Draw {seed}:\n{draw}") from error
        if compared == wanted:
            return
    pytest.fail(f"Only {compared} of {10 * wanted} draws ran and had a rule.")


POINTWISE = np.ones((2, 1, 1, 1), np.float32)
RARE_FORMS = [
    ("ReduceMax", [(3, 4), []], {"noop_with_empty_axes": 1}),
    ("ReduceMin", [(3, 4), []], {"noop_with_empty_axes": 1, "keepdims": 0}),
    ("Elu", [(12,)], {"alpha": -0.6}),
    ("Selu", [(12,)], {"gamma": -1.3}),
    ("Resize", [(1, 1, 3, 7), None, np.float32([1, 1, 2, 1.1])], {"mode": "linear"}),
    ("Slice", [(5,), [-20], [-30], [0], [-1]], {}),
    ("Slice", [(5,), [3], [2**63 - 1], [0], [-2]], {}),
    *(
        ("Conv", [(1, 1, *sizes), POINTWISE], {"auto_pad": mode, "strides": [6, 6]})
        for sizes in [(12, 11), (10, 9)]
        for mode in ("SAME_UPPER", "SAME_LOWER")
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), RARE_FORMS)
def test_rare_forms_have_a_rule_that_matches(op, inputs, attributes, tmp_path):
    draw = Draw(np.random.default_rng(0))
    result = draw.op(op, draw.tensor(inputs[0]), *inputs[1:], **attributes)
    assert compare(draw, result, tmp_path)
