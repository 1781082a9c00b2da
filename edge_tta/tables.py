"""Splitting a CSV file, whichever delimiter its spreadsheet or its author chose."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator

from edge_tta.errors import EdgeTTAError

DELIMITERS = ",|;\t"  # names hold the earlier ones more often

Table = dict[int, list[str]]
"""The cells of each row that has any, without their outer spaces, by the row's last line."""


def readings(text: str, origin: str) -> Iterator[Table]:
    """The table by each delimiter in turn. The caller knows which one makes sense."""
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            numbered = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
        except csv.Error as error:
            raise EdgeTTAError(f"{origin} is not a CSV file: {error}. Save it as one.") from error
        yield {line: cells for line, cells in numbered if any(cells)}
