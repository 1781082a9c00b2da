"""export_bundles.py FOLDER: the bundles that `pytest --bundles FOLDER` takes."""

import sys
from pathlib import Path

from support import export_module, tiny_net

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for norm in "batch", "group":
    export_module(tiny_net(norm), folder / f"{norm}.tta")
