"""Where ONNX Runtime really runs each node, by its profiler. The product has no say in this."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import onnxruntime


class Node(NamedTuple):
    name: str
    operator: str
    on_cpu: bool


class ProfiledSession(onnxruntime.InferenceSession):
    """Leaves its profile in the working directory."""

    opened = 0

    def __init__(self, model, sess_options=None, *arguments, **keywords) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        before = options.enable_profiling, options.profile_file_prefix
        ProfiledSession.opened += 1
        if not options.enable_profiling:
            options.enable_profiling, options.profile_file_prefix = True, f"profile-{self.opened}"
        try:
            super().__init__(model, options, *arguments, **keywords)
        finally:
            options.enable_profiling, options.profile_file_prefix = before
        self._events = None

    def end_profiling(self) -> str:
        path = super().end_profiling()
        self._events = json.loads(Path(path).read_text())  # the caller may delete it
        return path

    def nodes(self) -> list[Node]:
        """Those that have run."""
        if self._events is None:
            self.end_profiling()
        found = {
            facts["node_index"]: Node(
                event["name"].removesuffix("_kernel_time"),
                facts["op_name"],
                facts["provider"] != "CUDAExecutionProvider",
            )
            for event in self._events
            if "provider" in (facts := event.get("args", {}))
        }
        return list(found.values())


def profile_every_session() -> None:
    onnxruntime.InferenceSession = ProfiledSession


@contextmanager
def sessions_that_run() -> Iterator[set[ProfiledSession]]:
    sessions = set()

    def noting(name: str):
        run = getattr(ProfiledSession, name)

        def note_and_run(session, *arguments, **keywords):
            sessions.add(session)
            return run(session, *arguments, **keywords)

        return mock.patch.object(ProfiledSession, name, note_and_run)

    with noting("run"), noting("run_with_iobinding"), noting("run_with_ort_values"):
        yield sessions
