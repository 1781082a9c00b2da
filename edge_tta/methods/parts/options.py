"""The options of `Model.adapter`, and their ranges. docs/methods.md says what each one means."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from edge_tta.errors import EdgeTTAError

RESETS = ("none", "periodic", "asr")
MAX_WINDOW = 1024  # SAR keeps a window's pictures in memory
MAX_ROWS = 65536  # of AdaContrast's bank and queue


class _Range(NamedTuple):
    description: str
    holds: Callable[[Any], bool]


def _number(description: str, holds: Callable[[Any], bool], kind: type = numbers.Real) -> _Range:
    def check(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and abs(value) < 1e18 and holds(value)

    return _Range(description, check)


def _whole(least: int, most: int) -> _Range:
    description = f"a whole number from {least} to {most}"
    return _number(description, lambda value: least <= value <= most, numbers.Integral)


_POSITIVE = _number("a number above 0", lambda value: value > 0)
_NOT_NEGATIVE = _number("a number, 0 or more", lambda value: value >= 0)
_SHARE = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
_SWITCH = _Range("True or False", lambda value: isinstance(value, bool))

_RANGES = {
    "window": _whole(1, MAX_WINDOW),
    "lr": _number("a number above 0 and at most 1", lambda value: 0 < value <= 1),
    "momentum": _number("a number from 0 to below 1", lambda value: 0 <= value < 1),
    "nesterov": _SWITCH,
    "entropy_limit": _number("a number above 0 and at most 20", lambda value: 0 < value <= 20),
    "eps": _POSITIVE,
    "beta": _NOT_NEGATIVE,
    "rho": _NOT_NEGATIVE,
    "reset": _Range(f"one of {', '.join(RESETS)}", lambda value: value in RESETS),
    "period": _number("a whole number above 0", lambda value: value > 0, numbers.Integral),
    "alpha0": _POSITIVE,
    "mu0": _SHARE,
    "lambda0": _NOT_NEGATIVE,
    "r0": _SHARE,
    "lambda_r": _NOT_NEGATIVE,
    "budget": _number("a multiple of frozen inference, 1 or more", lambda value: value >= 1),
    "remember": _number(
        "0, or a whole number from 8 to 128",
        lambda value: value == 0 or 8 <= value <= 128,
        numbers.Integral,
    ),
    "threshold": _SHARE,
    "always": _SWITCH,
    "levels": _SWITCH,
    "consistency": _SWITCH,
    "prior_correction": _SWITCH,
    "reset_anchor": _SWITCH,
    "bank": _whole(1, MAX_ROWS),
    "queue": _whole(1, MAX_ROWS),
    "replay": _whole(0, MAX_WINDOW),
    "smooth": _number("a whole number above 0", lambda value: value > 0, numbers.Integral),
}


class Options:
    """Checked options that remember which of them a method has read. None means the default."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given: dict[str, Any] = {}
        for name, value in given.items():
            if name not in _RANGES:
                raise EdgeTTAError(f"Unknown option {name!r}. Choose from {', '.join(_RANGES)}.")
            value = value.item() if isinstance(value, np.generic) else value
            if value is None:
                continue
            if not _RANGES[name].holds(value):
                raise EdgeTTAError(f"{name} must be {_RANGES[name].description}, not {value!r}.")
            self.given[name] = value
        self.unread = set(self.given)

    def get(self, name: str, default: Any) -> Any:
        self.unread.discard(name)
        return self.given.get(name, default)
