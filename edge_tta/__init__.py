"""Adapt an image model on the device, one frame at a time, with no labels and no PyTorch.

model = edge_tta.load("resnet18.tta")
camera = model.adapter()
result = camera(frame)
"""

import importlib
import os
from typing import TYPE_CHECKING

from edge_tta.errors import EdgeTTAError

# ONNX Runtime's official builds report usage to Microsoft unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["Adapter", "EdgeTTAError", "Event", "Health", "Model", "Result", "Stats", "load"]

if TYPE_CHECKING:
    from edge_tta.adapter import Adapter
    from edge_tta.methods.parts.counters import Stats
    from edge_tta.methods.parts.health import Event, Health
    from edge_tta.model import Model, load
    from edge_tta.result import Result

    __version__: str
else:
    # On first use, so that the command can take charge of Ctrl-C before the slow imports.
    _HOMES = {
        "Adapter": "adapter",
        "Result": "result",
        "Stats": "methods.parts.counters",
        "Event": "methods.parts.health",
        "Health": "methods.parts.health",
        "Model": "model",
        "load": "model",
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("edge-tta")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "__version__"})
