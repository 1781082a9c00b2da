"""Runs a bundle's graphs in ONNX Runtime, over buffers that are allocated and bound once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import onnxruntime

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import GRAPHS
from edge_tta.kernels import HOST, Buffer, Memory

from . import cpu_graphs, forks
from .cpu import CPU, Device, Tensors
from .cpu_graphs import GraphSet
from .cuda_graphs import CudaSet
from .stopwatch import Stopwatch

log = logging.getLogger("edge_tta")

_RESULTS = {"forward": "logits", "backward": "affine_gradient", "moments": "moments"}


class Engine:
    """The sessions of one model, shared by all of its streams."""

    def __init__(
        self,
        bundle: Bundle,
        threads: int | None = None,
        device: Device = CPU,
        tuned: GraphSet | CudaSet | None = None,
    ) -> None:
        """`tuned` replaces the plain graphs. A CPU's default is the best set that it can run."""
        self.bundle, self.provider, self.device = bundle, device, device.name
        self.results: Memory = HOST
        self.graphs = graphs = dict(bundle.manifest.graphs)
        if tuned is None and device is CPU:
            tuned = next(iter(cpu_graphs.usable_sets(graphs, bundle.file_path)), None)
        self._tuned = tuned
        if tuned:
            log.debug("Using the tuned graphs, such as %s.", tuned.name("backward"))
            names = {name: tuned.name(name) for name in (*GRAPHS, "frozen")}
            graphs |= {name: graphs[own] for name, own in names.items() if own in graphs}
        self.weights: dict[str, Buffer] = {}  # those that the graphs take as inputs
        self.stopwatch = Stopwatch()
        self._threads = threads
        self.sessions: dict[str, onnxruntime.InferenceSession] = {}
        self.idle_workspaces: list[Workspace] = []
        self._lock = forks.Lock(on_gpu=self.device != "cpu")
        forks.in_children(self, Engine._leave_sessions)

    def check_usable(self) -> None:
        """Raises in a forked child that can't run this model."""
        self._lock.check()

    def session(self, graph: str) -> onnxruntime.InferenceSession:
        """Made on first use: a method that needs no gradients never loads the backward weights."""
        with self._lock:
            if graph not in self.sessions:
                self.sessions[graph] = self.open(graph, self.options(), replayed=True)
            return self.sessions[graph]

    def deliver_to(self, memory: Memory) -> None:
        """Say where the kernels want the graphs' outputs, before any workspace is borrowed."""
        self.results = memory

    def borrow(self, timed: bool = False) -> Workspace:
        """A `timed` one waits for each pass. A GPU's is otherwise only queued."""
        with self._lock:
            workspace = self.idle_workspaces.pop() if self.idle_workspaces else Workspace(self)
        workspace.timed = timed
        return workspace

    def give_back(self, workspace: Workspace) -> None:
        with self._lock:
            self.idle_workspaces.append(workspace)

    @contextmanager
    def workspace(self, timed: bool = False) -> Iterator[Workspace]:
        workspace = self.borrow(timed)
        try:
            yield workspace
        finally:
            self.give_back(workspace)

    def options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        options.log_severity_level = 4  # failures arrive as exceptions
        # A planned block would come on top of the first run's memory, which the arena keeps.
        options.enable_mem_pattern = False
        # Each session has its own pool, and an idle pool that spins slows the busy one.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if self._tuned:
            self._tuned.prepare(options)
        return options

    def open(
        self, graph: str, options: onnxruntime.SessionOptions, replayed: bool = False
    ) -> onnxruntime.InferenceSession:
        self.check_usable()
        path = self.bundle.folder / self.graphs[graph].file
        try:
            with self.bundle.graph_copy(self.graphs[graph]) as copy:
                session = self.provider.open(str(copy), options, replayed)
            forks.in_children(session, forks.never_free)
            with self._lock:
                cpu_graphs.load_weights(session, self.bundle.file_path, self.weights)
            return session
        except EdgeTTAError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise EdgeTTAError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {first_line(error)}. "
                + self.provider.advice
            ) from error

    def _leave_sessions(self) -> None:
        """Their threads stayed in the parent, so a child opens its own."""
        self.sessions = {}


