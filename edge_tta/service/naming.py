"""What each source of a run is called, and where `--state-dir` keeps its state."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge_tta.adapter import Adapter
from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable
from edge_tta.formats.state import writing_errors
from edge_tta.sources import Region, source_name

from .snapshots import SPACINGS
from .state_file import state_name

log = logging.getLogger("edge_tta")

# A state outlasts a new value of these parameters. Any other may tell two cameras apart.
_CREDENTIAL = r"^[up]$|auth|amz-|expir|hash|jwt|key|login|nonce|pass|pw|secret|sess|sig|token|use?r"
# The first release's states are named after what these leave of a URL, so they can't change.
# They miss some secrets: never show what they leave.
_PICKING = r"action|cam|camera|ch|chn|channel|fps|profile|resolution|src|stream|streamtype|subtype"
_LEFT_OUT = [
    re.compile(r"(?::/+|^(?!.*:/))(.*)@", re.DOTALL),
    re.compile(rf"[/?&;](?!(?:{_PICKING})=[\w.-]*(?:[&;\s]|$))[\w.-]+=([^&\s]+)", re.IGNORECASE),
    re.compile(r"\?([^=&\s]+)(?=[&\s]|$)"),
    re.compile(
        r"""(?:pw|pwd|pass\w*|key|token|secret)\s*=\s*("[^"]*"|'[^']*'|[^&\s]+)""", re.IGNORECASE
    ),
]


class Names(NamedTuple):
    shown: str  # in logs, answers and metrics
    hint: str  # begins its state's name
    key: str  # is hashed into its state's name; no password or working folder changes it
    earlier_key: str  # as the first release made it


def name_sources(
    sources: list[str], given: list[str] | None, regions: Sequence[Region | None] = ()
) -> list[Names]:
    """Another region is another view, so it gets another state."""
    parts = [f" {region}" if region else "" for region in regions] or [""] * len(sources)
    if given:
        if not len(sources) == len(given) == len(set(filter(None, given))):
            raise EdgeTTAError(
                f"Give --name once for each of the {len(sources)} sources, each time differently."
            )
        return [Names(name, *[name + part] * 3) for name, part in zip(given, parts, strict=True)]
    names, seen = [], Counter[tuple[str, str]]()

    def repeat(role: str, text: str) -> str:
        seen[role, text] += 1
        return f" #{seen[role, text]}" if seen[role, text] > 1 else ""

    for source, part in zip(sources, parts, strict=True):
        hint = shown = source_name(source)
        if os.path.lexists(source):
            hint = key = earlier = os.path.abspath(source)  # noqa: PTH100
        else:
            earlier = _without_values(source)
            key = " ".join([earlier, *_telling_parameters(source, earlier)])
        hint, key, earlier = hint + part, key + part, earlier + part
        shown, earlier = shown + repeat("shown", shown), earlier + repeat("earlier", earlier)
        again = repeat("key", key)
        names.append(Names(shown, hint + again, key + again, earlier))
    return names


def state_path(folder: Path, camera: Adapter, names: Names) -> Path:
    """Renames a state of the first release whose name differs, as it may spell out a secret."""
    path = folder / state_name(camera, names.key, names.hint)
    earlier = folder / state_name(camera, names.earlier_key, names.earlier_key)
    with writing_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(earlier) or os.path.lexists(path):
        return path
    try:
        with durable.sole_writer(earlier):
            # The state goes last, so that the next run finishes a move that was cut off.
            for suffix in [*(f".{number + 1}" for number in range(len(SPACINGS))), ""]:
                if os.path.lexists(f"{earlier}{suffix}"):
                    Path(f"{earlier}{suffix}").rename(f"{path}{suffix}")
    except (EdgeTTAError, OSError):  # whose messages would quote that name
        raise EdgeTTAError(
            f"The state of {names.shown} cannot be renamed to {path}. "
            "Stop any other run that uses it, and check the folder's permissions."
        ) from None
    log.info("The state of %s is now called %s.", names.shown, path.name)
    return path


def _telling_parameters(source: str, known: str) -> list[str]:
    fields = re.findall(r"[?&]([\w.-]+)=([^&\s]+)", source)
    return [
        f"{name}={value}"
        for name, value in fields
        if f"{name}=***" in known and not re.search(_CREDENTIAL, name, re.IGNORECASE)
    ]


def _without_values(source: str) -> str:
    # All found in the original, because taking one out could hide the start of another.
    spans = (match.span(1) for pattern in _LEFT_OUT for match in pattern.finditer(source))
    hidden = {at for span in spans for at in range(*span)}
    return "".join(
        character if at not in hidden else "" if at - 1 in hidden else "***"
        for at, character in enumerate(source)
    )
