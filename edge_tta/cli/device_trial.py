"""One of `doctor`'s trials: adapt on a device, and compare the step with the CPU's."""

from __future__ import annotations

import json
import logging
import logging.handlers
import sys
import tempfile
from pathlib import Path

import numpy as np

import edge_tta
from edge_tta.sources import synthetic_frames

LEAST_COSINE = 0.98

_SMALL_MODEL = """
<ir_version: 10, opset_import: ["": 18]>
small (float[1, 3, 16, 16] image) => (float[1, 4] scores) {
    convolved = Conv(image, weights)
    normalised = BatchNormalization(convolved, ones, zeros, zeros, ones)
    active = Relu(normalised)
    mixed = Conv(active, more_weights)
    pooled = GlobalAveragePool(mixed)
    scores = Flatten(pooled)
}
"""


def small_bundle(folder: Path) -> Path:
    import onnx  # a device never loads it otherwise

    from edge_tta.export import export

    model, random = onnx.parser.parse_model(_SMALL_MODEL), np.random.default_rng(0)
    arrays = {
        "weights": random.normal(0, 0.3, (8, 3, 3, 3)),
        "more_weights": random.normal(0, 0.1, (4, 8, 3, 3)),
        "ones": np.ones(8),
        "zeros": np.zeros(8),
    }
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    onnx.save(model, folder / "small.onnx")
    return export(folder / "small.onnx", folder / "small.tta")


def one_step(model: edge_tta.Model) -> np.ndarray:
    camera = model.adapter("tent", window=1, lr=0.1)
    start = camera.parameters
    camera(next(synthetic_frames(240, 320)))
    step = camera.parameters - start
    return step / np.linalg.norm(step)


def trial(device: str, bundle: Path) -> tuple[bool, str]:
    warnings = logging.handlers.BufferingHandler(capacity=100)
    logging.getLogger("edge_tta").addHandler(warnings)
    model = edge_tta.load(bundle, device)
    notes = "".join(f" {record.getMessage()}" for record in warnings.buffer)
    cosine = one_step(model) @ one_step(edge_tta.load(bundle, "cpu"))
    if not cosine >= LEAST_COSINE:
        return False, f"is wrong: its step has a cosine of {cosine:.3f} with the CPU's."
    return True, f"works, with {model.kernels} kernels.{notes}"


def main(device: str, bundle: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            verdict = trial(device, Path(bundle) if bundle else small_bundle(Path(folder)))
        except edge_tta.EdgeTTAError as error:
            verdict = False, str(error)
    print(json.dumps(verdict))


if __name__ == "__main__":
    main(*sys.argv[1:])
