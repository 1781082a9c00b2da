"""Saving a graph, and running it in plain ONNX Runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common

from edge_tta.errors import EdgeTTAError, first_line

IR_VERSION = 10  # the oldest ONNX Runtime that devices run, 1.23, refuses files past 11
LARGEST_INLINE = 16384  # bytes; larger tensors go to a weights file

Runner = Callable[[np.ndarray], list[np.ndarray]]


def model_of(graph: ir.Graph) -> ir.Model:
    return ir.Model(graph, ir_version=IR_VERSION, producer_name="edge-tta")


def infer_shapes(graph: ir.Graph) -> None:
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model_of(graph))


def save(graph: ir.Graph, path: Path) -> str | None:
    """Write the graph, and return the name of the file beside it that holds its large tensors."""
    weights = path.with_suffix(".weights")
    # Shapes and axes must stay inside the file, where shape inference can read them.
    ir.save(model_of(graph), path, external_data=weights.name, size_threshold_bytes=LARGEST_INLINE)
    if weights.exists() and weights.stat().st_size:
        return weights.name
    weights.unlink(missing_ok=True)
    return None


def run(graph: ir.Graph, image: np.ndarray) -> list[np.ndarray]:
    """Node by node, with nothing fused."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            save(graph, path)
        except ir.serde.SerdeError as error:
            raise EdgeTTAError("The model is damaged. Copy or export it again.") from error
        return run_file(path, image, optimise=False)


def run_file(
    path: Path, image: np.ndarray, outputs: Sequence[str] = (), optimise: bool = True
) -> list[np.ndarray]:
    try:
        return runner(str(path), outputs, optimise)(image)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise EdgeTTAError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run the model on an input of shape "
            f"{list(image.shape)}: {first_line(error)}. Check --size and --layout, and that the "
            "model takes that batch."
        ) from error


def quiet_options() -> onnxruntime.SessionOptions:
    """For a session that logs nothing, and keeps no memory or processor between its runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def runner(model: str | bytes, outputs: Sequence[str] = (), optimise: bool = True) -> Runner:
    options = quiet_options()
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda image: session.run(list(outputs) or None, {name: image})
