"""Real servers on loopback, each with one listener and nothing that calls out."""

import getpass
import json
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress

from paho.mqtt import client as mqtt

from running import PATIENCE, free_port, program, wait_for

USER, PASSWORD, ESCAPED_PASSWORD = "edge", "hunter2/#@", "hunter2%2F%23%40"


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder / type(self).__name__, free_port()
        self.folder.mkdir()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def start(self):
        self.process = subprocess.Popen(list(map(str, self.command())), cwd=self.folder)
        wait_for(self._is_listening)

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def _is_listening(self):
        assert self.process.poll() is None
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Mosquitto(Server):
    """It wants a password. With TLS, its certificate is for 127.0.0.1, and its own authority."""

    def __init__(self, folder, tls=False):
        super().__init__(folder)
        self.certificate = self.folder / "certificate.pem" if tls else None
        scheme = "mqtts" if tls else "mqtt"
        self.url = f"{scheme}://{USER}:{ESCAPED_PASSWORD}@127.0.0.1:{self.port}/site"
        self._do(program("mosquitto_passwd"), "-b", "-c", "passwords", USER, PASSWORD)
        if tls:
            self._do(
                *(program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test", "-days", "1"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
                *("-addext", "subjectAltName=IP:127.0.0.1"),
                *("-addext", "keyUsage=digitalSignature,keyCertSign"),
                *("-keyout", "key.pem", "-out", self.certificate),
            )

    def command(self):
        lines = [
            *(f"user {getpass.getuser()}", "password_file passwords", "persistence true"),
            f"listener {self.port} 127.0.0.1",
            *["certfile certificate.pem", "keyfile key.pem"] * bool(self.certificate),
        ]
        return program("mosquitto"), "-c", self._write("config", "\n".join([*lines, ""]))

    def forget(self):
        (self.folder / "mosquitto.db").unlink()

    @contextmanager
    def listener(self, name=None):
        """Gives a growing list of topics and payloads. The broker keeps a named one's messages."""
        heard, ready = [], threading.Event()
        version = mqtt.CallbackAPIVersion.VERSION2
        client = mqtt.Client(version, name or uuid.uuid4().hex, clean_session=not name)
        client.username_pw_set(USER, PASSWORD)
        if self.certificate:
            client.tls_set(str(self.certificate))
        client.on_subscribe = lambda *_: ready.set()
        client.on_message = lambda _, __, m: heard.append((m.topic, _decoded(m.payload)))
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            assert ready.wait(PATIENCE)
            yield heard
        finally:
            client.disconnect()
            client.loop_stop()

    def _do(self, *command):
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)


class MediaMtx(Server):
    """A camera's H.264 over RTSP, with a key frame each second, for a viewer who logs in."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"rtsp://{USER}:sesame@127.0.0.1:{self.port}/live"

    def __exit__(self, *_):
        super().__exit__()
        self._unplug()

    def command(self):
        unused = "api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"
        permissions = [{"action": "publish"}, {"action": "read"}]
        config = dict.fromkeys(unused, False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": USER, "pass": "sesame", "permissions": permissions}],
            "paths": {"live": {}},
        }
        return program("mediamtx"), self._write("config.yml", json.dumps(config))

    def start(self):
        ffmpeg = program("ffmpeg")
        super().start()
        self._camera = subprocess.Popen(
            [
                *(ffmpeg, "-nostdin", "-v", "quiet", "-re", "-f", "lavfi"),
                *("-i", "testsrc=size=160x120:rate=15", "-pix_fmt", "yuv420p", "-threads", "1"),
                *("-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-g", "15"),
                *("-f", "rtsp", "-rtsp_transport", "tcp", self.url),
            ]
        )
        wait_for(self._is_published)

    def stop(self):
        super().stop()
        self._unplug()

    def _unplug(self):
        self._camera.kill()
        self._camera.wait()

    def _is_published(self):
        assert self._camera.poll() is None
        probe = program("ffprobe"), "-v", "quiet", "-rtsp_transport", "tcp", "-analyzeduration", "1"
        return subprocess.run([*probe, "-probesize", "32", self.url]).returncode == 0


class Prometheus(Server):
    def __init__(self, folder, target, rules):
        super().__init__(folder)
        self._config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "edge-tta", "static_configs": [{"targets": [target]}]}],
        }

    def command(self):
        config = self._write("config.yml", json.dumps(self._config))
        listen = f"--web.listen-address=127.0.0.1:{self.port}"
        return program("prometheus"), f"--config.file={config}", listen, "--log.level=warn"


def _decoded(payload):
    return json.loads(payload) if payload.startswith(b"{") else payload.decode()
