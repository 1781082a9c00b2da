"""Live sources on loopback that stall, die and come back."""

import functools
import http.server
import os
import select
import signal
import socket
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.service.feed import Feed
from edge_tta.service.runner import Runner
from edge_tta.service.stop import Stop
from edge_tta.sources import live, open_source, prepare_source
from edge_tta.sources.capture import Capture
from edge_tta.sources.target import Target
from edge_tta.sources.video import Video
from running import PATIENCE, SHORT_TIMEOUTS, Camera, RtspCamera, Run, wait_for
from support import frames, write_video


def saved_frames(model, path):
    camera = model.adapter()
    camera.load(path)
    return camera.stats.frames


@contextmanager
def web_server(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_run_outlives_a_stall_a_kill_and_a_restart(batch_bundle, batch_model, tmp_path):
    state = tmp_path / "state"
    with Camera() as first:
        url = first.url.replace("://", "://admin:hunter2@") + "?key=hunter2&channel=1"
        with Run(
            batch_bundle, url, "--state", state, "--save-every", 0.2, setup=SHORT_TIMEOUTS
        ) as run:
            run.wait_for_answers(10)
            first.process.send_signal(signal.SIGSTOP)
            run.wait_for_log("stopped giving frames")
            # No frame comes, and the last ones are saved all the same.
            wait_for(
                lambda: state.exists() and saved_frames(batch_model, state) == len(run.records)
            )
            first.process.kill()
            first.process.wait()
            with Camera(first.port):
                run.wait_for_answers(10)
            wait_for(lambda: run.log.count("stopped giving frames") == 2)
            with Camera(first.port):
                run.wait_for_answers(10)
                assert run.stop(signal.SIGTERM)[0] == 0
    assert [record["frame"] for record in run.records] == list(range(len(run.records)))
    assert saved_frames(batch_model, state) == len(run.records)
    assert "reconnections 2" in run.log
    assert run.records[0]["source"] == f"http://***@127.0.0.1:{first.port}/camera?key=***&channel=1"
    assert "hunter2" not in run.log and b"hunter2" not in state.read_bytes()


@pytest.mark.parametrize("moment", ["streaming", "stalled", "waiting to reconnect"])
def test_ctrl_c_ends_a_live_run_within_two_seconds(moment, batch_bundle, batch_model, tmp_path):
    with Camera() as camera, Run(batch_bundle, camera.url, "--state", tmp_path / "s") as run:
        run.wait_for_answers(3)
        if moment == "stalled":
            camera.process.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
        elif moment == "waiting to reconnect":
            camera.process.kill()
            run.wait_for_log("stopped giving frames")
        code, seconds = run.stop(signal.SIGINT)
    assert code == 0 and seconds < 2
    assert saved_frames(batch_model, tmp_path / "s") == len(run.records)


def test_ctrl_c_ends_a_run_whose_camera_never_speaks(batch_bundle):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(60)
        url = f"rtsp://127.0.0.1:{mute.getsockname()[1]}/stream"
        with Run(batch_bundle, url) as run, mute.accept()[0]:
            code, seconds = run.stop(signal.SIGINT)
    assert code == 0 and seconds < 2 and "Traceback" not in run.log


def test_a_slow_model_answers_fresh_frames(batch_model, monkeypatch):
    adapter, behind, order = batch_model.adapter("tent"), [], []
    predict, learn = adapter.predict, adapter.learn

    def slow_predict(image, **options):
        behind.append(camera.taken - 1 - Camera.number_of(image))
        time.sleep(0.2)
        return predict(image, **options)

    def deliver(*_):
        order.append("deliver")

    monkeypatch.setattr(adapter, "predict", slow_predict)
    monkeypatch.setattr(adapter, "learn", lambda: (order.append("learn"), learn()))
    with Camera() as camera:
        feed = Feed("camera", prepare_source(camera.url), adapter, None)
        Runner([feed], deliver, Stop(), max_frames=25).run()
    # Even a queue of one would be 6 frames behind. The median allows for a busy machine's pauses.
    assert np.median(behind[-15:]) < 5
    assert feed.stream.dropped > 25
    assert order == ["deliver", "learn"] * 25


def test_a_dead_camera_holds_up_no_other_source(batch_bundle, tmp_path):
    with socket.socket() as refusing, Camera() as camera:
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        sources = f"http://127.0.0.1:{port}/camera", camera.url
        with Run(batch_bundle, *sources, "--name", "late", "--name", "prompt") as run:
            run.wait_for_answers(5)
            run.wait_for_log("the other sources go on")
            refusing.close()
            with Camera(port):
                wait_for(lambda: any(record["source"] == "late" for record in run.records))
    assert run.records[0]["source"] == "prompt"
    assert run.records[0].keys() >= {"time", "age", "dropped"}


def test_the_watchdog_replaces_a_capture_that_ignores_its_timeouts(monkeypatch, caplog):
    release, opened, blocked = threading.Event(), [], []

    class Hanging:
        """Gives two frames, then blocks."""

        def __init__(self, *_):
            opened.append(self)
            self.number, self.reads = len(opened), 0

        def read(self):
            self.reads += 1
            if self.reads > 2:
                blocked.append(self)
                release.wait()
            return True, np.full((8, 8, 3), self.number, np.uint8)

        get = set = release = staticmethod(lambda *_: 0)

    monkeypatch.setattr(cv2, "VideoCapture", Hanging)
    monkeypatch.setattr(live, "TIMEOUT", 0.04)
    monkeypatch.setattr(live, "FIRST_DELAY", 0.01)
    stream = prepare_source("0")
    try:
        stream.poll()
        wait_for(lambda: len(blocked) >= live.MOST_STUCK and "are stuck" in caplog.text)
        time.sleep(0.5)
        assert len(blocked) == live.MOST_STUCK, "blocked threads must not pile up"
        last = stream.poll().image.max()
        release.set()
        wait_for(lambda: (frame := stream.poll()) and frame.image.max() > last)
    finally:
        release.set()
        stream.close()
    assert stream.join(60)


def test_old_frames_that_a_timeout_shakes_loose_are_not_served(monkeypatch):
    class Stalled:
        """Each read that times out flushes one held frame."""

        def __init__(self, *_):
            self.reads = 0

        def read(self):
            self.reads += 1
            time.sleep(0.3 * (self.reads > 2))
            return self.reads < 6, np.zeros((8, 8, 3), np.uint8)

        get = set = release = staticmethod(lambda *_: 0)

    monkeypatch.setattr(cv2, "VideoCapture", Stalled)
    capture = Capture(Target("unused", "camera", "pipeline"), timeout=0.3)
    assert len(list(capture.frames())) == 2


def test_rtsp_logs_in_and_reconnects_after_a_stall(monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT", 1)
    monkeypatch.setattr(live, "FIRST_DELAY", 0.01)
    with RtspCamera(frames_a_visit=60) as camera:
        stream = open_source(camera.url)
        frame = next(stream.frames)
        assert frame.arrived and np.abs(frame.image - camera.picture.astype(int)).mean() < 4
        wait_for(lambda: stream.reconnects)
        stream.close()
    assert stream.join(60) and not stream.damaged


def test_a_silent_connection_is_replaced_unless_the_source_proves_only_slow(monkeypatch):
    monkeypatch.setattr(live, "STALL", 0.3)
    monkeypatch.setattr(live, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(live, "TIMEOUT", 10 * PATIENCE)  # so that no time-out can help
    picture = cv2.imencode(".jpg", frames(1)[0])[1].tobytes()
    part = b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
    burst = part % (len(picture), picture) * 40

    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as connections:

        def greet():
            connection = connections.enter_context(server.accept()[0])
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + burst)
            return connection

        server.settimeout(PATIENCE)
        stream = prepare_source(f"http://127.0.0.1:{server.getsockname()[1]}/")
        connections.callback(stream.close)
        stream.poll()
        first = greet()
        wait_for(lambda: select.select([server], [], [], 0)[0])
        assert [status.state for status in stream.changes] == ["live", "stalled"]
        time.sleep(0.5)
        first.sendall(burst)  # so it pauses for 0.8 s or more, and will be given twice that
        greet()
        wait_for(lambda: len(stream.changes) == 4)
        assert stream.reconnects == 1 and time.monotonic() - stream.status.since > 1.6
    assert stream.join(60)


def test_frames_that_a_stalled_streams_decoder_holds_are_not_served(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)  # so that it holds three
    with RtspCamera(frames_a_visit=60) as camera:
        video = Video(Target(camera.url, "camera", "url"), timeout=1)
        assert 50 < len(list(video.frames())) <= 57


def test_a_refused_password_is_in_no_error_and_no_output(capfd, caplog):
    caplog.set_level(1)
    with RtspCamera(frames_a_visit=1) as camera:
        url = camera.url.replace("sesame", "hunter2") + "?u[key]=hunter2&pwd=a&hunter2"
        with pytest.raises(EdgeTTAError, match="401 Unauthorized") as refusal:
            open_source(url)
    assert refusal.value.__context__ is None
    said = "".join([*traceback.format_exception(refusal.value), *capfd.readouterr(), caplog.text])
    assert "hunter2" not in said


def test_a_damaged_picture_does_not_end_a_connection(tmp_path):
    pictures = [cv2.imencode(".jpg", image)[1].tobytes() for image in frames(12, side=64)]
    pictures[4] = pictures[4][:2] + bytes(len(pictures[4]) - 2)
    part = b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
    parts = [part % (len(picture), picture) for picture in pictures]
    (tmp_path / "feed").write_bytes(b"".join([*parts[:8], b"noise\r\n" * 5, *parts[8:]]))
    damaged = []
    with web_server(tmp_path) as address:
        video = Video(Target(f"{address}/feed", "camera", "url"), 10, lambda: damaged.append(1))
        assert len(list(video.frames())) == 11 and len(damaged) == 1


def test_a_camera_is_tried_every_second_however_long_it_is_gone(monkeypatch):
    stream, delays = prepare_source("0"), []

    def wait(seconds):
        delays.append(seconds)
        if len(delays) == 8:
            stream.close()

    monkeypatch.setattr(cv2, "VideoCapture", lambda *_, closed=cv2.VideoCapture: closed())
    monkeypatch.setattr(stream.closed, "wait", wait)
    assert list(stream.frames) == []
    assert 0.5 < max(delays) <= 1 and len(delays) == 8


def test_a_video_on_a_web_server_loses_no_frame_and_ends(tmp_path):
    expected = [
        f.image for f in open_source(str(write_video(tmp_path / "a.avi", frames(30)))).frames
    ]
    with web_server(tmp_path) as address:
        stream = open_source(f"{address}/a.avi")
        time.sleep(0.2)
        np.testing.assert_array_equal([frame.image for frame in stream.frames], expected)


def test_a_snapshot_url_is_fetched_again_and_again(tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "now.jpg"), frames(1, side=64)[0])
    with web_server(tmp_path) as address:
        stream = open_source(f"{address}/now.jpg")
        assert [next(stream.frames).image.shape for _ in range(3)] == [(64, 64, 3)] * 3
        stream.close()
    assert stream.reconnects == 0 and not caplog.text


def test_a_named_pipe_loses_no_frame_and_ends(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    video = write_video(tmp_path / "a.avi", frames(30)).read_bytes()
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(video,), daemon=True).start()
    assert len(list(open_source(str(tmp_path / "pipe")).frames)) == 30


def test_a_pipeline_needs_gstreamer_and_an_appsink(monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(EdgeTTAError, match="built without GStreamer"):
        open_source("videotestsrc ! videoconvert ! appsink")
    with pytest.raises(EdgeTTAError, match="has no appsink"):
        open_source("videotestsrc ! videoconvert")


@pytest.mark.parametrize(
    ("shape", "usable"),
    [((8, 6), True), ((8, 6, 4), True), ((12, 6), False), ((8, 6, 2), False)],
    ids=["GRAY8", "BGRx", "NV12", "YUY2"],
)
def test_a_pipelines_frames_become_bgr_or_are_refused(shape, usable, monkeypatch):
    class Pipeline:
        def __init__(self, *_):
            self.read = lambda: (True, np.zeros(shape, np.uint8))
            self.get = lambda key: 8 * (key == cv2.CAP_PROP_FRAME_HEIGHT)
            self.set = self.release = lambda *_: None

    monkeypatch.setattr(cv2, "VideoCapture", Pipeline)
    target = Target("unused", "pipeline", "pipeline")
    if usable:
        assert next(Capture(target, 10).frames()).image.shape == (8, 6, 3)
    else:
        with pytest.raises(EdgeTTAError, match="neither BGR nor grey"):
            Capture(target, 10)
