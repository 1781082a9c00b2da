"""`run --mqtt`, against Mosquitto."""

import itertools
import os
import random
import signal
import socket
import sys
import time
from urllib.parse import unquote_to_bytes

import pytest
from servers import ESCAPED_PASSWORD, Mosquitto

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.service.mqtt import outbox
from edge_tta.service.mqtt.address import Address, topic_level
from edge_tta.service.mqtt.outbox import Message, Outbox
from running import PATIENCE, Camera, Run, records, wait_for
from support import frames, write_images


@pytest.fixture
def run(batch_bundle, tmp_path, monkeypatch, caplog):
    """In this process, on twelve frames, each of them twice. Gives the run's answers."""
    caplog.set_level("INFO", "edge_tta")
    monkeypatch.setattr("edge_tta.service.mqtt.broker.LAST_WORDS", PATIENCE)
    images = write_images(tmp_path / "images", [each for each in frames(12) for _ in "12"])

    def run(url, name="gate"):
        log = tmp_path / "log"
        log.unlink(missing_ok=True)
        flags = "--mqtt", url, "--name", name, "--jsonl", log, "--threads", 1, "--method", "frozen"
        app(list(map(str, ("run", batch_bundle, images, *flags))), standalone_mode=False)
        return records(log.read_text())

    return run


def on(topic, heard):
    return [payload for each, payload in list(heard) if each == f"site/{topic}"]


def test_answers_go_out_when_they_change_over_tls(run, tmp_path, monkeypatch, caplog):
    with Mosquitto(tmp_path, tls=True) as broker, broker.listener() as heard:
        monkeypatch.setenv("BROKER", f"{broker.url}?ca={broker.certificate}")
        answers = run("env:BROKER", name="a/+/#")
        wait_for(lambda: on("availability", heard) == ["online", "offline"])
    level = "a%2F%2B%2F%23"
    changes = [next(same) for _, same in itertools.groupby(answers, lambda each: each["index"])]
    published = on(f"{level}/answer", heard)
    assert all(each.pop("time") == pytest.approx(time.time(), abs=600) for each in published)
    assert published == changes and 3 < len(changes) <= 12
    assert on(f"{level}/availability", heard) == ["online", "offline"]
    assert [status["active"] for status in on(f"{level}/status", heard)] == [False, None]
    assert [event["kind"] for event in on(f"{level}/event", heard)] == ["ended"]
    assert {topic.count("/") for topic, _ in heard} == {1, 2} and "hunter2" not in caplog.text


@pytest.mark.parametrize("fault", ["authority", "name", "password"])
def test_a_broker_that_fails_a_check_gets_nothing(fault, run, tmp_path, caplog):
    with Mosquitto(tmp_path, tls=True) as broker, broker.listener() as heard:
        trusting = f"{broker.url}?ca={broker.certificate}"
        url, message = {
            "authority": (broker.url, "signed certificate"),
            "name": (trusting.replace("127.0.0.1", "localhost"), "not valid for 'localhost'"),
            "password": (trusting.replace(ESCAPED_PASSWORD, "hunter2"), "Not authorized"),
        }[fault]
        assert len(run(url)) == 24
    assert heard == [] and message in caplog.text and "hunter2" not in caplog.text


