"""Failures that a service rides out, such as a full disk."""

from __future__ import annotations

import logging
import time

log = logging.getLogger("edge_tta")

REMIND_AFTER = 3600.0  # seconds


class WriteFailures:
    """Logs a lasting failure once an hour, and its end."""

    def __init__(self, recovered: str) -> None:
        self.count = 0
        self.message: str | None = None  # while it lasts
        self._recovered = recovered
        self._logged_at = -float("inf")
        self._end_is_news = False

    def report(self, message: str) -> None:
        self.count += 1
        self.message = message
        if time.monotonic() - self._logged_at > REMIND_AFTER:
            self._logged_at, self._end_is_news = time.monotonic(), True
            log.warning("%s The run goes on.", message)

    def clear(self) -> None:
        if self._end_is_news:
            log.info("%s", self._recovered)
        self.message, self._end_is_news = None, False
