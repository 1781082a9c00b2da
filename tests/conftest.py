import os

# Before anything imports these libraries, which read their settings once.
os.environ["TRITON_INTERPRET"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # PyTorch's; the suite runs one worker on each core
# Tests start the command over a hundred times, and each start would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import importlib
import logging
from importlib.util import find_spec
from pathlib import Path

import pytest

import edge_tta
from edge_tta.kernels import NumpyKernels
from edge_tta.runtime.choice import interpreted_kernels
from gpus import cubin_kernels, on_gpu
from support import ROOT, export_module, tiny_net

if find_spec("triton"):
    import quick_interpreter

    quick_interpreter.install()


def refuse_missing_cuda_graphs(record):
    """Export only warns of this, so every model that any test exports is a test of the lowering."""
    assert "gets no fused graphs for CUDA" not in record.getMessage(), record.getMessage()
    return True


logging.getLogger("edge_tta").addFilter(refuse_missing_cuda_graphs)


def pytest_addoption(parser):
    parser.addoption(
        "--bundles", type=Path, help="batch.tta and group.tta, for an environment without PyTorch"
    )


def tiny_bundle(request, norm):
    if folder := request.config.getoption("bundles"):
        return folder.absolute() / f"{norm}.tta"
    folder = request.getfixturevalue("tmp_path_factory").mktemp(norm)
    return export_module(request.getfixturevalue(f"{norm}_net"), folder / f"{norm}.tta")


@pytest.fixture(scope="session", params=["numpy", "triton", on_gpu("cubins")])
def kernels(request):
    """Each back end. Their buffers come from `kernels.memory`, since it may be a GPU's."""
    makers = {"numpy": NumpyKernels, "triton": interpreted_kernels, "cubins": cubin_kernels}
    return makers[request.param]()


@pytest.fixture(scope="session")
def batch_net():
    return tiny_net("batch")


@pytest.fixture(scope="session")
def batch_bundle(request):
    return tiny_bundle(request, "batch")


@pytest.fixture(scope="session")
def batch_model(batch_bundle):
    return edge_tta.load(batch_bundle, "cpu", threads=1)


@pytest.fixture(scope="session")
def group_net():
    return tiny_net("group")


@pytest.fixture(scope="session")
def group_model(request):
    return edge_tta.load(tiny_bundle(request, "group"), "cpu", threads=1)


@pytest.fixture
def video_codec(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("cameras.video_codec").VideoCodec
