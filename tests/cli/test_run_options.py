"""`--roi`, `--fps`, `--top`, and a method's options."""

import itertools
import json
import math
import time
from collections import Counter

import av
import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.service.feed import Feed
from edge_tta.sources import Region, SourceFrame, Stream, prepare_source
from edge_tta.sources.status import Status
from running import Camera, records
from support import frames, write_images

LEARNING = "--method tent:window=2,lr=0.1"


@pytest.fixture
def run(batch_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "images", frames(6, side=48))

    def run(arguments):
        log = tmp_path / "log"
        log.unlink(missing_ok=True)
        flags = *arguments.split(), "--threads", "1", "--jsonl", "log"
        app(["run", str(batch_bundle), *flags], standalone_mode=False)
        return records(log.read_text())

    return run


def lossless(path, images, rate=30):
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", rate)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = "bgr0"
        for image in images:
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            file.mux(stream.encode(picture))
        file.mux(stream.encode())
    return path


def gist(answers, source=None):
    return [(a["index"], a["confidence"]) for a in answers if source in (None, a["source"])]


def test_a_region_gives_the_answers_of_a_video_cropped_beforehand(run):
    images = frames(20, side=64)
    lossless("whole.mkv", images)
    lossless("cut.mkv", [image[9:39, 21:64] for image in images])
    cut, whole = gist(run(f"cut.mkv {LEARNING}")), gist(run(f"whole.mkv {LEARNING}"))
    assert gist(run(f"whole.mkv --roi 21,9,43,30 {LEARNING}")) == cut != whole
    each = run(f"whole.mkv whole.mkv --roi all --roi 21,9,43,30 {LEARNING}")
    assert (gist(each, "whole.mkv"), gist(each, "whole.mkv #2")) == (whole, cut)
    both = run(f"whole.mkv whole.mkv --roi 21,9,43,30 {LEARNING}")
    assert gist(both, "whole.mkv") == gist(both, "whole.mkv #2") == cut


@pytest.mark.parametrize("names", ["", "--name gate"])
def test_each_region_has_a_state_of_its_own(names, run, tmp_path, batch_model):
    for roi in "", "--roi 0,0,20,20", "--roi 9,9,20,20", "--roi 0,0,20,20", "--roi all", "":
        run(f"images {names} {roi} --state-dir states")
    counts, camera = [], batch_model.adapter()
    for path in (tmp_path / "states").glob("*.state"):
        camera.load(path)
        counts.append(camera.stats.frames)
    assert sorted(counts) == [6, 12, 18]


def test_a_region_follows_a_cameras_resolution_but_not_its_shape(batch_model):
    def show(height, width):
        answer = feed.predict(SourceFrame(np.zeros((height, width, 3), np.uint8), arrived=0), False)
        return answer and answer.region, feed.status.state

    region = Region(16, 9, 32, 27)
    feed = Feed("gate", Stream(iter(()), None), batch_model.adapter("frozen"), None, region)
    assert show(36, 64) == (region, "live")
    assert show(54, 96) == (Region(24, 14, 48, 40), "live")
    assert show(96, 96) == (None, "unusable") and "64 x 36 to 96 x 96" in feed.status.reason
    assert show(36, 64) == (region, "live")
    assert [event.kind for event in feed.take_news()] == ["unusable", "live"]


@pytest.mark.parametrize("late", [False, True])
def test_a_camera_too_small_for_its_region_ends_only_a_run_that_is_starting(late, batch_model):
    stream = Stream(iter(()), None, status=Status("waiting"))
    stream.changes += [Status("waiting", "refused")] * late + [Status("live", "it came")]
    feed = Feed("gate", stream, batch_model.adapter("frozen"), None, Region(0, 0, 17, 16))
    feed.take_news()
    frame = SourceFrame(frames(1)[0], arrived=0)
    if late:
        assert feed.predict(frame, False) is None and "16 x 16" in feed.status.reason
    else:
        with pytest.raises(EdgeTTAError, match="16 x 16"):
            feed.predict(frame, False)


def test_a_rescaled_region_stays_inside_its_frame():
    random = np.random.default_rng(0)
    for _ in range(300):
        before, after = ((16 * k, 9 * k) for k in random.integers(1, 40, 2).tolist())
        x, y = (int(random.integers(side)) for side in before)
        sides = (int(random.integers(1, room + 1)) for room in (before[0] - x, before[1] - y))
        region = Region(x, y, *sides).rescaled(before, after)
        assert region.crop(np.empty(after[::-1]), "").shape == (region.height, region.width)


