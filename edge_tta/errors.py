"""The one exception that edge-tta raises on purpose."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager


class EdgeTTAError(ValueError):
    """Bad input or a missing requirement. The message names the cause and the next step."""


def missing_extra(extra: str, purpose: str, cause: ImportError) -> EdgeTTAError:
    return EdgeTTAError(
        f"{purpose} needs the '{extra}' extra ({cause}). "
        f"In a clone of edge-tta, run: pip install '.[{extra}]'"
    )


@contextmanager
def file_errors(failure: str, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeTTAError(f"{failure}: {error.strerror}. {advice}") from error


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits inside one of our messages."""
    lines = str(error).strip().splitlines()
    return (
        textwrap.shorten(lines[0], 400, placeholder=" [...]").rstrip(".")
        if lines
        else type(error).__name__
    )
