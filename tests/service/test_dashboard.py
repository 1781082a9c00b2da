"""The live page's server, its timeline, and the metrics."""

import gc
import json
import socket
import tracemalloc
from contextlib import ExitStack

import pytest

from edge_tta import EdgeTTAError
from edge_tta.service.dashboard import Dashboard
from edge_tta.service.feed import Feed
from edge_tta.service.runner import Runner
from edge_tta.service.server import parse_address, serving
from edge_tta.service.stop import Stop
from edge_tta.service.timeline import BUCKETS, Sums, Timeline
from edge_tta.sources import SourceFrame, Stream
from running import fetch, free_port, scrape
from support import frames


def watched(adapter, images):
    feed = Feed("gate", Stream(map(SourceFrame, images), None), adapter, None)
    dashboard = Dashboard([feed], {"model": "tiny"}, {})
    return Runner([feed], lambda *_: None, Stop(), True, dashboard=dashboard), dashboard


def test_metrics_match_the_run(batch_model):
    adapter, port = batch_model.adapter("tent", window=4, lr=0.3), free_port()
    runner, dashboard = watched(adapter, frames(30))
    twin = batch_model.adapter("tent", window=4, lr=0.3), batch_model.adapter("frozen")
    differing = sum(twin[0](frame).index != twin[1](frame).index for frame in frames(30))
    with serving("127.0.0.1", port, dashboard):
        assert scrape(f"//127.0.0.1:{port}")["edge_tta_frames_total", "gate"] == 0
        live = {}
        runner.deliver = lambda *_: live or live.update(scrape(f"//127.0.0.1:{port}"))
        runner.run()
        values = scrape(f"//127.0.0.1:{port}")
    names = "frames_total", "updates_total", "differing_frames_total", "connected"
    assert [values[f"edge_tta_{name}", "gate"] for name in names] == [30, 7, differing, 0]
    assert differing and ("edge_tta_shifted", "gate") not in live, "tent can't tell"
    assert live["edge_tta_active", "gate"] == 1 and ("edge_tta_active", "gate") not in values


def test_the_server_is_local_and_read_only(batch_model):
    assert parse_address("8080") == ("127.0.0.1", 8080)
    assert parse_address("[::1]:80") == ("::1", 80)
    port, (_, dashboard) = free_port(), watched(batch_model.adapter(), [])
    page = f"//127.0.0.1:{port}"
    with serving("127.0.0.1", port, dashboard):
        assert json.loads(fetch(page, "/status/day")[1])["sources"][0]["latest"] is None
        assert fetch(page, "/", "POST")[0] == 501
        assert fetch(page, "/server.py")[0] == 404
        assert fetch(page, "/", headers={"Host": "localhost:9000"})[0] == 200
        assert fetch(page, "/", headers={"Host": "elsewhere.test"})[0] == 403
        with pytest.raises(EdgeTTAError, match="in use"), serving("127.0.0.1", port, dashboard):
            pass


def test_stuck_viewers_hold_up_no_frame_and_no_other_viewer(batch_model):
    port, (runner, dashboard) = free_port(), watched(batch_model.adapter(), frames(50, side=640))
    with serving("127.0.0.1", port, dashboard), ExitStack() as viewers:
        for request in (b"", b"GET /sta", b"GET /status/day HTTP/1.0\r\n\r\n") * 5:
            viewers.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(request)
        with dashboard.viewers_lock:  # and one that is stuck in the middle of making a status
            runner.run()
        assert scrape(f"//127.0.0.1:{port}")["edge_tta_frames_total", "gate"] == 50


def test_the_timeline_sums_each_scale_and_forgets_the_rest():
    timeline, one = Timeline(), Sums(1, 0.25, 0.5, 1, 0, 1, 0, 1, 1)
    for minute in range(40 * 24 * 6):
        timeline.add(600.0 * minute, one)
    now = 40 * 24 * 3600.0 - 1
    for span, frames_in_span in (("minutes", 0), ("day", 24 * 6), ("month", 30 * 24 * 6)):
        buckets = timeline.read(span, now)
        assert len(buckets) == len(timeline.buckets[span]) == BUCKETS
        assert sum(sums.adapted for sums in buckets if sums) == frames_in_span / 2


def test_memory_stays_flat_through_frames_and_events(batch_model):
    sizes = []

    def images():
        for _ in range(6):
            yield from frames(150)
            gc.collect()  # which also empties the free lists of tuples
            sizes.append(tracemalloc.get_traced_memory()[0])

    runner, _ = watched(
        batch_model.adapter("stats", window=1, reset="periodic", period=1), images()
    )
    tracemalloc.start()
    try:
        runner.run()
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[2] < 450 * 50, "under 50 bytes a frame"
