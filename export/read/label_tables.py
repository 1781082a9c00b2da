"""Class names from a table: a column of names, perhaps one of indices, and perhaps a header."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.tables import DELIMITERS, readings

Name = TypeVar("Name")

WORDNET_ID = re.compile(r"n\d{8}")
# The likeliest first. A heading is compared by its letters alone.
_NAME_HEADINGS = (
    *("displayname", "classname", "labelname", "categoryname", "name", "label", "class"),
    *("category", "description", "names", "labels", "classes"),
)
_INDEX_HEADINGS = (
    *("index", "idx", "classindex", "classidx", "labelindex", "classid", "labelid", "categoryid"),
    *("id", "number", "no", "label", "class", ""),
)
_HEADINGS = {*_NAME_HEADINGS, *_INDEX_HEADINGS}
_INDEX = re.compile(r"(\d{1,5})([.,]0+)?")


def in_numbered_order(entries: Sequence[tuple[int, Name]]) -> list[Name] | None:
    """None unless the numbers count up from 0 or 1, once each."""
    names, first = dict(entries), min((number for number, _ in entries), default=0)
    if first not in (0, 1) or sorted(names) != list(range(first, first + len(entries))):
        return None
    return [names[number] for number in sorted(names)]


def is_heading(cell: str) -> bool:
    return _letters(cell) in _NAME_HEADINGS and not any(map(str.isdigit, cell))


def looks_like_table(lines: Sequence[str]) -> bool:
    """One line can't be one name, as a model has at least two classes."""
    cells = re.split(f"[{DELIMITERS}]", lines[0])
    headings = {_letters(cell) for cell in cells}
    has_header = any(map(is_heading, cells)) and len(headings) > 1
    return len(lines) == 1 or (has_header and headings <= _HEADINGS)


def read_table(text: str, origin: str) -> list[str]:
    tables = [list(table.values()) for table in readings(text, origin)]
    rows = max(reversed(tables), key=_regularity)  # so that a comma loses a tie
    if len(rows) == 1:
        if all(_letters(cell) in _HEADINGS for cell in rows[0]) and any(map(is_heading, rows[0])):
            raise _unclear(origin, "a header and no rows")
        return [cell for cell in rows[0] if cell]
    return names_in(rows, origin)


def names_in(rows: list[list[str]], origin: str) -> list[str]:
    if not any(cell for row in rows for cell in row[1:]):
        if rows and _letters(rows[0][0]) in ("index", "idx", "id"):
            raise _unclear(origin, "indices and no names")
        return [row[0] for row in rows]
    header, body = _split_header(rows)
    columns = dict(enumerate(itertools.zip_longest(*body, fillvalue="")))
    columns = {at: column for at, column in columns.items() if any(column)}
    numeric = [at for at in columns if 2 * sum(map(_is_index, columns[at])) > len(body)]
    worded = [at for at in columns if at not in numeric]
    worded = [at for at in worded if not all(map(WORDNET_ID.fullmatch, columns[at]))] or worded
    if not worded and len(numeric) > 1:  # the names are numbers too, as for digits or coins
        worded = _by_heading(numeric, header, _NAME_HEADINGS)
        numeric = [at for at in numeric if at not in worded]
    named = _by_heading(worded, header, _NAME_HEADINGS) or worded
    if len(named) != 1 or not all(columns[named[0]]) or max(columns) >= len(header or body[0]):
        raise _unclear(origin, "no one column with a name in every row")
    names = list(columns[named[0]])
    if not numeric:
        return names
    headed = _by_heading(numeric, header, _INDEX_HEADINGS)
    indices, *others = (columns[at] for at in headed or numeric)
    numbers = [int(match[1]) if (match := _INDEX.fullmatch(cell)) else -1 for cell in indices]
    ordered = in_numbered_order(list(zip(numbers, names, strict=True)))
    if ordered is None or others:
        raise _unclear(origin, "no one column of indices that count up without a gap")
    if header and not headed and ordered != names:  # they may be counts, or ranks
        raise _unclear(origin, "numbers that would reorder it, under no heading for an index")
    return ordered


def _regularity(rows: list[list[str]]) -> int:
    """How many rows split, and into the same number of cells."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _split_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Titles above the header go with it."""
    if rows[0] == ["", "0"]:  # as pandas heads a column that has no name
        return rows[0], rows[1:]
    start = next((at for at, row in enumerate(rows) if any(map(_is_key, row))), None)
    if start is None:
        start = next((at + 1 for at, row in enumerate(rows) if any(map(is_heading, row))), 0)
    header = rows[start - 1] if start and len(rows[start - 1]) > 1 else []
    return header, rows[start:]


def _by_heading(columns: list[int], header: list[str], headings: Sequence[str]) -> list[int]:
    at_heading = {_letters(header[at]): at for at in reversed(columns) if at < len(header)}
    return [at_heading[heading] for heading in headings if heading in at_heading][:1]


def _is_key(cell: str) -> bool:
    return _is_index(cell) or WORDNET_ID.fullmatch(cell) is not None


def _is_index(cell: str) -> bool:
    return _INDEX.fullmatch(cell) is not None


def _letters(cell: str) -> str:
    return "".join(filter(str.isalpha, cell)).lower()


def _unclear(origin: str, problem: str) -> EdgeTTAError:
    return EdgeTTAError(
        f"{origin} has {problem}. Give it the header index,name and one row for each class, with "
        "quotes around a name that holds a comma."
    )
