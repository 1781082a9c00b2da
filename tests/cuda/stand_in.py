"""What the stand-in GPU has done, for a script that stacks.py runs.

Work is counted when it runs, under `direct/` or `replayed/`:

    launch/onnxruntime, launch/ours/NAME, launch/cublas/CALL, launch/cudnn/CALL
    launch/cudnn/convolution/{fp16,fp32}/{tensor cores,plain}
    upload, download, device copy, host copy, and each of these with " bytes"
    memset, host function

The other keys:

    replay, wait, allocation/{device,pinned}, allocated bytes
    capture/{begun,finished,invalidated}, node change/{kernel,copy}
    recording/WHAT    what has no place in a capture: allocation, free, wait, replay,
                      pageable copy, work on another stream
    stale/WHAT        work that ran with pageable, freed or reused memory
    unmodelled/CALL   a call that the stand-in lacks, which fails
"""

import ctypes
import re
from collections.abc import Callable
from itertools import count
from pathlib import Path

from counts import Counts

Parameters = list[ctypes.Array]
"""The bytes of each of a kernel's parameters. They last only as long as the call."""

_library = ctypes.CDLL("libcuda.so.1")
_library.stand_in_read.restype = ctypes.c_bool
_Watcher = ctypes.CFUNCTYPE(
    None,
    ctypes.c_char_p,
    ctypes.POINTER(ctypes.c_void_p),
    ctypes.POINTER(ctypes.c_uint),
    ctypes.c_uint,
)
_watchers = []  # another thread may still be in one that was replaced
_REPORT = 5  # the place of `report` among `score`'s parameters


class _Counter(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 160), ("value", ctypes.c_int64))


def counts() -> Counts:
    """Since the last `reset`."""
    found, counter = Counts(), _Counter()
    for index in count():
        if not _library.stand_in_read(ctypes.c_size_t(index), ctypes.byref(counter)):
            break
        found[counter.name.decode()] = counter.value
    return found


def reset() -> None:
    _library.stand_in_reset()


def watch(function: Callable[[str, Parameters], None]) -> None:
    """Call it whenever one of our kernels runs, directly or in a replay."""

    def call(name, addresses, sizes, size):
        values = [(ctypes.c_char * sizes[i]).from_address(addresses[i]) for i in range(size)]
        function(name.decode(), values)

    _watchers.append(_Watcher(call))
    _library.stand_in_watch(_watchers[-1])


def floats(parameter: ctypes.Array, size: int) -> ctypes.Array:
    """The memory that a pointer among the parameters points to."""
    return (ctypes.c_float * size).from_address(ctypes.c_void_p.from_buffer(parameter).value)


def pass_every_frame(name: str, parameters: Parameters) -> None:
    """Have `score` report a frame as finite, reliable and selected, so that a method learns."""
    if name == "score":
        floats(parameters[_REPORT], 3)[:] = 1, 1, 1


def real_libraries() -> set[str]:
    """NVIDIA's own libraries in this process. Calls to them would go uncounted."""
    mapped = Path("/proc/self/maps").read_text()
    return set(re.findall(r"/\S*/lib(?:cuda|cudart|cublas\w*|cudnn\w*)\.so\S*", mapped))
