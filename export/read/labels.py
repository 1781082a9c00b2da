"""Class names from a list, a map, or a file of lines, JSON, YAML or CSV."""

from __future__ import annotations

import ast
import json
import logging
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import yaml

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.text import read_text

from . import label_tables
from .label_tables import WORDNET_ID, in_numbered_order

log = logging.getLogger("edge_tta")

_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,5})(?:[.)]\s|[\s,:;=|])[\s,:;=|]*(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)\s*[\t,:;=|]\s*(?P<number>\d{1,5})")
_OPENS_DATA = re.compile(r"""\{|\[\s*["'\[{]""")
_NAMES_AMONG_KEYS = re.compile(r"\nnames:\s*$|^names:\s*[\[{]", re.MULTILINE)
_MAY_BE_QUANTITY = re.compile(r"(?P<number>\d{1,5})(?:[^\S\t]+\w|[,:]\d)")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")
_BACKGROUND = re.compile(r"(\d+\W)?[\W_]*(background|dummy|bg|unlabell?ed|\?+)[\W_]*", re.I)
_YAML = (".yaml", ".yml")
_LIST_KEYS = ("id2label", "labels", "classes", "class_names", "names", "categories")


def read_labels(labels: str | Path | Iterable[str] | Mapping[Any, Any]) -> list[str]:
    if not isinstance(labels, str | Path):
        return _from_data(labels, "labels")
    # A no-break space looks like any other, but would not match a name that is typed.
    names = [" ".join(name.replace("\0", "").split()) for name in _from_file(Path(labels))]
    if "" in names and Path(labels).suffix.lower() in _YAML:
        raise EdgeTTAError(
            f"The label file {labels} has no name for class {names.index('')}. Add one, in quotes "
            "if it starts with #."
        )
    return names


def _from_file(path: Path) -> list[str]:
    text, origin = read_text(path, "label file").strip(), f"The label file {path}"
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise EdgeTTAError(f"{origin} is empty. Put one class name on each line.")
    if path.suffix.lower() == ".json" or _OPENS_DATA.match(text):
        return _from_data(_parse(text, origin), origin)
    if path.suffix.lower() in _YAML or _NAMES_AMONG_KEYS.search(text):
        data = _parse_yaml(text, origin)
        if not isinstance(data, str):  # which is what plain lines are to YAML
            return _from_data(data, origin)
    if path.suffix.lower() in (".csv", ".tsv") or label_tables.looks_like_table(lines):
        return label_tables.read_table(text, origin)
    _check_numbers_are_indices(lines, origin)
    return _from_lines(lines)


def fit_labels(labels: Sequence[str], classes: int, single: bool = False) -> tuple[str, ...]:
    """Allows for a background class, or a heading, that only one of the file and the model has.

    A model with a `single` score may have just the name of what that scores.
    """
    names = list(labels)
    if single and len(names) == 1:
        names.insert(0, f"not {names[0]}")
    elif len(names) == classes + 1:
        spare = [at for at in (0, -1) if _BACKGROUND.fullmatch(names[at])]
        for at in spare[:1] or [0] * label_tables.is_heading(names[0]):
            log.warning("The model has %d classes, so %r is left out.", classes, names.pop(at))
    elif (len(names), classes) == (1000, 1001) and not _BACKGROUND.fullmatch(names[0]):
        log.warning("The model has 1001 classes, so class 0 is background, as in TensorFlow's.")
        names.insert(0, "background")
    if len(names) != classes:
        first = (
            f"{names[classes]!r} is the first too many"
            if len(names) > classes
            else f"class {len(names)} is the first without one"
        )
        raise EdgeTTAError(
            f"There are {len(names)} labels, but the model has {classes} classes: {first}. "
            "Give one name for each class, in the model's order."
        )
    return tuple(names)


