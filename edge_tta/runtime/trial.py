"""One learning pass whose results export stores, so that a device can tell if its GPU is right."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.kernels import Buffer, NumpyKernels

from .engine import Engine, Workspace
from .source import SourceParameters

TOLERANCE = 0.05  # of each result's length, and well above float16's rounding
# Activations that round to the other side of a kink move a gradient: on an H100 by up to 0.02 in
# float32, and in float16 by 0.08 for trained models and 0.48 for random ones.
HALF_GRADIENT_TOLERANCE = 0.5


def run_trial(engine: Engine) -> dict[str, np.ndarray]:
    workspace = Workspace(engine)  # not one to keep: the kernels may be yet to be chosen
    workspace.show(_picture(*engine.bundle.manifest.preprocessing.size))
    logits = workspace.forward(SourceParameters(engine.bundle, NumpyKernels()).affine).read()
    return {
        "trial_logits": logits,
        "trial_gradient": workspace.backward(Buffer.of(np.linspace(-1, 1, logits.size))).read(),
        "trial_moments": workspace.moments().read(),
    }


def check_values(
    found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], half: bool
) -> None:
    """Passes over what `expected` lacks."""
    for name in filter(expected.__contains__, found):
        length = float(np.linalg.norm(expected[name].astype(np.float64)))
        distance = np.linalg.norm(found[name].astype(np.float64) - expected[name])
        tolerance = HALF_GRADIENT_TOLERANCE if half and name == "trial_gradient" else TOLERANCE
        if np.isfinite(length) and not distance <= tolerance * length:
            raise EdgeTTAError(
                f"its {name.removeprefix('trial_')} and the CPU's differ by "
                f"{distance / max(length, 1e-30):.0%}. Update ONNX Runtime and the GPU's driver, "
                "or use device cpu"
                + (". An export without --precision fp16 may also pass" if half else "")
            )


def _picture(height: int, width: int) -> np.ndarray:
    """Waves of several sizes. No library's version can change it."""
    down, across, colour = np.ogrid[:height, :width, :3]
    down, across = down / height, across / width
    waves = np.sin(5 * down + 3 * across + colour) + np.sin(23 * down * across + 2 * colour)
    return np.rint(128 + 45 * waves + 20 * np.sin(61 * across - 47 * down)).astype(np.uint8)
