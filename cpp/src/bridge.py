"""The Python half of the C++ library, which is compiled into it.

It uses only the package's public interface, so the package can be upgraded with no rebuild.
Nothing outside the standard library can be imported until an environment has been entered.
"""

from __future__ import annotations

import gc
import importlib.util
import logging
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

log = logging.getLogger("edge_tta")


class StartError(Exception):
    pass


def has_package() -> bool:
    return importlib.util.find_spec("edge_tta") is not None


def enter(folder: str, description: str, own_interpreter: bool) -> None:
    """Put an environment's packages on the path, unless edge_tta is not among them."""
    before = sys.path[:], sys.meta_path[:], sys.path_hooks[:]
    if own_interpreter:
        _become(folder)
    else:
        # Last on the path, so that the host's own packages still win.
        site.addsitedir(sysconfig.get_path("purelib", "posix_prefix", {"base": folder}))
    importlib.invalidate_caches()
    if not has_package():
        searched = ", ".join(sys.path)
        sys.path[:], sys.meta_path[:], sys.path_hooks[:] = before
        raise StartError(
            f"edge-tta is not installed in the Python environment {description}. In a clone of "
            f"edge-tta, run: {folder}/bin/python3 -m pip install . (Looked in {searched}.)"
        )


def _become(folder: str) -> None:
    """Do what starting the environment's own `python` would have done."""
    sys.prefix = sys.exec_prefix = folder
    sys.executable = str(Path(folder, "bin", "python3"))
    is_virtual = Path(folder, "pyvenv.cfg").exists()  # which says whether to keep the base
    site.PREFIXES = [folder, sys.base_prefix] if is_virtual else [folder]
    site.ENABLE_USER_SITE = None
    site.main()


def import_package(deliver_log: Callable[[int, bytes], bool], own_interpreter: bool) -> None:
    global cv2, edge_tta, np
    variables = dict(os.environ)
    try:
        import cv2
        import numpy as np

        import edge_tta

        # This imports ONNX Runtime, which reads ORT_DISABLE_TELEMETRY then and never again.
        _ = edge_tta.load
    except ImportError as error:
        raise StartError(
            f"edge-tta cannot be imported in the Python environment {sys.prefix}: {error}. "
            "Install it there again, with its dependencies."
        ) from error
    finally:
        if own_interpreter:
            _restore_variables(variables)
    log.addHandler(_HostHandler(deliver_log))
    if own_interpreter:
        log.setLevel(logging.INFO)
        gc.freeze()  # or every full collection would walk all these modules, and stall a frame


def _restore_variables(before: dict[str, str]) -> None:
    """Importing cv2 sets LD_LIBRARY_PATH and Qt's plug-in path, which the host would inherit."""
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.getenv(name) != value})


class _HostHandler(logging.Handler):
    def __init__(self, deliver: Callable[[int, bytes], bool]) -> None:
        super().__init__()
        self._deliver = deliver

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record).replace("\0", "\\x00").encode(errors="backslashreplace")
        if self._deliver(record.levelno, message):
            return
        # Merely by being here, this handler turns off the one that logging falls back on.
        alone = log.handlers == [self] and not logging.root.handlers
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


def picture(
    order: str,
    height: int,
    width: int,
    pixels: memoryview,
    stride: int,
    chroma: memoryview | None,
    chroma_stride: int,
) -> Any:
    """A frame as BGR. One that is BGR already stays in the host's memory."""
    depth = 3 if order in ("BGR", "RGB") else 1
    rows = np.ndarray((height, width, depth), np.uint8, pixels, strides=(stride, depth, 1))
    if order == "BGR":
        return rows
    if order == "NV12":
        shape = height // 2, width // 2, 2
        pairs = np.ndarray(shape, np.uint8, chroma, strides=(chroma_stride, 2, 1))
        return cv2.cvtColorTwoPlane(rows, pairs, cv2.COLOR_YUV2BGR_NV12)
    return cv2.cvtColor(rows, cv2.COLOR_RGB2BGR if order == "RGB" else cv2.COLOR_GRAY2BGR)


def describe(error: BaseException) -> str:
    """Our own errors explain themselves. Any other needs its type to make sense."""
    ours = getattr(sys.modules.get("edge_tta"), "EdgeTTAError", StartError)
    if isinstance(error, (StartError, ours)):
        return str(error)
    return f"{type(error).__name__}: {error}"