def test_a_run_outlives_its_broker_and_leaves_a_will(batch_bundle, tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        Camera() as camera,
        Run(batch_bundle, camera.url, "--name", "gate", "--mqtt", broker.url) as run,
    ):
        with broker.listener("keeps its place") as heard:
            wait_for(
                lambda: on("gate/answer", heard) and "online" in on("gate/availability", heard)
            )
        broker.process.send_signal(signal.SIGSTOP)
        run.wait_for_answers(10)
        broker.process.send_signal(signal.SIGCONT)
        broker.stop()
        run.wait_for_log("Cannot reach the broker mqtt://***@127.0.0.1")
        run.wait_for_answers(5)
        before = time.time()
        camera.process.kill()
        run.wait_for_log("stopped giving frames")
        after = time.time()

        broker.start()
        with broker.listener("keeps its place") as heard:
            wait_for(lambda: on("gate/availability", heard)[-1:] == ["offline"])
            lost = wait_for(lambda: [e for e in on("gate/event", heard) if e["kind"] == "down"])[0]
            assert before - 3 < lost["time"] < after, "its own time, and not that of its delivery"

        broker.stop()
        broker.forget()
        broker.start()
        with broker.listener() as heard:
            wait_for(lambda: on("availability", heard) == ["online"] and on("gate/answer", heard))
            status = wait_for(lambda: on("gate/status", heard))[-1]
            assert (status["state"], status["since"]) == (
                "down",
                pytest.approx(lost["time"], abs=1),
            )
            assert (status["shifted"], status["active"]) == (None, None)
            with Camera(camera.port):
                wait_for(lambda: len(on("gate/answer", heard)) > 1)
                events = wait_for(lambda: on("gate/event", heard))
                assert "it is back after" in events[0]["reason"]
                run.process.kill()
            wait_for(lambda: on("availability", heard) == ["online", "offline"])
        with broker.listener() as heard:
            assert wait_for(lambda: on("availability", heard)) == ["offline"]
    assert "hunter2" not in run.log


def test_a_broker_that_never_speaks_holds_up_no_frame(run, monkeypatch, caplog):
    monkeypatch.setattr("edge_tta.service.mqtt.broker.LAST_WORDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert len(run(f"mqtt://127.0.0.1:{mute.getsockname()[1]}")) == 24
    assert "never reached" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_the_outbox_is_bounded_and_ends_on_each_topics_newest_state(seed, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_EVENTS", 30)
    monkeypatch.setattr(outbox, "MOST_STATES", 10)
    draw, box, given, sent = random.Random(seed), Outbox(), [], []
    for number in range(3000):
        topic = draw.choices(["event", "busy", "rare"], [20, 79, 1])[0]
        given.append(Message(topic, number, retain=topic != "event"))
        box.put(given[-1])
        assert len(box.waiting) <= 30 + 10 + 2 * 2
        if draw.random() < seed / 10:
            sent.append(box.waiting.popleft())
    sent += box.waiting
    assert {m.topic: m for m in sent} == {m.topic: m for m in given}
    for topic in "event", "busy", "rare":
        numbers = [m.payload for m in sent if m.topic == topic]
        assert numbers == sorted(numbers)
    assert sum(not m.retain for m in sent) + box.lost == sum(not m.retain for m in given)


def test_any_name_is_one_level_of_its_own():
    draw = random.Random(0)
    for _ in range(500):
        name = "".join(draw.choices("a/+#$%2F \0\nü\udcff\uffff", k=draw.randint(1, 6)))
        level = topic_level(name)
        assert level.isprintable() and not set(level) & set("/+#$")
        assert unquote_to_bytes(level) == os.fsencode(name)


@pytest.mark.parametrize(
    "url",
    [
        *("me:hunter2@127.0.0.1", "http://me:hunter2@127.0.0.1", "mqtt://me:hunter2", ""),
        *("mqtt://127.0.0.1:1/hunter2@127.0.0.1", "mqtt://127.0.0.1:1#hunter2@127.0.0.1"),
        *("mqtt://127.0.0.1/a/+", "mqtt://127.0.0.1/%23", "mqtt://127.0.0.1/$SYS"),
        *("mqtt://127.0.0.1?ca=file", "mqtts://127.0.0.1?ca=", "mqtts://127.0.0.1?verify=no"),
        "mqtt://a..b",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(EdgeTTAError, match="--mqtt") as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value)


def test_what_is_missing_is_named(run, tmp_path, monkeypatch):
    for file in tmp_path / "absent", tmp_path / "images" / "0.png":
        with pytest.raises(EdgeTTAError, match="Cannot read the certificates"):
            run(f"mqtts://127.0.0.1:1?ca={file}")
    monkeypatch.setitem(sys.modules, "paho.mqtt", None)
    with pytest.raises(EdgeTTAError, match=r"pip install '\.\[mqtt\]'"):
        run("mqtt://127.0.0.1:1")