def _check_numbers_are_indices(lines: list[str], origin: str) -> None:
    """Only a space parts the number from the word in both "2 weeks" and "2 tench"."""
    matches = [match for line in lines if (match := _MAY_BE_QUANTITY.match(line))]
    if len(matches) < len(lines) or not _numbered(lines, _NUMBER_FIRST):
        return
    counts = [int(match["number"]) for match in matches]
    # As in "1 hour" and "2 weeks".
    plurals_agree = all(
        line.endswith("s") == (n != 1) for n, line in zip(counts, lines, strict=True)
    )
    reorders, from_zero = counts != sorted(counts), 0 in counts
    if (reorders and plurals_agree) if from_zero else (reorders or plurals_agree):
        raise EdgeTTAError(
            f"{origin} has lines such as {lines[0]!r}, whose number may be an index or part of the "
            'name. Put each line in "quotes" to keep it whole, or a colon and a space after each '
            "index."
        )


def _from_lines(lines: list[str]) -> list[str]:
    items = lines[lines[0].endswith(":") :]  # below "names:" in YAML
    if items and all(item.startswith("- ") for item in items):
        lines = [item[2:].strip() for item in items]
    names = _numbered(lines, _NUMBER_FIRST) or _numbered(lines, _NUMBER_LAST) or lines
    if all(map(_QUOTED.fullmatch, names)):
        names = [_QUOTED.sub(r"\2", name) for name in names]
    return [re.sub(rf"^{WORDNET_ID.pattern}[\s,:;]+(?=\S)", "", name) for name in names]


def _numbered(lines: list[str], pattern: re.Pattern[str]) -> list[str] | None:
    matches = [pattern.fullmatch(line) for line in lines]
    if not matches[0] and lines[0].endswith(":"):  # as "names:" in YAML
        del matches[0]
    entries = [(int(match["number"]), match["name"]) for match in matches if match]
    # In "1 euro" and "2 euro", the number is part of the name.
    distinct = len({name for _, name in entries}) > 0.9 * len(entries)
    return in_numbered_order(entries) if all(matches) and distinct else None


def _parse(text: str, origin: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text)  # ImageNet's names often come as a printed dict
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise EdgeTTAError(
                f"{origin} is not JSON: {error}. Mend it, or put one class name on each line."
            ) from error


def _parse_yaml(text: str, origin: str) -> Any:
    text = re.sub(r"[\t\xa0]", " ", text)  # YAML takes neither for a space
    try:
        return yaml.load(text, yaml.BaseLoader)  # only text, so that `no` and `007` stay names
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise EdgeTTAError(
            f"{origin} is not YAML{place}: {first_line(error)}. "
            "Mend it, or put one class name on each line."
        ) from error


def _from_data(data: Any, origin: str) -> list[str]:
    if isinstance(data, Mapping):
        inner = (data.get(key) for key in _LIST_KEYS)
        data = next((each for each in inner if isinstance(each, Mapping | list)), data)
    if isinstance(data, Mapping):
        data = _map_in_order(data)
    if isinstance(data, Iterable) and not isinstance(data, Set | str):
        items = [_without_wordnet_id(item) for item in data]
        if all(isinstance(item, str | numbers.Integral) for item in items):
            return [str(item) for item in items]
        if all(isinstance(item, Mapping) for item in items):
            rows = [[str(item.get(key, "")) for key in items[0]] for item in items]
            return label_tables.names_in([list(map(str, items[0])), *rows], origin)
    raise EdgeTTAError(
        f"{origin} must be a list of names in the model's order, or a map between names and "
        "indices that count up without a gap."
    )


def _map_in_order(names: Mapping[Any, Any]) -> list[Any] | None:
    if all(isinstance(index, numbers.Integral) for index in names.values()):
        return in_numbered_order([(index, name) for name, index in names.items()])
    if all(WORDNET_ID.fullmatch(str(key)) for key in names):
        return [names[key] for key in sorted(names)]  # which is ImageNet's order
    for entries in (list(names.items()), [(index, name) for name, index in names.items()]):
        if all(str(index).isdecimal() for index, _ in entries):
            return in_numbered_order([(int(index), name) for index, name in entries])
    return None


def _without_wordnet_id(item: Any) -> Any:
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return item[1] if is_pair and WORDNET_ID.fullmatch(str(item[0])) else item
