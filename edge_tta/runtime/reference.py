"""How long the model takes here when it is deployed without adaptation."""

from __future__ import annotations

import logging
import statistics
import time
import weakref
from typing import NamedTuple

import numpy as np
import onnxruntime

from edge_tta.kernels import Buffer

from .engine import Engine

log = logging.getLogger("edge_tta")

FEWEST_ROUNDS, MOST_ROUNDS, SECONDS = 4, 30, 1.0


class Reference(NamedTuple):
    seconds: float  # for one frozen pass
    share: float  # of a forward pass, which also applies the affine and saves activations


measured: weakref.WeakKeyDictionary[Engine, Reference] = weakref.WeakKeyDictionary()


def frozen_reference(engine: Engine, affine: Buffer) -> Reference:
    """Measured once for each model. The frozen graph is closed again, to free its weights."""
    if engine not in measured:
        measured[engine] = _measure(engine, affine)
    return measured[engine]


def plain_session(
    engine: Engine, graph: str, profile_prefix: str | None = None
) -> onnxruntime.InferenceSession:
    """A session of the caller's own, on the engine's device and with as many threads."""
    options = engine.options()
    options.enable_mem_pattern = True  # as ONNX Runtime has it by default
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, profile_prefix
    return engine.open(graph, options)


def _measure(engine: Engine, affine: Buffer) -> Reference:
    """The two take turns, so that whatever else the machine is doing slows both."""
    graph = engine.bundle.manifest.graphs.get("frozen")
    if graph is None:
        log.warning(
            "This bundle has no frozen graph, so its slower forward pass stands for frozen "
            "inference. Export the model again for a true comparison."
        )
    session = graph and plain_session(engine, "frozen")
    inputs = {t.name: np.ones(t.shape, t.dtype) for t in graph.inputs} if graph else {}
    rounds: list[tuple[float, float]] = []
    end = time.perf_counter() + SECONDS
    with engine.workspace(timed=True) as workspace:
        while len(rounds) < (MOST_ROUNDS if time.perf_counter() < end else FEWEST_ROUNDS):
            start = time.perf_counter()
            workspace.forward(affine)
            middle = time.perf_counter()
            if session:
                with engine.provider.lock:
                    session.run(None, inputs)
            forward = middle - start
            rounds.append((time.perf_counter() - middle if session else forward, forward))
    warm = rounds[1:]
    return Reference(
        statistics.median(frozen for frozen, _ in warm),
        statistics.median(frozen / forward for frozen, forward in warm),
    )
