"""Small models, streams and helpers that the tests share.

A device has no PyTorch, so helpers import it as they run, and a test that calls one skips there.
"""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper
import pytest

from edge_tta.export import export

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("EDGE_TTA_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no test data in {DATA}")
FULL_SIZE = bool(os.environ.get("EDGE_TTA_FULL_SIZE"))
full_size = pytest.mark.skipif(not FULL_SIZE, reason="slow; set EDGE_TTA_FULL_SIZE=1")

SIDE = 16
RAW_PIXELS = {"mean": (0, 0, 0), "std": (1, 1, 1), "crop": 1}
LEARNING_METHODS = ["stats", "tent", "eta", "eata", "sar", "auto"]


def frames(count, seed=0, side=SIDE):
    """BGR frames that all differ in layout and colour."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (count, 4, 4, 3), np.uint8)
    tint = random.uniform(0.3, 1, (count, 1, 1, 3))
    return [cv2.resize(cells, (side, side)) for cells in (coarse * tint).astype(np.uint8)]


def pytorch():
    return pytest.importorskip("torch")


def tensor_of(frame):
    return pytorch().from_numpy(frame[..., ::-1].copy()).permute(2, 0, 1)[None] / 255


def tiny_net(norm, classes=10, sharpness=3.0):
    """Untrained, but with real statistics and a head that is sure of some frames and not others."""
    torch = pytorch()
    nn = torch.nn
    torch.manual_seed(0)

    def block(inputs, outputs, stride):
        layer = (
            nn.BatchNorm2d(outputs, momentum=1.0) if norm == "batch" else nn.GroupNorm(2, outputs)
        )
        return nn.Conv2d(inputs, outputs, 3, stride, 1), layer, nn.Tanh()

    body = nn.Sequential(*block(3, 6, 1), *block(6, 8, 2), *block(8, 4, 2), nn.Flatten())
    head = nn.Linear(64, classes)
    randomise_norms(body)
    with torch.no_grad():
        features = body(torch.cat([tensor_of(frame) for frame in frames(64, seed=99)]))
        head.weight *= sharpness / head(features).std(dim=0).mean()
        head.bias -= head(features).mean(dim=0)
    return nn.Sequential(body, head).eval()


def norm_layers(module):
    nn = pytorch().nn
    norms = nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm2d
    return [layer for layer in module.modules() if isinstance(layer, norms)]


def randomise_norms(module):
    """Ones and zeros would hide a scale or shift that was dropped or swapped."""
    with pytorch().no_grad():
        for layer in norm_layers(module):
            layer.weight.uniform_(0.5, 1.0)
            layer.bias.uniform_(-0.3, 0.3)


def theta_tensors(module):
    return [tensor for layer in norm_layers(module) for tensor in (layer.weight, layer.bias)]


def flatten(tensors):
    return pytorch().cat([tensor.detach().flatten() for tensor in tensors]).numpy()


def entropy(logits):
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum()


def export_module(module, path, size=SIDE, **options):
    return export(module, path, size=size, **{**RAW_PIXELS, **options})


def tent_gradient(model, frame):
    """The entropy gradient, as one step of size 1 through the public interface reveals it."""
    camera = model.adapter("tent", window=1, lr=1.0, momentum=0.0)
    before = camera.parameters
    camera(frame)
    return before - camera.parameters


def assert_close_to_largest(actual, expected, tolerance):
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def save_onnx(path, nodes, inputs, constants=None, outputs=("y",), opset=18):
    """`inputs` maps names to shapes, and `constants` names to arrays."""
    describe = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [describe(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    domains = {node.domain: 1 for node in nodes} | {"": opset}
    imports = [onnx.helper.make_opsetid(*entry) for entry in domains.items()]
    onnx.save(onnx.helper.make_model(graph, opset_imports=imports, ir_version=10), path)
    return path


def learned_state(camera):
    """Every stored array but the record of what happened."""
    parts = camera.loop.state()
    learned = parts.keys() - camera.loop.record().keys()
    return {f"{p}.{n}": a for p in learned for n, a in parts[p].items()}


def statistics_weights(camera):
    """A list that gets the weight of each frame that enters the camera's statistics."""
    weights, commit = [], camera.loop.parameters.commit
    camera.loop.parameters.commit = lambda weight: (weights.append(weight), commit(weight))
    return weights


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


def cli(*arguments, python=(), **options):
    command = [sys.executable, *python, "-m", "edge_tta", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def imported_packages(importtime_log):
    """The top-level packages in what `python -X importtime` printed."""
    lines = (line for line in importtime_log.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def write_images(folder, images, name="{}.png"):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        cv2.imencode(".png", image)[1].tofile(folder / name.format(index))
    return folder


def write_video(path, images):
    height, width = images[0].shape[:2]
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (width, height))
    for image in images:
        video.write(image)
    video.release()
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
