"""`export --target`: the kernels, compiled into the bundle for the GPUs that will run it."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from importlib.util import find_spec

from edge_tta.errors import EdgeTTAError, missing_extra
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.gpu.cuda import GpuError
from edge_tta.kernels.triton_backend import variants
from edge_tta.runtime.cuda_graphs import FUSED

log = logging.getLogger("edge_tta")


def check_targets(targets: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([targets] if isinstance(targets, str) else targets))
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"sm_[1-9][0-9]{1,2}", name)):
            raise EdgeTTAError(
                f"--target takes a compute capability, not {name!r}: sm_87 for a Jetson Orin, "
                "sm_110 for a Thor. `edge-tta doctor` on the device gives it."
            )
    if names and find_spec("triton") is None:
        raise missing_extra("triton", "--target", ImportError("No module named 'triton'"))
    return names


def compile_for(bundle: Bundle, targets: Sequence[str]) -> None:
    """Into the bundle's folder. `Bundle.write` then lists the files."""
    manifest = bundle.manifest
    for target in targets:
        log.info("Compiling the kernels for %s.", target)
        files = {cubins.file_name(target): variants(manifest.softmax_classes)}
        if FUSED.is_in(manifest.graphs):
            files[cubins.network_file_name(target)] = FUSED.programs(manifest.graphs)
        try:
            for name, keys in files.items():
                cubins.compile_into(bundle.folder / name, target, keys)
        except GpuError as error:
            raise EdgeTTAError(f"{error}.") from error
