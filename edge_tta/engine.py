"""Runs a bundle's graphs in ONNX Runtime, over buffers that are allocated and bound once."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnxruntime

from edge_tta.bundle import Bundle
from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.kernels import Buffer
from edge_tta.manifest import GRAPHS, Tensor
from edge_tta.stopwatch import Stopwatch


class Engine:
    """The sessions of one model, shared by all of its streams."""

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        self.bundle = bundle
        self.device = "cpu"
        self.stopwatch = Stopwatch()
        self._threads = threads
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        self._idle: list[Workspace] = []
        self._lock = threading.Lock()

    def session(self, graph: str) -> onnxruntime.InferenceSession:
        """Made on first use: a method that needs no gradients never loads the backward weights."""
        with self._lock:
            if graph not in self._sessions:
                self._sessions[graph] = self._open(graph)
            return self._sessions[graph]

    def borrow(self) -> Workspace:
        with self._lock:
            return self._idle.pop() if self._idle else Workspace(self)

    def give_back(self, workspace: Workspace) -> None:
        with self._lock:
            self._idle.append(workspace)

    def _open(self, graph: str) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        options.log_severity_level = 4  # failures arrive as exceptions
        # A planned block would come on top of the first run's memory, which the arena keeps.
        options.enable_mem_pattern = False
        # Each session has its own pool, and an idle pool that spins slows the busy one.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        path = self.bundle.graph_path(graph)
        try:
            return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise EdgeTTAError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {first_line(error)}. "
                "Upgrade it, or export the model again."
            ) from error


class Workspace:
    """The activations and bindings of one frame. Its results last until that graph runs again."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._manifest = engine.bundle.manifest
        graphs = [graph for name, graph in self._manifest.graphs.items() if name in GRAPHS]
        tensors = [tensor for graph in graphs for tensor in graph.inputs + graph.outputs]
        self._buffers = {t.name: Buffer.zeros(t.size, t.dtype) for t in tensors}
        self._roles = {t.role: t for t in tensors}
        self._bindings: dict[str, onnxruntime.IOBinding] = {}

    def buffer(self, role: str) -> Buffer:
        return self._buffers[self._roles[role].name]

    @contextmanager
    def another(self) -> Iterator[Workspace]:
        """For a pass that must leave this one's activations as they are."""
        other = self._engine.borrow()
        try:
            yield other
        finally:
            self._engine.give_back(other)

    def show(self, picture: np.ndarray) -> None:
        """Make a picture of the model's size the input of the passes that follow."""
        with self._engine.stopwatch.stage("preprocess"):
            image = self._roles["image"]
            values = self._manifest.preprocessing.normalise(picture, image.layout, image.dtype)
            self.buffer("image").write(values)

    def forward(self, affine: Buffer) -> Buffer:
        self.buffer("affine").copy_from(affine)
        self._run("forward")
        return self.buffer("logits")

    def backward(self, logits_gradient: Buffer, feature_gradient: Buffer | None = None) -> Buffer:
        """The gradient with respect to the last forward pass's affine."""
        self.buffer("logits_gradient").copy_from(logits_gradient)
        if feature_gradient is None:
            self.buffer("feature_gradient").clear()
        else:
            self.buffer("feature_gradient").copy_from(feature_gradient)
        self._run("backward")
        return self.buffer("affine_gradient")

    def moments(self) -> Buffer:
        """Mean and mean square of every site's input in the last forward pass."""
        self._run("moments")
        return self.buffer("moments")

    def _run(self, graph: str) -> None:
        session = self._engine.session(graph)
        if graph not in self._bindings:
            self._bindings[graph] = binding = session.io_binding()
            for tensor in self._manifest.graphs[graph].inputs:
                binding.bind_input(*self._location(tensor))
            for tensor in self._manifest.graphs[graph].outputs:
                binding.bind_output(*self._location(tensor))
        with self._engine.stopwatch.stage(graph):
            try:
                session.run_with_iobinding(self._bindings[graph])
            except RuntimeError as error:
                raise EdgeTTAError(
                    f"ONNX Runtime failed in the {graph} graph: {first_line(error)}. "
                    "Unless memory ran out, please report this as a bug."
                ) from error

    def _location(self, tensor: Tensor) -> tuple[str, str, int, type, tuple[int, ...], int]:
        buffer = self._buffers[tensor.name]
        return tensor.name, self._engine.device, 0, buffer.dtype.type, tensor.shape, buffer.address
