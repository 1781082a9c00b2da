"""Splitting a CSV file, whichever delimiter its spreadsheet or its author chose."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from edge_tta.errors import EdgeTTAError

DELIMITERS = ",|;\t"  # names hold the earlier ones more often

Table = dict[int, list[str]]
"""The cells of each row that has any, without their outer spaces, by the row's last line."""


def readings(text: str, origin: str) -> Iterator[Table]:
    """The table by each delimiter that reads it for certain. The caller knows which makes sense.

    A stray quotation mark joins rows or cells. That is an error if it happens with the delimiter
    that fits the file best.
    """
    lines = io.StringIO(text, newline="").readlines()
    try:
        read = {delimiter: _read(lines, delimiter) for delimiter in DELIMITERS}
        tables = [table for table in read.values() if not isinstance(table, int)]
        best = DELIMITERS[0]
        if len(tables) < len(read):
            best = max(read, key=lambda d: (_fit(lines, d), not isinstance(read[d], int)))
    except csv.Error as error:
        raise EdgeTTAError(f"{origin} is not a CSV file: {error}. Save it as one.") from error
    if isinstance(line := read[best], int):
        raise EdgeTTAError(
            f'{origin}, line {line}: a cell starts with a quotation mark ("), and seems to take in '
            "the cells or rows after it. Take the mark out, or close it at the end of that cell."
        )
    return iter(tables)


def _read(lines: Sequence[str], delimiter: str) -> Table | int:
    """Or else the first line of the first row that is in doubt."""
    table: Table = {}
    start = widest = 0
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if _is_in_doubt(row, lines[start : rows.line_num], delimiter, widest):
                return start + 1
            if any(cells := [cell.strip() for cell in row]):
                table[rows.line_num] = cells
            start, widest = rows.line_num, max(widest, len(row))
    except csv.Error:  # an open quotation can run past the longest cell allowed
        if rows.line_num == start + 1:
            raise
        return start + 1
    return table


def _is_in_doubt(row: Sequence[str], lines: Sequence[str], delimiter: str, widest: int) -> bool:
    if len(lines) == 1 and not any(delimiter in cell for cell in row):
        return False
    try:
        tidied = (re.sub(r'" +', '"', line) for line in lines)
        list(csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # Two stray marks make one sound cell, whose later lines are really rows.
    return (len(lines) > 1 and len(row) > widest > 1) or any(
        line.count(delimiter) >= max(column, 1)
        for column, cell in enumerate(row)
        for line in cell.splitlines()[1:]
    )


def _fit(lines: Sequence[str], delimiter: str) -> int:
    """How many lines split, each by itself, into the same number of cells."""
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
