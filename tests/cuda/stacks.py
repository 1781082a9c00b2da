"""Run a script with the real onnxruntime-gpu and cuda-bindings, over a stand-in for the GPU.

    .venv/bin/python tests/cuda/stacks.py oldest script.py ARGS
    .venv/bin/python tests/cuda/stacks.py newest -m edge_tta run ...

What follows the stack's name goes to Python. The first use installs the stack in build/cuda/;
delete its folder there to get a later release. The script can read what it made the GPU do:

    import stand_in

    stand_in.watch(stand_in.pass_every_frame)  # or any function of a kernel's name and parameters
    stand_in.reset()
    ...
    counts = stand_in.counts()  # a Counter, whose keys stand_in.py lists
    print(counts.of("*/launch"), counts.of("replayed/launch/ours"), counts["replay"])

Copies and memsets are real, but kernels compute nothing, and work runs at once unless it is being
captured. So this shows placement, refusals and calls, and nothing of values, races or speed.
The script must not import PyTorch, which loads NVIDIA's own libraries.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build" / "cuda"
LIBRARIES = {
    "cuda": [".1"],
    "cudart": [".12", ".13"],
    "cublas": [".12", ".13"],
    "cublasLt": [".12", ".13"],
    "cudnn": ["", ".9"],
    "cufft": [".11", ".12"],
    "curand": [".10"],
    "nvrtc": ["", ".12", ".13"],
}


class Stack(NamedTuple):
    cuda_version: int  # what the stand-in says it is
    requirements: tuple[str, ...]


STACKS = {
    "oldest": Stack(12060, ("onnxruntime-gpu==1.23.0", "cuda-bindings==12.*", "cuda-pathfinder")),
    "newest": Stack(13000, ("onnxruntime-gpu", "cuda-bindings==13.*", "cuda-pathfinder")),
}


def prepare(name: str) -> dict[str, str]:
    """Install and build what is out of date, and return the environment of a process in it."""
    folder = BUILD / name
    packages, libraries = folder / "packages", folder / "lib"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stack = STACKS[name]
        recipe = repr((stack, sys.implementation.cache_tag)).encode()
        _make(packages, recipe, lambda: _install(stack, packages))
        sources = [Path(__file__), *sorted((HERE / "native").iterdir())]
        recipe += (packages / "symbols").read_bytes() + b"".join(map(Path.read_bytes, sources))
        _make(libraries, recipe, lambda: _compile(stack, packages, libraries))
    return {
        **os.environ,
        "PYTHONPATH": _first_in("PYTHONPATH", packages, HERE),
        "LD_LIBRARY_PATH": _first_in("LD_LIBRARY_PATH", libraries),
        "ORT_DISABLE_TELEMETRY": "1",
    }


def _first_in(variable: str, *folders: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _make(folder: Path, recipe: bytes, fill) -> None:
    stamp, digest = folder / "made", hashlib.sha256(recipe).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        fill()
        stamp.write_text(digest)


def _install(stack: Stack, folder: Path) -> None:
    print(f"Installing {', '.join(stack.requirements)}.", file=sys.stderr)
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
    options = "--no-deps", "--no-compile", "--target", folder
    subprocess.run([*pip, *options, *stack.requirements], check=True)
    provider = folder / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    linked = {s for s in _symbols(provider, "--undefined-only") if re.match(r"_*cu|nvrtc", s)}
    looked_up = re.findall(rb"\0((?:cudnn|cufft|nvrtc)[A-Z]\w+)(?=\0)", provider.read_bytes())
    (folder / "symbols").write_text("\n".join(sorted(linked | set(map(bytes.decode, looked_up)))))


def _symbols(library: Path, which: str) -> set[str]:
    lines = subprocess.check_output(["nm", "--dynamic", which, library], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


def _compile(stack: Stack, packages: Path, folder: Path) -> None:
    library, rest = folder / "stand_in.so", folder / "unmodelled.c"
    command = ["cc", "-Wall", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic", "-o", library]
    command += [f"-DCUDA_VERSION={stack.cuda_version}", *sorted(HERE.glob("native/*.c"))]
    subprocess.run([*command, "-ldl"], check=True)
    # The provider needs every symbol in order to load. The rest fail and are counted if called.
    missing = set((packages / "symbols").read_text().split()) - _symbols(library, "--defined-only")
    stubs = [f'int {s}(void) {{ return stand_in_unmodelled("{s}"); }}\n' for s in sorted(missing)]
    rest.write_text("int stand_in_unmodelled(const char*);\n" + "".join(stubs))
    subprocess.run([*command, rest, "-ldl"], check=True)
    for name, versions in LIBRARIES.items():  # one file under every name is loaded once
        for version in versions:
            (folder / f"lib{name}.so{version}").symlink_to(library.name)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in STACKS:
        sys.exit(__doc__)
    os.execve(sys.executable, [sys.executable, *sys.argv[2:]], prepare(sys.argv[1]))
