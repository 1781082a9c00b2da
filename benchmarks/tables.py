"""How the benchmarks print their figures."""

from collections.abc import Iterable, Sequence


def table(header: str, rows: Iterable[Sequence[str]]) -> str:
    """In Markdown. `header` is the columns' names, joined by a comma and a space."""
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))
