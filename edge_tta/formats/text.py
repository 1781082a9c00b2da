"""Reading a text file that a person saved, with whatever program."""

from __future__ import annotations

import codecs
from pathlib import Path

from edge_tta.errors import EdgeTTAError

MAX_BYTES = 16 << 20
_ENCODINGS = ["utf-8", "cp1252"]  # in the order that they are tried, after a byte-order mark's
_EMPTY = b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


def read_text(path: Path, what: str) -> str:
    """`what` names the file in errors, as in "label file"."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise EdgeTTAError(f"The {what} {path} {problem}. Check its path.")
    if path.stat().st_size > MAX_BYTES:
        raise EdgeTTAError(
            f"The {what} {path} is over {MAX_BYTES >> 20} MB. Check that it is the right file."
        )
    if (data := path.read_bytes()) in _EMPTY:  # bs4 takes no text for a failure to decode
        return ""
    from bs4 import UnicodeDammit  # here, so that a camera never loads it

    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    known = decoded.original_encoding in (*_ENCODINGS, "utf-16le", "utf-16be")
    if text and (not known or decoded.contains_replacement_characters or "\0" in text):
        raise EdgeTTAError(
            f"The {what} {path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8."
        )
    return text
