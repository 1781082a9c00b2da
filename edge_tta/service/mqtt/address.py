"""Where a broker is, and what a run's topics are called."""

from __future__ import annotations

import os
import re
import socket
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes, urlsplit

from edge_tta.errors import EdgeTTAError
from edge_tta.sources.secrets import hide_secrets

PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    shown: str
    host: str
    port: int
    tls: bool
    authorities: str | None  # a file of certificates to trust, in place of the system's
    prefix: str
    user: str | None = field(repr=False)
    password: bytes | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Address:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
            url.encode()
        except ValueError:
            raise _malformed() from None
        query = parse_qs(parts.query, keep_blank_values=True)
        # An unescaped / ? or # in a password would make the rest of it a topic.
        stray = parts.fragment or "@" in parts.path + parts.query or query.keys() - {"ca"}
        if parts.scheme not in PORTS or not host or port == 0 or stray:
            raise _malformed()
        tls = parts.scheme == "mqtts"
        if query and not (tls and query["ca"][-1]):
            raise EdgeTTAError("In --mqtt, ca= takes a file, and is for TLS. Begin with mqtts://.")
        prefix = unquote(parts.path).strip("/") or f"edge-tta/{topic_level(socket.gethostname())}"
        if re.search(r"[+#]|^\$", prefix) or not prefix.isprintable():
            raise EdgeTTAError("The topic in --mqtt can't hold + or #, or begin with $. Rename it.")
        return cls(
            hide_secrets(f"{parts.scheme}://{parts.netloc}"),
            host,
            port or PORTS[parts.scheme],
            tls,
            query["ca"][-1] if query else None,
            prefix,
            None if parts.username is None else unquote(parts.username),
            None if parts.password is None else unquote_to_bytes(parts.password),
        )


def topic_level(name: str) -> str:
    """One level with no wildcard, and another for each other name."""
    return re.sub(r"[^\w .:@-]", lambda odd: _escaped(odd[0]), name)


def _escaped(character: str) -> str:
    return quote(os.fsencode(character), safe="")


def _malformed() -> EdgeTTAError:
    """It quotes nothing, since a password can't be found in a URL that can't be read."""
    return EdgeTTAError(
        "--mqtt takes mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC], or mqtts://...[?ca=FILE] for "
        "TLS. In a password, write / as %2F, ? as %3F, # as %23 and % as %25."
    )
