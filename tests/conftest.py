import os

# Before anything imports these libraries, which read their settings once.
os.environ["TRITON_INTERPRET"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import torch

import edge_tta
from edge_tta.devices.choice import interpreted_kernels
from edge_tta.kernels import NumpyKernels
from gpus import cubin_kernels, on_gpu
from support import export_module, tiny_net

torch.set_num_threads(1)  # the suite runs one worker on each core


@pytest.fixture(scope="session", params=["numpy", "triton", on_gpu("cubins")])
def kernels(request):
    """Each back end. Their buffers come from `kernels.memory`, since it may be a GPU's."""
    makers = {"numpy": NumpyKernels, "triton": interpreted_kernels, "cubins": cubin_kernels}
    return makers[request.param]()


@pytest.fixture(scope="session")
def batch_net():
    return tiny_net("batch")


@pytest.fixture(scope="session")
def batch_bundle(batch_net, tmp_path_factory):
    return export_module(batch_net, tmp_path_factory.mktemp("batch") / "batch.tta")


@pytest.fixture(scope="session")
def batch_model(batch_bundle):
    return edge_tta.load(batch_bundle, "cpu", threads=1)


@pytest.fixture(scope="session")
def group_net():
    return tiny_net("group")


@pytest.fixture(scope="session")
def group_model(group_net, tmp_path_factory):
    bundle = export_module(group_net, tmp_path_factory.mktemp("group") / "group.tta")
    return edge_tta.load(bundle, "cpu", threads=1)
