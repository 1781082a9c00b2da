"""Counts what a bundle makes the GPU do. check.py runs this in each stack.

    measure.py BUNDLE JOBS.json RESULTS.json

A job has the keywords for `edge_tta.load`, or is null for frozen inference.
"""

import gc
import io
import json
import logging
import sys
import traceback
from pathlib import Path

import numpy as np
import onnxruntime
import placement
import stand_in

import edge_tta
from edge_tta.faults import Fault
from edge_tta.formats.bundle import Bundle
from edge_tta.runtime import trial

MOST_FRAMES_BEFORE_LEARNING = 200  # a folded model first gathers its statistics
SETTLING_FRAMES = 6
FAULTS = {fault.text for fault in Fault}


def frozen_inference(path: Path) -> dict:
    """ONNX Runtime alone at its best: with tensor cores, in the layout that launches less."""
    runs = [_run_frozen(Bundle.read(path), channels_last) for channels_last in (0, 1)]
    return min(runs, key=lambda run: (bool(run["cpu_nodes"]), run["steady"].of("*/launch")))


def _run_frozen(bundle: Bundle, channels_last: int) -> dict:
    graph, options = bundle.manifest.graphs["frozen"], onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    settings = {"use_tf32": 1, "prefer_nhwc": channels_last, "cudnn_conv_algo_search": "HEURISTIC"}
    session = placement.ProfiledSession(
        bundle.file_path(graph.file),
        options,
        [("CUDAExecutionProvider", settings)],
        enable_fallback=False,
    )
    binding = session.io_binding()

    def on_gpu(tensor):
        return onnxruntime.OrtValue.ortvalue_from_numpy(
            np.zeros(tensor.shape, tensor.dtype), "cuda"
        )

    for tensor in graph.inputs:
        binding.bind_ortvalue_input(tensor.name, on_gpu(tensor))
    for tensor in graph.outputs:
        binding.bind_ortvalue_output(tensor.name, on_gpu(tensor))
    session.run_with_iobinding(binding)
    earlier = _take_counts()
    session.run_with_iobinding(binding)
    return _counts_since(earlier) | _placement([session])


def learning_step(path: Path, options: dict, log: io.StringIO) -> dict:
    model = edge_tta.load(path, "cuda", **options)
    manifest, load_log = Bundle.read(path).manifest, log.getvalue()
    # Without a softmax no method steps on every frame, so the backward pass is asked for here.
    adapter = model.adapter("tent" if manifest.has_softmax else "stats", window=1)
    seed = model.source.kernels.memory.zeros(sum(part.size for part in manifest.outputs) or 1)
    size, random = manifest.preprocessing.size, np.random.default_rng(0)

    def show(frames: int) -> None:
        for _ in range(frames):
            adapter(random.integers(0, 256, (240, 320, 3), np.uint8))
            if not manifest.has_softmax:
                with model.engine.workspace() as workspace:
                    workspace.backward(seed).read()

    def steps() -> int:
        return adapter.stats.updates if manifest.has_softmax else adapter.stats.learned_frames

    with placement.sessions_that_run() as sessions:
        while not steps() and adapter.stats.frames < MOST_FRAMES_BEFORE_LEARNING:
            show(1)
        updates = steps()
        show(SETTLING_FRAMES)  # with nothing between frames, which might flush queued work
        earlier = _take_counts()
        show(1)
        counts = _counts_since(earlier)
    outputs = model.engine.graphs["forward"].outputs
    tails = {each for each in sessions if each.get_inputs()[0].name.startswith("edge_tta/part/")}
    return {
        **counts,
        **_placement(sessions - tails),
        "has_tail": "tail" in manifest.graphs,
        "ran_tail": bool(tails),
        "recovered_from": [e.reason for e in adapter.stats.health.events if e.reason in FAULTS],
        "frames_without_update": SETTLING_FRAMES + 1 - (steps() - updates),
        "frame_bytes": size[0] * size[1] * 3,
        "saved_bytes": sum(tensor.nbytes for tensor in outputs if tensor.role == "saved"),
        "load_log": load_log,
    }


def _take_counts() -> stand_in.Counts:
    counts = stand_in.counts()
    stand_in.reset()
    return counts


def _counts_since(earlier: stand_in.Counts) -> dict:
    steady = _take_counts()
    return {"steady": steady, "whole_run": earlier + steady}


def _placement(sessions) -> dict:
    nodes = [node for session in sessions for node in session.nodes()]
    return {"nodes": len(nodes), "cpu_nodes": sorted(node[:2] for node in nodes if node.on_cpu)}


def _skip_comparison_with_cpu() -> None:
    """Kernels compute nothing here, so `load` would rightly refuse their values."""
    real = trial.check_values
    for name, module in list(sys.modules.items()):
        if name.startswith("edge_tta") and vars(module).get("check_values") is real:
            module.check_values = lambda *_, **__: None


def _measure(bundle: Path, options: dict | None) -> dict:
    log, logger = io.StringIO(), logging.getLogger("edge_tta")
    logger.handlers, logger.propagate = [logging.StreamHandler(log)], False
    logger.setLevel(logging.INFO)
    gc.collect()  # or the last job's model might be freed in the middle of this one
    stand_in.reset()
    try:
        result = (
            frozen_inference(bundle) if options is None else learning_step(bundle, options, log)
        )
    except Exception as error:
        log.write(traceback.format_exc())
        result = {"error": f"{type(error).__name__}: {error}"}
    if real := stand_in.real_libraries():
        result = {"error": f"NVIDIA's own libraries were loaded: {', '.join(real)}"}
    return result | {"version": onnxruntime.__version__, "log": log.getvalue()}


def main(bundle: Path, jobs: Path, results: Path) -> None:
    placement.profile_every_session()
    stand_in.watch(stand_in.pass_every_frame)
    _skip_comparison_with_cpu()
    found = {name: _measure(bundle, job) for name, job in json.loads(jobs.read_text()).items()}
    results.write_text(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
