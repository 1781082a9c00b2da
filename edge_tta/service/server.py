"""The live page and the metrics, over HTTP. Nothing here can change the run."""

from __future__ import annotations

import ipaddress
import logging
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

from edge_tta.errors import EdgeTTAError

from . import metrics
from .dashboard import Dashboard
from .timeline import SPANS

log = logging.getLogger("edge_tta")

MOST_CONNECTIONS = 64
_FILES = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    **{
        f"/{name}": (name, "text/javascript; charset=utf-8")
        for name in ("page.js", "page.chart.js", "page.dom.js", "page.picture.js", "page.words.js")
    },
}
_STATUS_PATHS = {f"/status/{span}": span for span in SPANS}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
}


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise EdgeTTAError(f"--serve takes PORT or HOST:PORT, such as 8080, not {text!r}.")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


@contextmanager
def serving(host: str, port: int, dashboard: Dashboard) -> Iterator[None]:
    shown = f"[{host}]" if ":" in host else host
    try:
        server = _Server(host, port, dashboard)
    except (OSError, TypeError) as error:  # TypeError is for a host name that can't be encoded
        raise EdgeTTAError(
            f"Cannot serve on {shown}:{port}: {getattr(error, 'strerror', error)}. "
            "Choose another address for --serve."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            log.info("The live page is at http://%s:%d/", shown, server.server_address[1])
            if not server.local:
                log.warning("It has no password: whoever can reach it sees the pictures.")
            yield
        finally:
            server.shutdown()
            dashboard.close()


class _Server(socketserver.ThreadingTCPServer):
    """Not HTTPServer, which waits on DNS for its own name."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, host: str, port: int, dashboard: Dashboard) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.local = _is_loopback(str(self.server_address[0]))
        self.dashboard = dashboard
        # Read now, so that an upgrade under a running service can't mix two releases.
        folder = resources.files(__package__)
        self.files = {
            path: ((folder / name).read_bytes(), kind) for path, (name, kind) in _FILES.items()
        }
        self._room = threading.Semaphore(MOST_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exc_info()[1], OSError):  # a viewer that left
            log.warning("The live page could not answer a request: %r", error)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path, dashboard = self.path.partition("?")[0], self.server.dashboard
        # Else any web site could read the pictures, by pointing a name of its own at loopback.
        if self.server.local and not _is_loopback(self._host()):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Ask for this page as localhost")
        elif path in self.server.files:
            self._send(*self.server.files[path])
        elif path in _STATUS_PATHS:
            self._send(dashboard.status(_STATUS_PATHS[path]), "application/json")
        elif path == "/metrics":
            self._send(dashboard.metrics.render(), metrics.CONTENT_TYPE)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Viewers ask several times a second."""

    def _host(self) -> str:
        try:
            return urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
        except ValueError:
            return ""

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
