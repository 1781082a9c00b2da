"""A joblib back end for a Ray cluster that is running already.

Ray's own deals cells out in turn to a fixed pool, where one waits behind a long cell while other
workers idle. Plain tasks go to whichever core is free, and start again if their machine is lost.
"""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import joblib
import ray

from edge_tta.errors import EdgeTTAError, first_line

CONNECT_SECONDS = 10


def on_cluster(address: str, jobs: int, threads: int, gpu: bool) -> joblib.Parallel:
    if not ray.is_initialized():
        _connect(address)
    wanted = {"CPU": threads, "GPU": int(gpu)}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(all(node.get(kind, 0) >= n for kind, n in wanted.items()) for node in nodes):
        logging.getLogger("edge_tta").warning(
            "No machine of the cluster has %d cores%s, so the cells wait for one to join.",
            threads,
            " and a GPU" if gpu else "",
        )
    # At one job, joblib would run every cell in this process.
    backend = _Tasks(num_cpus=threads, num_gpus=int(gpu))
    return joblib.Parallel(max(jobs, 2), backend, batch_size=1, pre_dispatch=jobs)


def _connect(address: str) -> None:
    try:
        if address != "auto":
            # Ray would retry for minutes, or take the text for an order to start a cluster.
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise EdgeTTAError(
            f"Cannot reach a Ray cluster at {address}: {first_line(error)}. "
            "Start one with `ray start --head`, and give --ray the address that it prints."
        ) from error


def _call(batch: Callable[[], Any]) -> Any:
    return batch()


class _Tasks(joblib.ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, **resources: int) -> None:
        super().__init__()
        self._task = ray.remote(_call).options(**resources)

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future:
        future = self._task.remote(func).future()
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future) -> Any:
        try:
            return out.result()
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, EdgeTTAError | OSError):
                raise cause from None
            raise EdgeTTAError(
                f"A cell failed on the cluster: {first_line(cause or error)}. Check that every "
                "machine has this release of edge-tta, and run the command again to carry on."
            ) from error
