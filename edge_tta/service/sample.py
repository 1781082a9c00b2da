"""A bounded, unbiased sample of the frames where the two models differ, for labelling."""

from __future__ import annotations

import csv
import io
import random
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime
from itertools import zip_longest
from pathlib import Path

import cv2

from edge_tta.errors import EdgeTTAError, file_errors
from edge_tta.formats import durable
from edge_tta.formats.tables import Table, readings
from edge_tta.formats.text import read_text

from .answers import in_words
from .feed import Answer
from .write_failures import WriteFailures

TABLE = "labels.csv"
COLUMNS = ("file", "label", "frozen", "adapted", "source", "frame", "time")
_PICTURE = re.compile(r"frame-[0-9a-f]{16}\.png")

Row = dict[str, str]


class Sample:
    """Each frame draws a random name, and the frames whose names sort first are kept.

    That is a uniform sample of all frames ever offered, and a restart needs no count to carry it
    on. Someone may be labelling meanwhile, so the folder is read again before each change, and a
    frame with a label is never replaced.
    """

    def __init__(self, folder: Path, size: int, seed: int | None = None) -> None:
        self.folder = folder
        self.failures = WriteFailures(f"Keeping frames in {folder} again.")
        self._table, self._size = folder / TABLE, size
        self._random = random.Random(seed)
        self._bar: str | None = None  # the name to beat, once the sample is full

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._errors():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                if not self._table.exists() and any(self.folder.glob("[!.]*")):
                    raise self._not_ours()
                stack.enter_context(durable.sole_writer(self._table))
                columns, rows = self._read()
                if (kept := len(self._pictures())) > self._size:
                    raise EdgeTTAError(
                        f"{self.folder} already holds {kept} frames, more than {self._size}. "
                        "Raise --sample-size, or choose another folder."
                    )
                if not self._table.exists():
                    self._write(columns, rows)
            yield

    def offer(self, answer: Answer, source: str) -> None:
        name = f"frame-{self._random.getrandbits(64):016x}.png"
        if self._bar is not None and name >= self._bar:
            return
        try:
            with self._errors():
                self._keep(name, answer, source)
        except EdgeTTAError as error:
            self.failures.report(str(error))
        else:
            self.failures.clear()

    def _keep(self, name: str, answer: Answer, source: str) -> None:
        columns, rows = self._read()
        pictures = self._pictures()
        cells = {row["file"] for row in rows if row["label"]}
        labelled = cells.union(*map(_PICTURE.findall, cells))  # a name may have become a path
        candidates = sorted((pictures - labelled) | {name})
        leaving = candidates.pop() if len(pictures) >= self._size else None
        if leaving != name:
            seen = answer.region.crop(answer.image, source) if answer.region else answer.image
            # PNG, since compression would change the very noise that the models differ on.
            png = cv2.imencode(".png", seen)[1].tobytes()
            with durable.replacing(self.folder / name, png, private=True):
                if leaving:
                    (self.folder / leaving).unlink()
            rows.append(_row(name, answer, source))
            present = self._pictures()
            rows = [row for row in rows if row["file"] in present | labelled]
            # A crash, or a spreadsheet that saved an older table, can leave a frame without a row.
            rows += [{"file": file} for file in sorted(present - {row["file"] for row in rows})]
            self._write(columns, rows)
        self._bar = max(candidates, default="") if leaving else None

    def _pictures(self) -> set[str]:
        return {path.name for path in self.folder.iterdir() if _PICTURE.fullmatch(path.name)}

    def _read(self) -> tuple[list[str], list[Row]]:
        if not self._table.exists():
            return list(COLUMNS), []
        for table in readings(read_text(self._table, "sample's table"), str(self._table)):
            for line, cells in table.items():
                columns = [cell.lower() if cell.lower() in COLUMNS else cell for cell in cells]
                if not set(COLUMNS[:4]) <= set(columns):
                    continue
                if line > min(table):  # writing the table again would lose it
                    raise EdgeTTAError(
                        f"{self._table}, line {min(table)}: there is text above the header, so no "
                        "frames are kept for now. Take it out."
                    )
                return columns, list(self._rows(table, columns))
        raise self._not_ours()

    def _rows(self, table: Table, columns: list[str]) -> Iterator[Row]:
        for line, cells in list(table.items())[1:]:
            headed = list(zip_longest(columns, cells, fillvalue=""))
            if any(cell and (not name or columns.count(name) > 1) for name, cell in headed):
                raise EdgeTTAError(
                    f"{self._table}, line {line}: a cell has no heading of its own, so no frames "
                    "are kept for now. Give each column a heading, and put quotes around a cell "
                    "that holds the delimiter."
                )
            yield dict(headed)

    def _write(self, columns: list[str], rows: list[Row]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, extrasaction="ignore", quoting=csv.QUOTE_ALL)
        writer.writeheader()
        # Again for every cell, because a spreadsheet may have saved them without the mark.
        writer.writerows(
            {k: v if k == "label" else _as_text(v) for k, v in r.items()} for r in rows
        )
        data = text.getvalue().encode("utf-8-sig", "backslashreplace")
        durable.replace(self._table, data, private=True)

    def _errors(self) -> AbstractContextManager[None]:
        advice = "Check the path, and the space on its disk."
        return file_errors(f"Cannot keep frames in {self.folder}", advice)

    def _not_ours(self) -> EdgeTTAError:
        return EdgeTTAError(
            f"{self.folder} is neither empty nor a sample whose {TABLE} has the columns "
            f"{', '.join(COLUMNS[:4])}, so it will not be written to. Choose another for --sample."
        )


def _row(name: str, answer: Answer, source: str) -> Row:
    assert answer.result.frozen is not None
    return {
        "file": name,
        "label": "",
        "frozen": in_words(answer.result.frozen, answer.task),
        "adapted": in_words(answer.result, answer.task),
        "source": str(answer.file or source),
        "frame": str(answer.number),
        "time": datetime.fromtimestamp(answer.time).astimezone().isoformat(timespec="seconds"),
    }


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
