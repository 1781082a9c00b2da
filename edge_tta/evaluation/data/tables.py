"""Named columns of a CSV file, as spreadsheets and people write them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.tables import readings
from edge_tta.formats.text import read_text


def read_rows(path: Path, columns: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and its cells, for columns that may each go by other names too.

    The header settles the delimiter, and whatever stands above it is passed over.
    """
    for table in readings(read_text(path, "label file"), str(path)):
        rows = iter(table.items())
        if at := next(filter(None, (_positions(row, columns) for _, row in rows)), None):
            break
    else:
        raise EdgeTTAError(f"{path} has no header row. Start it with the line: {','.join(columns)}")
    for line, row in rows:
        cells = [row[index] if index < len(row) else "" for index in at]
        if any(cells):
            yield f"{path}, line {line}", cells


def _positions(row: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[int] | None:
    names = [cell.casefold() for cell in row]
    found = [
        [names.index(name) for name in (column, *others) if name in names]
        for column, others in columns.items()
    ]
    return [places[0] for places in found] if all(found) else None
