"""`edge-tta run` in the background, and cameras for it that serve on loopback."""

import base64
import http.client
import json
import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

SERVERS = Path(__file__).parent.parent / "build" / "servers"  # from tests/system_packages.sh
PROGRAM_FOLDERS = "/usr/sbin", *SERVERS.glob("debian/usr/*bin"), SERVERS / "conda" / "bin"
PATIENCE = 60  # seconds; only against a hang
SHORT_TIMEOUTS = "import edge_tta.sources.live as live; live.TIMEOUT = 3; live.LONGEST_DELAY = 0.5"


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def program(*names):
    path = os.pathsep.join(map(str, [*os.get_exec_path(), *PROGRAM_FOLDERS]))
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{names[0]} is missing; tests/system_packages.sh installs it")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def fetch(page, path, method="GET", headers=None):
    connection = http.client.HTTPConnection(urlsplit(page).netloc, timeout=60)
    connection.request(method, path, headers=headers or {})
    response = connection.getresponse()
    return response.status, response.read().decode()


def scrape(page):
    families = text_string_to_metric_families(fetch(page, "/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


class Run:
    """`setup` is Python that runs in the process first."""

    def __init__(self, *arguments, setup=""):
        code = f"{setup}\nfrom edge_tta.cli import main; main()"
        command = [sys.executable, "-c", code, "run", *arguments, "--threads", 1, "--jsonl", "-"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(list(map(str, command)), **pipes)
        self.records, self._log = [], []
        self._readers = [
            threading.Thread(target=self._collect, args=arguments)
            for arguments in [
                (self.process.stdout, self.records, json.loads),
                (self.process.stderr, self._log, str),
            ]
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        print(self.log)  # pytest shows it if the test failed

    @property
    def log(self):
        return "".join(self._log)

    @property
    def page(self):
        return wait_for(lambda: re.search(r"The live page is at (\S+)", self.log))[1]

    def wait_for_answers(self, count=1):
        target = len(self.records) + count
        wait_for(lambda: len(self.records) >= target or self.process.poll() is not None)
        assert len(self.records) >= target

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log)

    def wait(self):
        code = self.process.wait(PATIENCE)
        for reader in self._readers:
            reader.join()
        return code

    def stop(self, number):
        """The exit code, and the seconds that it took."""
        start = time.monotonic()
        self.process.send_signal(number)
        return self.wait(), time.monotonic() - start

    @staticmethod
    def _collect(pipe, lines, parse):
        with pipe:
            for line in pipe:
                lines.append(parse(line))


class Camera:
    """Motion JPEG over HTTP at 30 frames/s, for one viewer. Each picture shows its own number."""

    BITS = 12

    def __init__(self, port=None, height=64):
        self.port, self.height = port or free_port(), height
        self.url = f"http://127.0.0.1:{self.port}/camera"
        self.taken, size = 0, f"{16 * self.BITS}x{height}"
        self.process = subprocess.Popen(
            [
                *(program("ffmpeg"), "-v", "quiet", "-probesize", "32", "-threads", "1"),
                *("-f", "rawvideo", "-pix_fmt", "gray", "-s", size, "-i", "-"),
                *("-threads", "1", "-f", "mpjpeg", "-flush_packets", "1", "-listen", "1"),
                *("-content_type", "multipart/x-mixed-replace;boundary=ffmpeg", self.url),
            ],
            stdin=subprocess.PIPE,
            bufsize=0,
        )
        self._shutter = threading.Thread(target=self._film)
        self._shutter.start()
        wait_for(self._is_listening)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._shutter.join()

    @classmethod
    def number_of(cls, image):
        return sum(int(image[32, 16 * bit + 8, 0] > 128) << bit for bit in range(cls.BITS))

    def _is_listening(self):
        """Or watched already. Connecting to find out would use up its one viewer's place."""
        listening_or_connected = rf": 0100007F:{self.port:04X} \S+ (0A|01) "
        return re.search(listening_or_connected, Path("/proc/net/tcp").read_text())

    def _film(self):
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            while True:
                bits = (self.taken >> np.arange(self.BITS)) & 1
                pipe.write(np.repeat(255 * bits, 16).astype(np.uint8).tobytes() * self.height)
                self.taken += 1
                time.sleep(1 / 30)


class RtspCamera(socketserver.ThreadingTCPServer):
    """H.264 inside the RTSP connection, for a viewer who logs in. Then it falls silent."""

    daemon_threads = True
    SDP = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"

    def __init__(self, frames_a_visit):
        super().__init__(("127.0.0.1", 0), self._serve)
        self.url = f"rtsp://me:sesame@127.0.0.1:{self.server_address[1]}/live"
        self.picture = np.full((48, 64, 3), (200, 120, 40), np.uint8)
        self._frames = frames_a_visit
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def _serve(self, connection, *_):
        with suppress(OSError), connection.makefile(errors="replace") as lines:
            while request := "".join(iter(lambda: lines.readline().strip(" \n"), "")):
                status, body = "200 OK", self.SDP * request.startswith("DESCRIBE")
                if base64.b64encode(b"me:sesame").decode() not in request:
                    status, body = "401 Unauthorized", ""
                head = [
                    f"RTSP/1.0 {status}",
                    *re.findall(r"CSeq: \d+", request),
                    'WWW-Authenticate: Basic realm="camera"',
                    "Session: 1",
                    "Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
                    f"Content-Length: {len(body)}",
                ]
                connection.sendall("\r\n".join([*head, "", body]).encode())
                if request.startswith("PLAY"):
                    self._film(connection)

    def _film(self, connection):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width = self.picture.shape[:2]
        encoder.pix_fmt, encoder.framerate, encoder.options = "yuv420p", 30, {"tune": "zerolatency"}
        sent = 0
        for number in range(self._frames):
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(self.picture, "bgr24"))
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for unit in units:
                sent, last = sent + 1, unit is units[-1]
                rtp = struct.pack(">BBHII", 0x80, 96 | last << 7, sent, 3000 * number, 1) + unit
                connection.sendall(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
