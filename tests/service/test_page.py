"""The live page, as an operator sees it in headless Chromium."""

import dataclasses
import math
import os
import re
import signal
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import edge_tta
from detectors import bundle, scene
from edge_tta.service.dashboard import Dashboard
from edge_tta.service.feed import Feed
from edge_tta.service.server import serving
from edge_tta.service.write_failures import WriteFailures
from edge_tta.sources import Region, SourceFrame, Stream
from edge_tta.sources.status import Status
from running import Camera, Run, free_port, program, scrape, wait_for
from support import export_module, frames

HTML = "<img src=x onerror=document.title=1><b>&amp;"
LAPTOP, PHONE = (1280, 720), (360, 640)
FIRST, SECOND = "#source-0", "#source-1"
SPANS = {"minutes": "5 min ago", "day": "24 h ago", "month": "30 days ago"}


class Page:
    def __init__(self, driver):
        self.driver, self.script = driver, driver.execute_script

    def open(self, url):
        self.resize(LAPTOP)
        self.driver.get(url)
        wait_for(lambda: self.count(".source"))

    def resize(self, size):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def each(self, selector, expression):
        """Only what is displayed, and all at one moment."""
        nodes = "[...document.querySelectorAll(arguments[0])].filter(n => n.checkVisibility())"
        return self.script(f"return {nodes}.map(n => {expression})", selector)

    def text(self, selector):
        return "\n".join(self.each(selector, "n.innerText ?? n.textContent"))

    def count(self, selector):
        return len(self.each(selector, "1"))

    def places(self, selector):
        sides = "['left', 'top', 'right', 'bottom'].map(side => n.getBoundingClientRect()[side])"
        return self.each(selector, sides)

    def shows(self, selector, pattern):
        return wait_for(lambda: re.search(pattern, self.text(selector)))

    def looks_old(self, card):
        faded = self.each(f"{card} .frame, {card} .answers", "getComputedStyle(n).opacity < 1")
        return faded == [True, True] and self.text(f"{card} .stamp").startswith("Old picture")

    def choose(self, span):
        self.driver.find_element(By.CSS_SELECTOR, f"[data-span={span}]").click()
        self.shows(".chart", SPANS[span])

    def seconds_of_day(self, selector):
        """Of the first clock time there, in UTC."""
        hours, minutes, seconds = map(int, self.shows(selector, r"(\d\d):(\d\d):(\d\d)").groups())
        return 3600 * hours + 60 * minutes + seconds


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium-browser")
    for flag in [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-dev-shm-usage"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "UTC"})
        yield driver


@pytest.fixture
def page(browser):
    browser.get_log("browser")
    yield Page(browser)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


class Site:
    """A run that began an hour ago, whose frames and states a test gives by hand."""

    def __init__(self, cameras, region=None, shadow=False):
        began = Status("live", since=time.monotonic() - 3600)
        self.feeds = {
            name: Feed(name, Stream(iter(()), None, status=began), camera, None, region)
            for name, camera in cameras.items()
        }
        task = next(iter(cameras.values())).manifest.task
        facts = {"model": "tiny", "method": "auto", "device": "cpu", "task": task}
        facts["serving"] = "frozen" if shadow else "adapted"
        self.failures, self.port = WriteFailures("Writing again."), free_port()
        self.dashboard = Dashboard(list(self.feeds.values()), facts, {"state": [self.failures]})
        self.url, self._clock = f"http://127.0.0.1:{self.port}/", 0

    def film(self, name, images):
        """A quarter of a second apart, by the source's clock."""
        feed = self.feeds[name]
        for image in images:
            self._clock += 0.25
            answer = feed.predict(SourceFrame(image, time=self._clock), with_frozen=True)
            feed.learn()
            self.dashboard.note(feed, answer, self._attend(feed))

    def enter(self, name, state, ago=0):
        feed, since = self.feeds[name], time.monotonic() - ago
        if feed.latest and state != "live":
            feed.latest = dataclasses.replace(feed.latest, at=since)
        feed.stream.changes.append(Status(state, f"it is {state}", since))
        self._attend(feed)

    def _attend(self, feed):
        news = feed.take_news()
        feed.attended = time.monotonic() + 3600  # however slow the test, the run is not stuck
        return news


@pytest.fixture
def site():
    with ExitStack() as held:

        def serve(*arguments, **options):
            site = Site(*arguments, **options)
            held.enter_context(serving("127.0.0.1", site.port, site.dashboard))
            return site

        yield serve


def is_near(seconds_of_day, unix):
    return abs(math.remainder(seconds_of_day - unix, 86400)) < 5


def test_an_outage_a_return_and_a_restart_in_another_order(page, batch_bundle):
    port = free_port()
    with ExitStack() as held:
        gate, yard = held.enter_context(Camera()), held.enter_context(Camera(height=96))
        names = "--name", "gate", "--name", "yard"
        flags = "--serve", port, "--fps", 5, "--method", "frozen", "--shadow"
        run = held.enter_context(Run(batch_bundle, gate.url, yard.url, *names, *flags))
        page.open(run.page)
        wait_for(lambda: page.each("img", "n.naturalHeight") == [64, 96])
        page.shows("#headline", "✓ Both sources are running")
        assert "frozen on cpu · shadow mode" in page.text("#facts")

        yard.process.kill()
        lost = time.time()
        page.shows(f"{SECOND} .state", r"✕ Down for [2-9] s|Down for \d\d")
        assert page.looks_old(SECOND) and not page.looks_old(FIRST)
        assert page.driver.title == "✕ Down: yard · edge-tta"
        assert is_near(page.seconds_of_day(f"{SECOND} .notice"), lost)

        held.enter_context(Camera(yard.port, height=96))
        returned = time.time()
        wait_for(lambda: not page.count(f"{SECOND}.old"))
        rows = page.text(f"{SECOND} .events .kind").splitlines()
        assert rows[:2] == ["Running", "Down"] and page.driver.title.startswith("✓")
        back = page.seconds_of_day(f"{SECOND} .events li:nth-child(1)")
        assert -2 < math.remainder(back - returned, 86400) <= 5
        assert is_near(page.seconds_of_day(f"{SECOND} .events li:nth-child(2)"), lost)
        for span in SPANS:
            page.choose(span)
            assert page.count(f"{SECOND} .chart .outage") >= 1

        assert run.stop(signal.SIGINT)[0] == 0
        page.shows("#headline", "✕ The run does not answer")
        assert page.looks_old(FIRST) and page.looks_old(SECOND)
        assert "does not answer" in page.driver.title
        assert set(page.text(".chip").splitlines()) == {"? State unknown", "? Health unknown"}

        gate = held.enter_context(Camera())  # and the yard's stays away
        sources = f"http://127.0.0.1:{free_port()}/", gate.url, *names[2:], *names[:2]
        held.enter_context(Run(batch_bundle, *sources, *flags))
        page.shows(f"{FIRST} .cause", "refused")
        wait_for(lambda: page.each(f"{SECOND} img", "n.naturalHeight") == [64])
        assert page.text(".name") == "yard\ngate" and not page.count(f"{SECOND}.old")
        assert not page.count(f"{FIRST} img, {FIRST} .answers")
        assert page.text(f"{FIRST} .stamp") == "No picture in this run"
        assert page.text(f"{FIRST} .input") == "? Health unknown"
        assert page.text(f"{FIRST} .events .kind") == "No picture yet"
        assert not page.count(f"{SECOND} .chart .outage"), "a first connection is no outage"


def test_a_source_that_gives_no_frames_looks_old_and_is_on_the_first_screen(
    page, site, batch_model
):
    run = site({"gate": batch_model.adapter(), "yard": batch_model.adapter()})
    for name in run.feeds:
        run.film(name, frames(150))
    page.open(run.url)
    assert page.text(".input").splitlines() == ["✓ Picture normal"] * 2
    for state, ago, words in [
        ("stalled", 300, "✕ Stalled for 5 min"),
        ("down", 240, "✕ Down for 4 min"),
        ("unusable", 180, "✕ Wrong size for 3 min"),
        ("ended", 120, "■ Ended 2 min ago"),
    ]:
        run.enter("yard", state, ago)
        page.shows(f"{SECOND} .state", words)
        assert page.looks_old(SECOND) and not page.looks_old(FIRST)
        assert page.text(f"{SECOND} .stamp") == f"Old picture, from {ago // 60} min ago"
        assert page.text(f"{SECOND} .chip") == f"{words}\n? Health unknown"
        assert page.text(f"{SECOND} .served") == "last served" and page.text(f"{SECOND} .advice")
        assert is_near(page.seconds_of_day(f"{SECOND} .what"), time.time() - ago)
        assert f"yard: {words[2:]}" in page.text("#summary") and "gate" not in page.text("#summary")
        assert page.driver.title[0] == words[0]
        for size in PHONE, LAPTOP:
            page.resize(size)
            assert page.places("#summary")[0][3] < size[1] / 2
            assert page.script("return document.documentElement.scrollWidth") <= size[0]

    run.enter("yard", "live")
    page.shows(f"{SECOND} .state", "Running")
    assert page.looks_old(SECOND), "until it gives a frame"
    run.failures.report("The disk is full.")
    page.shows("#summary", "not being saved(.|\n)*The disk is full")
    for feed in run.feeds.values():
        feed.attended = time.monotonic() - 60
    page.shows("#headline", "The run is stuck")
    assert page.looks_old(FIRST)


def test_a_run_that_falls_silent_looks_old_until_it_answers_again(page, site, batch_model):
    run = site({"gate": batch_model.adapter("frozen")})
    run.film("gate", frames(1))
    page.open(run.url)
    with run.dashboard.viewers_lock:  # no refusal, as from a device that lost its power
        page.shows("#summary", r"does not answer\s+Last heard at")
        assert page.looks_old(FIRST)
    page.shows("#headline", "✓ Running")
    assert not page.looks_old(FIRST)


def test_a_short_outage_is_a_gap_in_every_span_and_a_reload_keeps_the_span(page, site, batch_model):
    run = site({"gate": batch_model.adapter("frozen")})
    run.enter("gate", "down", ago=150)
    run.enter("gate", "live", ago=90)
    run.film("gate", frames(1))
    page.open(run.url)
    for span, seconds in zip(SPANS, (300, 86400, 30 * 86400), strict=True):
        page.choose(span)
        (left, _, right, _), *_, lowest = page.places(".chart .lane")
        ((start, top, end, bottom),) = page.places(".chart .outage")
        ago = 60 + time.monotonic() - run.feeds["gate"].status.since
        assert start == pytest.approx(right - (right - left) * ago / seconds, abs=15)
        assert end - start == pytest.approx(max((right - left) * 60 / seconds, 5), abs=1)
        assert top < page.places(".curve.frozen")[0][1] and bottom >= lowest[3]
    page.driver.refresh()
    page.shows(".chart", SPANS["month"])
    assert page.text("[aria-pressed=true]") == "30 days"


def test_a_selected_event_stays_selected_as_others_come(page, site, batch_model):
    run = site({"gate": batch_model.adapter("frozen")})
    run.enter("gate", "down", ago=60)
    page.open(run.url)
    page.script("getSelection().selectAllChildren(document.querySelector('.events li'))")
    selected = page.script("return getSelection().toString()")
    run.enter("gate", "live")
    page.shows(".events", "Running")
    assert "It is down" in selected == page.script("return getSelection().toString()")


def test_a_covered_lens_is_a_warning_and_a_metric(page, site, batch_model):
    run = site({"gate": batch_model.adapter()})
    run.film("gate", [*frames(2, side=96), *[np.full((96, 96, 3), 9, np.uint8)] * 16])
    page.open(run.url)
    assert re.fullmatch(r"⚠.? Covered for \d+ s\n\? Health unknown", page.text(".chip"))
    assert "Uncover or clean the lens" in page.text(".notice") and "Running" not in page.text(
        "body"
    )
    assert "Covered: gate" in page.driver.title and page.count(".cell.covered") == 1
    assert scrape(run.url)["edge_tta_covered", "gate"] == 1
    run.film("gate", frames(8, side=96))
    page.shows(".state", "✓ Running")
    assert not page.count(".notice") and scrape(run.url)["edge_tta_covered", "gate"] == 0


def test_served_is_on_the_answer_that_was_served(page, site, batch_model):
    run = site({"gate": batch_model.adapter(), "yard": batch_model.adapter("frozen")})
    run.film("yard", frames(1))
    run.film("gate", frames(150))
    page.open(run.url)
    assert page.count(".frozen .served") == page.count(".served") == 2
    assert page.text(".adapted .label").splitlines() == ["Not in use for this frame"] * 2

    run.film("gate", [frame // 8 for frame in frames(150, seed=1)])
    page.shows(f"{FIRST} figcaption", "Frame 299")
    assert page.text(f"{FIRST} .adapted .served") == "served"
    result = run.feeds["gate"].latest.result
    assert not np.allclose(result.logits, result.frozen.logits) and page.count(".served") == 2
    assert page.text(f"{FIRST} .adapted .confidence") == f"{result.confidence:.0%}"
    assert "gate: Picture unusual, and being corrected" in page.text("#summary")
    assert "check the lens" in page.text(".events")

    stats = run.feeds["gate"].stats
    health = dataclasses.replace(stats.health, agreement=0.85, frozen_agreement=0.6)
    run.feeds["gate"].stats = dataclasses.replace(stats, health=health)
    page.shows(".agreement", "About 85% .* as in good conditions. Without adapting, about 60%")


@pytest.mark.parametrize(
    ("size", "region"), [((120, 240), None), ((900, 700), Region(350, 200, 340, 300))]
)
def test_boxes_and_the_region_lie_on_what_they_mark(size, region, page, site):
    truth = {"red": (20, 30, 70, 80), "blue": (150, 50, 210, 100)}
    if region:
        truth = {"red": (400, 260, 500, 380), "blue": (540, 300, 660, 470)}
    camera = edge_tta.load(bundle("yolox"), threads=1).adapter("frozen")
    run = site({"gate": camera}, region)
    run.film("gate", [scene(truth, size)])
    page.open(run.url)
    assert page.text(".frozen .label") == "1 red, 1 blue"
    assert page.text(".tag") == "blue 70%\nred 90%"
    hide_tags = "document.styleSheets[0].insertRule('.tag { visibility: hidden }')"
    page.script(hide_tags)  # they would cover some of what is marked
    for screen in LAPTOP, PHONE:
        page.resize(screen)
        png = np.frombuffer(page.driver.get_screenshot_as_png(), np.uint8)
        shot, marked = cv2.imdecode(png, cv2.IMREAD_COLOR), page.places(".box")
        left, top, right, bottom = map(round, page.places(".screen")[0])
        for channel, box in zip((0, 2), marked, strict=True):  # blue, and then red
            pixels = shot[top:bottom, left:right]
            rows, columns = np.nonzero((pixels[..., channel] > 200) & (pixels[..., 1] < 60))
            painted = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert box == pytest.approx(np.add(painted, (left, top) * 2).tolist(), abs=8)
        left, top, right, bottom = page.places("img")[0]
        zoom = (right - left) / size[1]
        assert (bottom - top) / size[0] == pytest.approx(zoom, rel=0.01)
        outlines = [np.multiply((350, 200, 690, 500), zoom) + (left, top) * 2] if region else []
        assert page.places(".region") == [pytest.approx(each, abs=1) for each in outlines]

    run.film("gate", [scene({}, size)])
    page.shows(".frozen .label", "Nothing found")
    assert not page.count(".box")
    heights = [top for _, top, _, _ in page.places(".chart .grid")]
    curve = page.places(".curve.frozen")[0][1]
    assert (heights[0] - curve) / (heights[0] - heights[2]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("kind", "words", "empty"),
    [
        ("multilabel", r"(red|blue) \d+%, (red|blue) \d+%", "No label applies"),
        ("raw", r"masks: \[1, 3, 64, 96\]\nboxes: \[3, 4\]", "masks"),
    ],
    ids=["multilabel", "raw"],
)
def test_labels_and_raw_outputs_are_named(kind, words, empty, page, site):
    run = site({"gate": edge_tta.load(bundle(kind), threads=1).adapter("frozen")})
    run.film("gate", [scene({"red": (20, 30, 70, 80), "blue": (100, 50, 150, 100)})])
    page.open(run.url)
    assert re.fullmatch(words, page.text(".frozen .label")) and not page.count(".box, .meter")
    run.film("gate", [scene({})])
    page.shows("figcaption", "Frame 1")
    assert page.text(".frozen .label").startswith(empty)

    feed = run.feeds["gate"]
    failed = dataclasses.replace(feed.latest.result, answered=False, frozen=None)
    feed.latest = dataclasses.replace(feed.latest, result=failed)
    page.shows(".frozen .label", "No answer")
    assert page.driver.title == "✕ No answer: gate · edge-tta"


def test_shadow_mode_serves_the_frozen_answer_and_html_stays_text(page, site, batch_net, tmp_path):
    labels = [f"{HTML}{index}" for index in range(10)]
    model = edge_tta.load(export_module(batch_net, tmp_path / "m.tta", labels=labels), threads=1)
    camera = model.adapter("tent", window=1, lr=0.1, reset="periodic", period=25)
    run = site({HTML: camera}, shadow=True)
    run.film(HTML, frames(40, side=48))
    feed = run.feeds[HTML]
    result = feed.latest.result
    feed.latest = dataclasses.replace(feed.latest, file=tmp_path / f"{HTML}.png")
    feed.stream.changes.append(Status("down", HTML))
    run.enter(HTML, "down")
    run.failures.report(HTML)
    page.open(run.url)
    assert page.text(".frozen .label") == result.frozen.label != result.label
    assert page.text(".adapted .label") == result.label
    assert page.count(".frozen .served") == page.count(".served") == 1
    assert page.count("line.reset") == 1 and "Started afresh" in page.text(".events")
    for part in ".name", "figcaption", ".events", "#troubles a", "#troubles span":
        assert HTML in page.text(part)
    assert page.driver.title == f"✕ Down: {HTML} · edge-tta"
    assert page.script("return document.querySelectorAll('b, img').length") == 1
    loaded = page.script("return performance.getEntries().map(e => e.name)")
    assert {urlsplit(name).netloc for name in loaded} - {""} == {urlsplit(run.url).netloc}