def test_fps_2_gives_two_answers_for_each_second_of_a_file(run):
    images = frames(120)
    lossless("clip.mkv", images)
    lossless("thin.mkv", images[::15])
    answers = run(f"clip.mkv --fps 2 {LEARNING}")
    assert len(answers) == 8 and gist(answers) == gist(run(f"thin.mkv {LEARNING}"))


@pytest.mark.parametrize(("rate", "fps"), [(30, 7), (25, 20), (30, 30), (24, 60), (30, 0.5)])
def test_any_rate_is_kept_in_each_second(rate, fps, tmp_path):
    clip = lossless(str(tmp_path / "clip.mkv"), frames(1) * 4 * rate, rate)
    stream = prepare_source(clip, fps=fps)
    seconds = Counter(int(frame.time) for frame in stream.frames)
    assert seconds == dict.fromkeys(range(0, 4, math.ceil(1 / fps)), math.ceil(min(fps, rate)))
    assert stream.length == seconds.total()


def test_a_live_source_is_thinned_by_the_clock():
    with Camera() as camera:
        stream, start = prepare_source(camera.url, fps=4), time.monotonic()
        numbers = [Camera.number_of(f.image) for f in itertools.islice(stream.frames, 6)]
        seconds = time.monotonic() - start
        stream.close()
    assert seconds > 4 / 4 - 0.01 and np.ptp(numbers) > 10 and stream.dropped < 5


def test_top_gives_the_best_classes(run, batch_model, batch_bundle, capfd):
    camera, answers = batch_model.adapter("frozen"), run("images --method frozen --top 3")
    for answer, image in zip(answers, frames(6, side=48), strict=True):
        best = sorted(enumerate(camera(image).probabilities), key=lambda pair: -pair[1])[:3]
        shown = [(each["index"], each["confidence"]) for each in answer["top"]]
        np.testing.assert_allclose(shown, best, atol=1e-5)
    assert len(run("images --top 99 --shadow")[0]["adapted"]["top"]) == 10
    app(["run", str(batch_bundle), "images", "--top", "3"], standalone_mode=False)
    cells = capfd.readouterr().out.splitlines()[0].split("\t")
    assert cells[1:10:3] == [str(each["index"]) for each in answers[0]["top"]]


def test_a_methods_options_are_the_librarys(run, batch_model):
    camera = batch_model.adapter("tent", window=1, lr=0.2, reset="periodic", period=3, smooth=2)
    expected = [(r.index, round(r.confidence, 6)) for r in map(camera, frames(6, side=48))]
    assert gist(run("images --method tent:lr=0.2,reset=periodic,period=3,smooth=2 --window 1")) == (
        expected
    )


def test_profile_takes_a_region_and_a_methods_options(batch_bundle, capsys):
    command = ["profile", str(batch_bundle), "--frames", "5", "--threads", "1", "--json"]
    app([*command, "--method", "tent:window=2", "--roi", "600,0,40,40"], standalone_mode=False)
    report = json.loads(capsys.readouterr().out)
    assert (report["method"], report["stats"]["updates"]) == ("tent", 4)
    with pytest.raises(EdgeTTAError, match="640 x 480"):
        app([*command, "--roi", "600,0,41,40"], standalone_mode=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--roi 40,0,9,48", "outside the 48 x 48 frame of images/0.png"),
        ("--roi 0,1,48,48", "outside the 48 x 48 frame"),
        ("--roi 0,0,0,5", "takes X,Y,W,H"),
        ("--roi -1,0,5,5", "takes X,Y,W,H"),
        ("--roi 0.1,0.1,0.5,0.5", "takes X,Y,W,H"),
        ("--roi 0,0,5,5 --roi all", "2 regions for 1 sources"),
        ("--fps 0", "above 0"),
        ("--fps nan", "above 0"),
        ("--method tent:speed=2", "Unknown option 'speed'"),
        ("--method tent:lr", "lr must be"),
        ("--method tent:lr=0.1,lr=0.2", "sets lr twice"),
        ("--method tent:lr=0.1 --lr 0.2", "both set lr"),
    ],
)
def test_bad_options_are_refused(flags, message, run):
    with pytest.raises(EdgeTTAError, match=message):
        run(f"images {flags}")
