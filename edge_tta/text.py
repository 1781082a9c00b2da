"""Reading a text file that a person saved, with whatever program."""

from __future__ import annotations

import math
from pathlib import Path

import charset_normalizer

from edge_tta.errors import EdgeTTAError

MAX_BYTES = 16 << 20
# Nearly any bytes are Windows-1252, and the library's own ranking can put it above valid UTF-8.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_MOST_CHAOS = 0.2  # the library's own limit, which would also turn away UTF-8 with many symbols


def read_text(path: Path, what: str) -> str:
    """`what` names the file in errors, as in "label file"."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise EdgeTTAError(f"The {what} {path} {problem}. Check its path.")
    if path.stat().st_size > MAX_BYTES:
        raise EdgeTTAError(
            f"The {what} {path} is over {MAX_BYTES >> 20} MB. Check that it is the right file."
        )
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if text is None or (text.encoding == "cp1252" and text.chaos >= _MOST_CHAOS):
        raise EdgeTTAError(
            f"The {what} {path} is not UTF-8, and its encoding is unclear. Save it as UTF-8."
        )
    return str(text)
