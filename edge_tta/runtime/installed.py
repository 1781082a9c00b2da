"""The packages and the driver on this machine, and which of them don't go together.

Nothing here imports those packages, since they may be what is broken.
"""

from __future__ import annotations

import ctypes
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

# The members of a family install the same folder, so each overwrites the last.
RUNTIMES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml")
OPENCVS = tuple(f"opencv{a}-python{b}" for a in ("", "-contrib") for b in ("-headless", ""))
OTHERS = ("edge-tta", "numpy", "cuda-bindings", "triton", "onnxruntime-ep-webgpu")


class Finding(NamedTuple):
    cause: str
    command: str


@dataclass(frozen=True)
class Installed:
    versions: dict[str, str]
    cuda: int | None = None  # the newest CUDA that the driver runs: 12060 for 12.6
    runtime_cuda: int | None = None  # the major release that onnxruntime-gpu asks for
    jetson: bool = False
    gpu: str | None = None

    @classmethod
    def find(cls) -> Installed:
        versions = {
            name: package.version
            for name in (*OTHERS, *RUNTIMES, *OPENCVS)
            for package in metadata.distributions(name=name)
        }
        cuda, gpu = _ask_driver()
        return cls(versions, cuda, _runtime_cuda(), "tegra" in platform.release(), gpu)

    def describe(self) -> dict[str, str]:
        driver = f"for CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}" if self.cuda else "none"
        return {
            "Python": f"{platform.python_version()} on {platform.machine()}",
            **self.versions,
            "NVIDIA driver": driver,
            **({"NVIDIA GPU": self.gpu} if self.gpu else {}),
        }

    def clashes(self) -> list[Finding]:
        findings = []
        for family in (RUNTIMES, OPENCVS):
            present = [name for name in family if name in self.versions]
            if len(present) > 1:
                mend = f"pip uninstall -y {' '.join(present)} && {self._install(present[-1])}"
                findings.append(Finding(f"{' and '.join(present)} overwrite each other.", mend))
        major = self.cuda // 1000 if self.cuda else None
        bindings = self.versions.get("cuda-bindings")
        if major and bindings and int(bindings.partition(".")[0]) > major:
            cause = f"cuda-bindings {bindings} is too new for a CUDA {major} driver."
            findings.append(Finding(cause, f"pip install 'cuda-bindings=={major}.*'"))
        if major and self.runtime_cuda and self.runtime_cuda > major:
            cause = (
                f"onnxruntime-gpu is built for CUDA {self.runtime_cuda}, and the driver runs "
                f"CUDA {major}. Update the driver, or take an older build."
            )
            findings.append(Finding(cause, self._install("onnxruntime-gpu")))
        return findings

    def gaps(self) -> list[Finding]:
        """What a machine with an NVIDIA driver lacks for `--device cuda`."""
        findings = []
        if self.cuda and "cuda-bindings" not in self.versions:
            command = f"pip install 'cuda-bindings=={self.cuda // 1000}.*'"
            findings.append(Finding("cuda-bindings is missing.", command))
        if self.cuda and "onnxruntime-gpu" not in self.versions:
            command = f"pip uninstall -y onnxruntime && {self._install('onnxruntime-gpu')}"
            findings.append(Finding("ONNX Runtime's CUDA build is missing.", command))
        return findings

    def _install(self, name: str) -> str:
        if name != "onnxruntime-gpu":
            return f"pip install {name}"
        if self.jetson:
            return "pip install onnxruntime_gpu-*.whl  # the wheel for your JetPack: docs/gpu.md"
        older = "<1.27" if self.cuda and self.cuda < 13000 else ""  # later ones need CUDA 13
        return f"pip install 'onnxruntime-gpu[cuda,cudnn]{older}'"


def _runtime_cuda() -> int | None:
    for package in metadata.distributions(name="onnxruntime-gpu"):
        if match := re.search(r"nvidia-cudnn-cu(\d+)", " ".join(package.requires or ())):
            return int(match[1])
    return None


def _ask_driver() -> tuple[int | None, str | None]:
    """Without cuda-bindings, because the answer says which of its releases to install."""
    version, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    major, minor = ctypes.c_int(), ctypes.c_int()
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuDriverGetVersion(ctypes.byref(version))
        if not driver.cuInit(0) and not driver.cuDeviceGetName(name, len(name), 0):
            driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    gpu = f"{name.value.decode()}: export with --target sm_{major.value}{minor.value}"
    return version.value or None, gpu if name.value else None
