"""Two libraries of operators for ONNX Runtime, in C. `building` compiles them with the package.

One does a site's mask, scale and sums in one pass, on x86-64. The other launches the programs of
`kernels.network`, on any Linux machine.
"""

import sysconfig
from pathlib import Path

DOMAIN = "edge_tta"
PLATFORM = sysconfig.get_platform()
LIBRARY = Path(__file__).with_name(f"operators.{PLATFORM}.so")
LAUNCHER = Path(__file__).with_name(f"launch.{PLATFORM}.so")
HOW_TO_BUILD = (
    "Install a C compiler, and then edge-tta from source, with pip's --force-reinstall --no-deps "
    "--no-cache-dir"
)


def is_supported() -> bool:
    """Whether the operators for CPUs are."""
    return PLATFORM == "linux-x86_64"


def sources() -> dict[Path, tuple[str, ...]]:
    """Of each library that this platform can have."""
    launcher = {LAUNCHER: ("launch.c",)} if PLATFORM.startswith("linux") else {}
    operators = {LIBRARY: ("operators.c", "site.c", "silu.c")} if is_supported() else {}
    return {**launcher, **operators}
