"""How the benchmarks are told their folders, and keep and print their figures."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def add_folders(parser: argparse.ArgumentParser) -> None:
    """What `results.py` passes to a benchmark that resumes."""
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--name", default="auto", help="of this version's results")


def table(header: str, rows: Iterable[Sequence[str]]) -> str:
    """In Markdown. `header` is the columns' names, joined by a comma and a space."""
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))


def kept(path: Path, measure: Callable[..., Any], *arguments: Any) -> Any:
    """Measured only if `path` doesn't hold it yet, so that a run that was stopped carries on."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(measure(*arguments)), encoding="utf-8")
        partial.replace(path)
    return json.loads(path.read_text(encoding="utf-8"))
