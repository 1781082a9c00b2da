"""Cameras that stall, go down, are covered or were never there, as MediaMTX and Prometheus see."""

import json
import re
import signal
import socket
import subprocess
import time
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from servers import MediaMtx, Prometheus

from edge_tta import EdgeTTAError
from edge_tta.service.feed import Feed
from edge_tta.service.runner import Runner
from edge_tta.service.stop import Stop
from edge_tta.sources import SourceFrame, Stream, live, open_source
from running import SHORT_TIMEOUTS, Camera, Run, fetch, program, scrape, wait_for
from support import ROOT, frames, write_images

RULES = ROOT / "examples" / "alerts.yml"


def test_an_rtsp_camera_stalls_goes_down_and_comes_back(batch_bundle, tmp_path):
    def source():
        return json.loads(fetch(run.page, "/status/month")[1])["sources"][0]

    def reaches(state):
        return wait_for(lambda: (status := source()["status"])["state"] == state and status)

    setup = f"{SHORT_TIMEOUTS}; live.STALL = 1"
    with MediaMtx(tmp_path) as server:
        with pytest.raises(EdgeTTAError, match="401 Unauthorized"):
            open_source(server.url.replace("sesame", "wrong"))
        with Run(batch_bundle, server.url, "--name", "gate", "--serve", 0, setup=setup) as run:
            run.wait_for_answers(5)
            server.process.send_signal(signal.SIGSTOP)
            silent = time.time()
            assert reaches("stalled")["since"] < silent + 0.9, "since its last frame"
            server.process.send_signal(signal.SIGCONT)
            reaches("live")
            server.stop()
            down = reaches("down")
            assert scrape(run.page)["edge_tta_source_state", "gate", "down"] == 1
            restarted = time.time()
            server.start()
            back = reaches("live")
            run.wait_for_answers(5)
            seen = source()
    assert down["since"] < restarted < back["since"]
    kinds = " ".join(event["kind"] for event in reversed(seen["events"]))
    assert re.search("live .*stalled .*live .*down .*live", kinds)
    outage = [each for each in seen["outages"] if each["state"] == "down"][-1]
    assert outage["seconds"] == pytest.approx(back["since"] - down["since"], abs=0.1)
    assert seen["latest"]["size"] == [160, 120] and "sesame" not in run.log + json.dumps(seen)


def test_a_stall_that_outlasts_the_connection_becomes_an_outage(monkeypatch):
    monkeypatch.setattr(live, "STALL", 0.3)
    monkeypatch.setattr(live, "TIMEOUT", 1.5)
    with Camera() as camera:
        stream = open_source(camera.url)
        camera.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: stream.status.state == "down")
        stream.close()
    *_, stalled, down = stream.changes
    assert (stalled.state, stalled.since) == ("stalled", down.since) and stream.join(60)


def test_a_covered_lens_is_a_state_with_events_whatever_the_method(batch_model, caplog):
    scene, dark = frames(1, side=96)[0], np.full((96, 96, 3), 9, np.uint8)
    scene[40:60, 40:60] = 255
    # Ten frames a second: a blink of 2 s, and then 5 s of cover with one flash in it.
    images = [scene] * 10 + [dark] * 20 + [scene] * 10 + [dark] * 40
    images += [scene] * 3 + [dark] * 7 + [scene] * 20
    timed = (SourceFrame(image, time=number / 10) for number, image in enumerate(images))
    feed, covered = Feed("gate", Stream(timed, None), batch_model.adapter("frozen"), None), []
    Runner([feed], lambda _, answer: covered.append(answer.covered), Stop()).run()
    assert [event.kind for event in feed.events] == ["covered", "live", "ended"]
    began, ended, _ = (event.frame for event in feed.events)
    assert 70 <= began <= 76 and 100 <= ended <= 106
    assert covered == [began <= number < ended for number in range(len(images))]
    assert caplog.text.count("gate is covered") == 1


def test_prometheus_scrapes_a_run_and_its_rules_see_the_faults(batch_bundle, tmp_path):
    def ask(path, **query):
        status, body = fetch(f"//127.0.0.1:{server.port}", f"/api/v1/{path}?{urlencode(query)}")
        return json.loads(body)["data"] if status == 200 else {}

    def pending():
        labels = (alert["labels"] for alert in ask("alerts").get("alerts", []))
        return {(each["alertname"], each.get("source")) for each in labels}

    odd, states = 'a "b"\\c', tmp_path / "states"
    images = write_images(tmp_path / "images", frames(3))
    blank = "import edge_tta.sources.cover as cover; cover.is_blank = lambda _: True"
    with socket.socket() as refusing, Camera() as camera:
        refusing.bind(("127.0.0.1", 0))
        sources = camera.url, f"http://127.0.0.1:{refusing.getsockname()[1]}/", images
        flags = "--name", "gate", "--name", odd, "--name", "file", "--serve", 0
        flags += "--state-dir", states, "--save-every", 0.5
        with (
            Run(batch_bundle, *sources, *flags, setup=blank) as run,
            Prometheus(tmp_path, urlsplit(run.page).netloc, RULES) as server,
        ):
            states.rename(tmp_path / "gone")
            faults = {("CameraDown", odd), ("CameraCovered", "gate"), ("SavesFailing", None)}
            wait_for(lambda: pending() >= faults)
            assert pending() == faults
            found = ask("query", query="edge_tta_source_state == 1")["result"]
            named = {each["metric"]["source"]: each["metric"]["state"] for each in found}
            assert named == {"gate": "covered", odd: "waiting", "file": "ended"}
            metrics = fetch(run.page, "/metrics")[1]
    assert all(
        f"# TYPE {name} " in metrics for name in re.findall(r"edge_tta_\w+", RULES.read_text())
    )
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.encode(), check=True)


def test_the_alert_rules_pass_their_tests():
    tests = RULES.with_name("alerts.test.yml")
    subprocess.run([program("promtool"), "test", "rules", tests], check=True)
    named = set(re.findall(r"alertname: (\w+)", tests.read_text()))
    assert named == set(re.findall(r"alert: (\w+)", RULES.read_text()))
