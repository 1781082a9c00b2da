"""Named columns of a CSV file, as spreadsheets and people write them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.tables import readings
from edge_tta.formats.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_rows(
    path: Path, columns: Mapping[str, Sequence[str]], last_repeats: bool = False
) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and its cells, for columns that may each go by other names too.

    The header settles the delimiter, and whatever stands above it is passed over. With
    `last_repeats`, the last column goes on in those of its name, and in the nameless ones after it.
    """
    for table in readings(read_text(path, "label file"), str(path)):
        rows = iter(table.items())
        if header := next((row for _, row in rows if _positions(row, columns)), None):
            break
    else:
        raise EdgeTTAError(f"{path} has no header row. Start it with the line: {','.join(columns)}")
    at = _positions(header, columns)
    for line, row in rows:
        cells = [row[index] if index < len(row) else "" for index in at]
        if last_repeats:
            cells += _repeats(row, header, at[-1], f"{path}, line {line}")
        if any(cells):
            yield f"{path}, line {line}", cells


def _repeats(row: Sequence[str], header: Sequence[str], first: int, where: str) -> Iterator[str]:
    wanted = name = header[first].casefold()
    for cell, title in itertools.zip_longest(row[first + 1 :], header[first + 1 :], fillvalue=""):
        name = title.casefold() or name
        if name == wanted:
            yield cell
        elif cell and not title:
            raise EdgeTTAError(
                f"{where} has more cells than the header. Put its {wanted} in quotation marks."
            )


def _positions(row: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[int]:
    names = [cell.casefold() for cell in row]
    found = [
        [names.index(name) for name in (column, *others) if name in names]
        for column, others in columns.items()
    ]
    return [places[0] for places in found] if all(found) else []
