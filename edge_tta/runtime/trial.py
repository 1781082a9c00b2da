"""One learning pass whose results export stores, so that a device can tell if its GPU is right."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import Buffer, NumpyKernels

from .engine import Engine, Workspace
from .source import SourceParameters

# Of each result's length, and well above float16's rounding. A gradient also differs by the
# activations that round to the other side of a kink.
TOLERANCES = {"trial_logits": 0.05, "trial_moments": 0.05, "trial_gradient": 0.5}


def run_trial(engine: Engine, learn: bool = True) -> dict[str, np.ndarray]:
    workspace = Workspace(engine)  # not one to keep: the kernels may be yet to be chosen
    workspace.show(_picture(*engine.bundle.manifest.preprocessing.size))
    logits = workspace.forward(SourceParameters(engine.bundle, NumpyKernels()).affine).read()
    results = {"trial_logits": logits}
    if learn:
        seed = Buffer.of(np.linspace(-1, 1, logits.size))
        results["trial_gradient"] = workspace.backward(seed).read()
        results["trial_moments"] = workspace.moments().read()
    return results


def check_values(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> None:
    """Passes over what `expected` lacks."""
    for name in filter(expected.__contains__, found):
        length = float(np.linalg.norm(expected[name].astype(np.float64)))
        distance = np.linalg.norm(found[name].astype(np.float64) - expected[name])
        if np.isfinite(length) and not distance <= TOLERANCES[name] * length:
            raise EdgeTTAError(
                f"its {name.removeprefix('trial_')} and the CPU's differ by "
                f"{distance / max(length, 1e-30):.0%}. Update ONNX Runtime and the GPU's driver, "
                "or use device cpu"
            )


def _picture(height: int, width: int) -> np.ndarray:
    """Waves of several sizes. No library's version can change it."""
    down, across, colour = np.ogrid[:height, :width, :3]
    down, across = down / height, across / width
    waves = np.sin(5 * down + 3 * across + colour) + np.sin(23 * down * across + 2 * colour)
    return np.rint(128 + 45 * waves + 20 * np.sin(61 * across - 47 * down)).astype(np.uint8)
