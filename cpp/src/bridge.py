"""The Python half of the C++ library, which is compiled into it.

It uses only the package's public interface, so the package can be upgraded with no rebuild.
Nothing outside the standard library can be imported until an environment has been entered.
"""

from __future__ import annotations

import functools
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

PIXEL_BYTES = {"BGR": 3, "RGB": 3, "grey": 1, "NV12": 1, "YUYV": 2}
LUMA_SHARES = {"bt601": (0.114, 0.299), "bt709": (0.0722, 0.2126)}  # of blue and of red
HD_SIDE = 1280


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
    colours: str,
    height: int,
    width: int,
    region: tuple[int, int, int, int],
    pixels: memoryview,
    stride: int,
    chroma: memoryview | None,
    chroma_stride: int,
) -> Any:
    """A frame's region as BGR. One that is BGR already stays in the host's memory."""
    depth = PIXEL_BYTES[order]
    rows = np.ndarray((height, width, depth), np.uint8, pixels, strides=(stride, depth, 1))
    x, y, across, down = region
    if order not in ("NV12", "YUYV"):
        rows = rows[y : y + down, x : x + across]
        if order == "BGR":
            return rows
        return cv2.cvtColor(rows, cv2.COLOR_RGB2BGR if order == "RGB" else cv2.COLOR_GRAY2BGR)

    if colours == "unstated":
        colours = "bt601"
        if max(height, width) >= HD_SIDE:
            _warn_of_unstated_colours()
    # Neighbours share their U and V, so convert whole pairs of them, and trim afterwards.
    left, right = x // 2, (x + across + 1) // 2
    if order == "YUYV":
        bgr = _from_yuyv(rows[y : y + down, 2 * left : 2 * right], colours)
        return bgr[:, x % 2 : x % 2 + across]
    top, bottom = y // 2, (y + down + 1) // 2
    shape = height // 2, width // 2, 2
    pairs = np.ndarray(shape, np.uint8, chroma, strides=(chroma_stride, 2, 1))
    luma = rows[2 * top : 2 * bottom, 2 * left : 2 * right]
    bgr = _from_planes(luma, pairs[top:bottom, left:right], colours)
    return bgr[y % 2 : y % 2 + down, x % 2 : x % 2 + across]


def _from_yuyv(rows: Any, colours: str) -> Any:
    if colours == "bt601":  # the only one that OpenCV converts in one pass
        return cv2.cvtColor(rows, cv2.COLOR_YUV2BGR_YUYV)
    luma, chroma = cv2.split(rows)
    return _from_planes(luma, chroma.reshape(len(rows), -1, 2), colours)


def _from_planes(luma: Any, pairs: Any, colours: str) -> Any:
    if colours == "bt601":
        return cv2.cvtColorTwoPlane(luma, pairs, cv2.COLOR_YUV2BGR_NV12)
    pairs = cv2.resize(pairs, luma.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.transform(cv2.merge([luma, *cv2.split(pairs)]), _yuv_to_bgr(colours))


@functools.cache
def _yuv_to_bgr(colours: str) -> Any:
    """The 3 x 4 matrix that takes Y, U, V, 1 to B, G, R."""
    standard, _, full = colours.partition("_")
    blue, red = LUMA_SHARES[standard]
    green, from_u, from_v = 1 - blue - red, 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array(
        [[1, from_u, 0], [1, -blue * from_u / green, -red * from_v / green], [1, 0, from_v]]
    )
    black, spans = (0, (255, 255, 255)) if full else (16, (219, 224, 224))
    matrix *= 255 / np.array(spans)
    return np.column_stack([matrix, -matrix @ (black, 128, 128)])


@functools.cache  # so that it warns once
def _warn_of_unstated_colours() -> None:
    log.warning(
        "An HD frame does not state its colours, so it is read as BT.601. That suits most USB "
        "cameras, but most HD video is BT.709. Set Frame::colours to YuvColours::bt709 or bt601."
    )


def describe(error: BaseException) -> str:
    """Our own errors explain themselves. Any other needs its type to make sense."""
    ours = getattr(sys.modules.get("edge_tta"), "EdgeTTAError", StartError)
    if isinstance(error, (StartError, ours)):
        return str(error)
    return f"{type(error).__name__}: {error}"
