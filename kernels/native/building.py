"""The step of the package's build that compiles the operators. Only setuptools runs this.

The libraries are optional and know nothing of Python, so the wheel still installs anywhere.
"""

import os
import runpy
import shlex
import subprocess
from pathlib import Path

from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
FLAGS = (
    *("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete"),
    "-ffp-contract=off",  # a mask must round as the forward pass does
)


class BuildWithOperators(build_py):
    def run(self) -> None:
        super().run()
        native = runpy.run_path(str(HERE / "__init__.py"))  # an import would need NumPy
        folder = HERE if self.editable_mode else Path(self.build_lib, "edge_tta/kernels/native")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        for library, names in native["sources"]().items():
            target, sources = folder / library.name, [HERE / name for name in names]
            target.unlink(missing_ok=True)  # or a failure would leave an earlier build's in use
            try:
                subprocess.run([*compiler, *FLAGS, *sources, "-ldl", "-o", target], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                self.warn(f"{library.name} was not compiled, so learning is slower: {error}")