class Workspace:
    """The activations and bindings of one frame. A result lasts until a graph gives it again."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.timed = engine, False
        self._manifest = engine.bundle.manifest
        graphs = [graph for name, graph in engine.graphs.items() if name in GRAPHS]
        tensors = [tensor for graph in graphs for tensor in graph.inputs + graph.outputs]
        self._roles = {t.role: t for t in tensors}
        self.tensors = Tensors(engine.provider.memory, tensors, engine.weights)
        self._runs: dict[onnxruntime.InferenceSession, Callable[[], None]] = {}
        if engine.device != "cpu":
            forks.in_children(self, forks.never_free)
        self._has_feature_gradient = self._has_moments = False
        self._backward_gives = {t.role for t in engine.graphs["backward"].outputs}
        # Where graphs and kernels don't share a memory, each result is copied across.
        self._copies = {
            role: engine.results.zeros(self._roles[role].size)
            for role in (*_RESULTS.values(), "feature")
            if role in self._roles and engine.results is not engine.provider.memory
        }

    def buffer(self, role: str) -> Buffer:
        """A graph's result, where the kernels can reach it, or one of its inputs."""
        if role == "feature":  # few methods read it, so it is copied only now
            self._fetch(role)
        return self._copies.get(role) or self._bound(role)

    def another(self) -> AbstractContextManager[Workspace]:
        """For a pass that must leave this one's activations as they are."""
        return self._engine.workspace(self.timed)

    def show(self, picture: np.ndarray) -> None:
        """Make a picture of the model's size the input of the passes that follow."""
        with self._engine.stopwatch.stage("preprocess"):
            preprocessing = self._manifest.preprocessing
            if "pixels" in self._roles:  # the graph normalises them
                self.buffer("pixels").write(preprocessing.pixels(picture))
            else:
                image, buffer = self._roles["image"], self.buffer("image")
                planar = image.dtype == "float32" and image.layout == "NCHW"
                if planar and (memory := buffer.writable()) is not None:  # which spares a copy
                    preprocessing.normalise_into(picture, memory)
                else:
                    buffer.write(preprocessing.normalise(picture, image.layout, image.dtype))

    def forward(self, affine: Buffer) -> Buffer:
        self.buffer("affine").copy_from(affine)
        self._has_moments = False
        return self._run("forward")

    def backward(self, logits_gradient: Buffer, feature_gradient: Buffer | None = None) -> Buffer:
        """The gradient with respect to the last forward pass's affine."""
        self.buffer("logits_gradient").copy_from(logits_gradient)
        if feature_gradient is not None:
            self.buffer("feature_gradient").copy_from(feature_gradient)
        elif self._has_feature_gradient:
            self.buffer("feature_gradient").clear()
        self._has_feature_gradient = feature_gradient is not None
        gradient = self._run("backward")
        self._has_moments = "moments" in self._backward_gives
        return gradient

    def moments(self) -> Buffer:
        """Mean and mean square of every site's input in the last forward pass."""
        if self._has_moments:
            self._fetch("moments")
            return self.buffer("moments")
        return self._run("moments")

    def _run(self, graph: str) -> Buffer:
        session = self._engine.session(graph)
        with self._engine.stopwatch.stage(graph):
            try:
                if session not in self._runs:
                    tensors = self._engine.graphs[graph], self.tensors
                    self._runs[session] = self._engine.provider.bind(session, *tensors)
                self._runs[session]()
                if self.timed:
                    self._engine.provider.wait()
            except RuntimeError as error:
                raise EdgeTTAError(
                    f"ONNX Runtime failed in the {graph} graph: {first_line(error)}. "
                    "Unless memory ran out, please report this as a bug."
                ) from error
            self._fetch(_RESULTS[graph])
        return self.buffer(_RESULTS[graph])

    def _bound(self, role: str) -> Buffer:
        return self.tensors.buffer(self._roles[role])

    def _fetch(self, role: str) -> None:
        if role in self._copies:
            self._copies[role].copy_from(self._bound(role))
