import os

# Before anything imports Triton, which reads this once.
os.environ["TRITON_INTERPRET"] = "1"

import pytest
import torch

import edge_tta
from edge_tta.model import _kernels
from support import export_module, tiny_net

torch.set_num_threads(1)  # the suite runs one worker on each core


@pytest.fixture(scope="session", params=["numpy", "triton"])
def kernels(request):
    """Each back end. Their buffers come from `kernels.memory`, since it may be a GPU's."""
    return _kernels(request.param)


@pytest.fixture(scope="session")
def batch_net():
    return tiny_net("batch")


@pytest.fixture(scope="session")
def batch_bundle(batch_net, tmp_path_factory):
    return export_module(batch_net, tmp_path_factory.mktemp("batch") / "batch.tta")


@pytest.fixture(scope="session")
def batch_model(batch_bundle):
    return edge_tta.load(batch_bundle, threads=1)


@pytest.fixture(scope="session")
def group_net():
    return tiny_net("group")


@pytest.fixture(scope="session")
def group_model(group_net, tmp_path_factory):
    bundle = export_module(group_net, tmp_path_factory.mktemp("group") / "group.tta")
    return edge_tta.load(bundle, threads=1)
