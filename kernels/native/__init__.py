"""Operators for ONNX Runtime that do a site's mask, scale and sums in one pass, on x86-64 Linux.

They are a library in C, which `building` compiles with the package if it finds a compiler.
"""

import sysconfig
from pathlib import Path

DOMAIN = "edge_tta"
PLATFORM = "linux-x86_64"
LIBRARY = Path(__file__).with_name(f"operators.{PLATFORM}.so")


def is_supported() -> bool:
    return sysconfig.get_platform() == PLATFORM
