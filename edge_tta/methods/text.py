"""A method with its options, as a command line gives it."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

from edge_tta.errors import EdgeTTAError

from .parts.options import Options
from .registry import METHODS, check_method


def parse_method(text: str) -> tuple[str, dict[str, Any]]:
    """The name and checked options in NAME, or NAME:option=value,option=value."""
    name, _, settings = text.partition(":")
    check_method(name if name in METHODS else text)
    options: dict[str, Any] = {}
    for setting in filter(None, map(str.strip, settings.split(","))):
        option, _, value = map(str.strip, setting.partition("="))
        if option in options:
            raise EdgeTTAError(f"{text!r} sets {option} twice. Give it once.")
        options[option] = value
        with suppress(ValueError, SyntaxError, TypeError):  # a bare word stays text
            options[option] = ast.literal_eval(value)
    Options(options)
    return name, options
