"""From the names that a user's labels go by to the model's class numbers."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_tta.errors import EdgeTTAError
from edge_tta.formats.text import read_text

_WORDNET_LINE = re.compile(r"(n\d{8})[\s,]+(.+)")


class Classes:
    """A name matches a whole label first, then one of its synonyms, then a class number.

    Each is tried as it is written before case is ignored: ImageNet has a Cardigan and a cardigan.
    """

    def __init__(self, labels: Sequence[str], names_file: Path | None = None) -> None:
        self.labels = labels
        self._tiers: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(4)]
        for index, label in enumerate(labels):
            self._add(label, index)
        if names_file:
            lines = self._read_names(names_file)
            for index, line in enumerate(lines):
                self._add(line, index)

    def find(self, name: str, where: str) -> int:
        key = _key(name)
        matches = self._matches(name)
        if not matches and key.isdecimal() and len(key) < 9 and int(key) < len(self.labels):
            return int(key)
        if len(matches) == 1:
            return next(iter(matches))
        if matches:
            numbers = " and ".join(map(str, sorted(matches)[:4]))
            raise EdgeTTAError(f"{where}: {name!r} fits classes {numbers}. Use the class's number.")
        close = difflib.get_close_matches(key, [*self._tiers[2], *self._tiers[3]], 1, 0.75)
        hint = f"Did you mean {close[0]!r}? If not, use" if close else "Use"
        raise EdgeTTAError(
            f"{where}: {name!r} is not one of the model's {len(self.labels)} classes. {hint} its "
            "labels (see `edge-tta inspect --json`) or numbers from 0, or give --classes a file "
            "whose lines name the classes in order."
        )

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def select(self, names: Sequence[str]) -> set[int]:
        """Class names, numbers, and ranges such as 151-268."""
        chosen: set[int] = set()
        for name in names:
            if (ends := re.fullmatch(r"(\d+)-(\d+)", name)) and not self._matches(name):
                first, last = (self.find(end, "--only") for end in ends.groups())
                chosen.update(range(first, last + 1))
            else:
                chosen.add(self.find(name, "--only"))
        return chosen

    def _matches(self, name: str) -> set[int]:
        keys = name, name, _key(name), _key(name)
        return next((t[k] for t, k in zip(self._tiers, keys, strict=True) if k in t), set())

    def _add(self, label: str, index: int) -> None:
        self._tiers[0][label].add(index)
        self._tiers[2][_key(label)].add(index)
        for synonym in _synonyms(label):
            self._tiers[1][synonym.strip()].add(index)
            self._tiers[3][_key(synonym)].add(index)

    def _read_names(self, path: Path) -> list[str]:
        lines = list(filter(None, map(str.strip, read_text(path, "class file").splitlines())))
        count, advice = len(self.labels), "List each of the model's classes, in its order."
        numbered = list(self.labels) == [str(index) for index in range(count)]
        for index, line in enumerate([] if numbered else lines[:count]):
            fits = {match for name in _synonyms(line) for match in self._matches(name)}
            if fits and index not in fits:
                raise EdgeTTAError(
                    f"{path} has {line!r} as class {index}, which in the model is "
                    f"{self.labels[index]!r}. {advice}"
                )
        if len(lines) != count:
            first = (
                f"{lines[count]!r} is the first too many"
                if len(lines) > count
                else f"{self.labels[len(lines)]!r} is the first that it lacks"
            )
            raise EdgeTTAError(f"{path} names {len(lines)} classes, not {count}: {first}. {advice}")
        return lines


class ClassFinder:
    """For labels of objects. A class that `only` leaves out is None, and the model may lack it."""

    def __init__(self, classes: Classes, only: Sequence[str] = ()) -> None:
        self._classes, self.only = classes, classes.select(only)
        self.passed_over: set[str] = set()

    def find(self, name: str, where: str) -> int | None:
        if name in self.passed_over:
            return None
        try:
            index = self._classes.find(name, where)
        except EdgeTTAError as error:
            if self._classes.has(name):  # it fits several
                raise
            if not self.only:
                raise EdgeTTAError(f"{error} To leave it out, give --only the others.") from error
            index = None
        return self._kept(index, name)

    def find_all(self, cell: str, where: str) -> list[int]:
        """Names between commas, semicolons or bars, unless they are one name together."""
        names = [cell.strip()]
        for separators in ("[;|]", ","):
            pieces = ([n] if self._classes.has(n) else re.split(separators, n) for n in names)
            names = [piece.strip() for each in pieces for piece in each]
        found = (self.find(name, where) for name in names if name)
        return [index for index in found if index is not None]

    def by_number(self, number: int, where: str) -> int | None:
        if number >= (count := len(self._classes.labels)) and not self.only:
            raise EdgeTTAError(
                f"{where}: the model has {count} classes, so there is no class {number}. Name the "
                "labels' classes in a classes.txt beside them."
            )
        return self._kept(number, str(number))

    def _kept(self, index: int | None, name: str) -> int | None:
        if self.only and index not in self.only:
            self.passed_over.add(name)
            return None
        return index


def _synonyms(label: str) -> Iterator[str]:
    if wordnet := _WORDNET_LINE.fullmatch(label):
        yield wordnet[1]
        yield (label := wordnet[2])
    yield from label.split(",")


def _key(name: str) -> str:
    # macOS stores folder names decomposed, and people write spaces in them as underscores.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
