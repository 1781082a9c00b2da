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
from edge_tta.runtime.trial import run_trial

LEAST_COSINE = 0.98
MOST_FRAMES = 100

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
    return export(folder / "small.onnx", folder / "small.tta", preset="imagenet")


def one_step(model: edge_tta.Model) -> np.ndarray:
    if not model.source.manifest.has_softmax:  # no method steps on every frame of such a model
        model.adapter("stats")(np.zeros((240, 320, 3), np.uint8))
        gradient = run_trial(model.engine)["trial_gradient"]
        return gradient / np.linalg.norm(gradient)
    camera = model.adapter("tent", window=1, lr=0.1)
    random = np.random.default_rng(0)
    for _ in range(MOST_FRAMES):  # a folded model first measures its statistics, on varied frames
        start = camera.parameters
        camera(random.integers(0, 256, (6, 8, 3), np.uint8).repeat(40, 0).repeat(40, 1))
        if camera.stats.updates and (step := camera.parameters - start).any():
            return step / np.linalg.norm(step)
    raise edge_tta.EdgeTTAError(f"fails: it took no step in {MOST_FRAMES} frames.")


def trial(device: str, bundle: Path) -> tuple[bool, str]:
    warnings = logging.handlers.BufferingHandler(capacity=100)
    logging.getLogger("edge_tta").addHandler(warnings)
    try:
        model = edge_tta.load(bundle, device)
        cosine = one_step(model) @ one_step(edge_tta.load(bundle, "cpu"))
        works, verdict = bool(cosine >= LEAST_COSINE), f"works, with {model.kernels} kernels."
        if not works:
            verdict = f"is wrong: its step has a cosine of {cosine:.3f} with the CPU's."
    except edge_tta.EdgeTTAError as error:
        works, verdict = False, str(error)
    notes = dict.fromkeys(record.getMessage() for record in warnings.buffer)
    return works, " ".join([verdict, *notes])


def main(device: str, bundle: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        verdict = trial(device, Path(bundle) if bundle else small_bundle(Path(folder)))
    print(json.dumps(verdict))


if __name__ == "__main__":
    main(*sys.argv[1:])
