"""The connection to a broker. Its own threads do all the waiting, so a frame does none."""

from __future__ import annotations

import logging
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edge_tta.errors import file_errors, first_line, missing_extra
from edge_tta.service.write_failures import WriteFailures

from .address import Address
from .outbox import Message, Outbox

log = logging.getLogger("edge_tta")

KEEP_ALIVE = 15  # seconds; the broker sends the last will after 1.5 of these in silence
LONGEST_DELAY = 4  # seconds, before connecting again
LAST_WORDS = 1.5  # seconds that the end of a run waits for the broker


class Broker:
    def __init__(self, address: Address, client_id: str) -> None:
        try:
            from paho.mqtt import client as mqtt
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError as error:
            raise missing_extra("mqtt", "--mqtt", error) from error
        self.failures = WriteFailures(f"Connected to the broker {address.shown} again.")
        self._address, self._outbox = address, Outbox()
        self._availability = f"{address.prefix}/availability"
        self._changed = threading.Condition()
        self._connected = self._in_flight = self._closed = False
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id)
        if address.user is not None:
            client.username_pw_set(address.user, address.password)  # type: ignore[arg-type]
        if address.tls:
            advice = "Give ca= a file of certificates in PEM form."
            with file_errors(f"Cannot read the certificates in {address.authorities}", advice):
                client.tls_set_context(ssl.create_default_context(cafile=address.authorities))
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, LONGEST_DELAY)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_publish = self._on_disconnect, self._on_publish

    def put(self, topic: str, payload: str, retain: bool) -> None:
        with self._changed:
            self._outbox.put(Message(f"{self._address.prefix}/{topic}", payload, retain))
            self._changed.notify_all()

    @contextmanager
    def held(self) -> Iterator[None]:
        self.put("availability", "online", retain=True)
        self._client.connect_async(self._address.host, self._address.port, KEEP_ALIVE)
        self._client.loop_start()
        threading.Thread(target=self._send, daemon=True).start()
        log.info("Publishing to %s, under %s/.", self._address.shown, self._address.prefix)
        try:
            yield
        finally:
            self._close()

    def _send(self) -> None:
        """One at a time, or paho could send an old state again after its successor."""
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: (
                        self._closed
                        or (self._connected and self._outbox.waiting and not self._in_flight)
                    )
                )
                if self._closed:
                    return
                message, self._in_flight = self._outbox.waiting.popleft(), True
            self._client.publish(message.topic, message.payload, qos=1, retain=message.retain)

    def _close(self) -> None:
        self.put("availability", "offline", retain=True)
        with self._changed:
            self._changed.wait_for(lambda: self.failures.message or not self._unsent(), LAST_WORDS)
            self._closed = True
            self._changed.notify_all()
            unsent = self._unsent() + self._outbox.lost
        if unsent:
            log.warning("Messages that never reached %s: %d.", self._address.shown, unsent)
            # A goodbye cancels the last will.
            self._client.publish(self._availability, "offline", retain=True)
        self._client.disconnect()  # and its thread ends

    def _report_lost_events(self) -> None:
        lost, self._outbox.lost = self._outbox.lost, 0
        if lost:
            log.warning("Old events that were dropped while the broker was away: %d.", lost)

    def _unsent(self) -> int:
        return len(self._outbox.waiting) + self._in_flight

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            self._fail(f"it answered: {reason}", "the user and the password")
            return
        with self._changed:
            self.failures.clear()
            if self.failures.count:  # a broker that restarted may have forgotten every state
                self._outbox.catch_up()
                self._report_lost_events()
            self._connected = True
            self._changed.notify_all()

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this as it handles the error, but doesn't pass it
        if isinstance(error, ssl.SSLCertVerificationError):
            self._fail(error.verify_message, "the host's name, and give its authority as ?ca=FILE")
        else:
            self._fail(first_line(error or OSError()), "that it runs, and its address")

    def _on_disconnect(self, *_: Any) -> None:
        if self._connected or not self.failures.message:
            self._fail("the connection was lost", "that it runs, and whether it needs mqtts://")

    def _on_publish(self, *_: Any) -> None:
        with self._changed:
            self._in_flight = False
            self._changed.notify_all()

    def _fail(self, cause: str, advice: str) -> None:
        with self._changed:
            self._connected = False
            if not self._closed:
                where = f"Cannot reach the broker {self._address.shown}"
                self.failures.report(f"{where} ({cause.rstrip('.')}). Check {advice}.")
            self._changed.notify_all()
