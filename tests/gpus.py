"""What tests need to use a real NVIDIA GPU, where there is one, and WebGPU, on any adapter."""

import ctypes
import functools
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import edge_tta
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.gpu.cuda import GpuError, first_gpu
from edge_tta.kernels.triton_backend import TritonKernels, variants
from edge_tta.runtime.cuda import NO_PROVIDER, has_provider

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


def _no_gpu():
    try:
        first_gpu()
    except GpuError as error:
        return str(error).partition(". ")[0]
    return ""


NO_GPU = _no_gpu()
NO_CUDA = NO_GPU or ("" if has_provider() else NO_PROVIDER)
if NO_GPU and SWIFTSHADER.exists():
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    os.environ["VK_ICD_FILENAMES"] = str(SWIFTSHADER)
    if find_spec("onnxruntime_ep_webgpu"):  # Chromium brings the Vulkan loader too
        ctypes.CDLL(str(SWIFTSHADER.with_name("libvulkan.so.1")))
has_webgpu = find_spec("onnxruntime_ep_webgpu") and (SWIFTSHADER.exists() or not NO_GPU)
needs_webgpu = pytest.mark.skipif(
    not has_webgpu and not os.environ.get("CI"), reason="no WebGPU plug-in, or no adapter"
)


def on_gpu(value, missing=NO_GPU):
    skip = pytest.mark.skipif(bool(missing), reason=missing)
    return pytest.param(value, marks=[pytest.mark.gpu, skip])


# Each way to run the loop: `load`'s device and kernels. "cubins" is "triton", not interpreted.
REAL_PAIRS = [
    on_gpu("cpu-cubins"),
    *(on_gpu(pair, NO_CUDA) for pair in ("cuda-cubins", "cuda-numpy", "cuda-cubins-unrecorded")),
]
WEBGPU = pytest.param("webgpu-numpy", marks=[needs_webgpu, *([] if NO_GPU else [pytest.mark.gpu])])
PAIRS = ["cpu-triton", WEBGPU, *REAL_PAIRS]


def load_on(pair, bundle):
    device, kernels, *unrecorded = pair.split("-")
    with pytest.MonkeyPatch.context() as patch:
        if kernels == "cubins":
            patch.delenv("TRITON_INTERPRET")
        name = kernels.replace("cubins", "triton")
        model = edge_tta.load(bundle, device, name, threads=1, cuda_graphs=not unrecorded)
    assert (model.device, model.kernels) == (device, name)
    fusible = not model.source.manifest.integer_convolutions
    if fusible and kernels != "numpy" and pair != "cpu-cubins":  # not stock ones, after a warning
        assert model.engine.graphs["backward"].programs
    launch = getattr(model.source.kernels, "launch", None)
    assert isinstance(launch, cubins.CubinLaunch) == (kernels == "cubins")
    return model


@functools.cache
def cubin_kernels():
    """With the blocks for each head that the kernel tests use."""
    gpu = first_gpu()
    code = compiled({*variants(1000), *variants(1025)}, gpu.target)
    return TritonKernels(cubins.CubinLaunch(gpu, code), gpu)


def compiled(keys, target):
    with tempfile.TemporaryDirectory() as folder:
        return cubins.read(cubins.compile_into(Path(folder, "code"), target, keys))
