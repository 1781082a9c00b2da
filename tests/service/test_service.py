"""`edge-tta run` over restarts, power cuts, full disks and model updates."""

import json
import os
import resource
import shlex
import signal
import stat
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import safetensors.numpy

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from edge_tta.methods.parts.health import Cause
from edge_tta.service import report
from edge_tta.service.feed import Feed
from edge_tta.service.output import Output
from edge_tta.service.runner import Runner
from edge_tta.service.state_file import StateFile
from edge_tta.service.stop import Stop
from edge_tta.sources import SourceFrame, Stream
from running import PATIENCE, Camera, Run, records, wait_for
from support import (
    ROOT,
    assert_same_state,
    cli,
    contents,
    frames,
    learned_state,
    write_images,
    write_video,
)

HOUR = 3600


@pytest.fixture(autouse=True)
def workdir(batch_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tta").symlink_to(batch_bundle)
    write_images(tmp_path / "gate", frames(12))
    write_images(tmp_path / "yard", frames(7, seed=1))
    return tmp_path


@pytest.fixture
def run(workdir):
    """In this process, which spares each run the start of Python. Gives the run's answers."""

    def run(arguments):
        app(["run", *arguments.split(), "--threads", "1", "--jsonl", "log"], standalone_mode=False)
        answers = records((workdir / "log").read_text())
        (workdir / "log").unlink()
        return answers

    return run


def loaded(model, path, method="auto"):
    camera = model.adapter(method)
    camera.load(path)
    return camera


def test_each_source_is_answered_as_if_it_ran_alone(run):
    options = "--method tent --window 1 --lr 0.1"
    together = run(f"model.tta gate yard gate {options}")
    assert [r["source"] for r in together[:4]] == ["gate", "yard", "gate #2", "gate"]
    for name in ("gate", "yard"):
        assert [r for r in together if r["source"] == name] == run(f"model.tta {name} {options}")


def test_a_model_update_and_its_rollback_lose_nothing(run, workdir, batch_model, group_model):
    v1, v2 = ((m.engine.bundle.folder, m) for m in (batch_model, group_model))
    for folder, _ in (v1, v2, v1, v2, v1):
        (workdir / "model.tta").unlink()
        (workdir / "model.tta").symlink_to(folder)
        run("model.tta gate yard --method tent --window 5 --state-dir new/states")
    states = workdir / "new" / "states"
    assert len(list(states.glob("*.state"))) == 4
    for (_, model), runs in ((v1, 3), (v2, 2)):
        for name, stream in (("gate", frames(12)), ("yard", frames(7, seed=1))):
            unbroken = model.adapter("tent", window=5)
            for frame in stream * runs:
                unbroken(frame)
            (path,) = states.glob(f"*{name}-*.tent.{unbroken.manifest.identity[:12]}.state")
            assert_same_state(learned_state(loaded(model, path, "tent")), learned_state(unbroken))


def test_a_named_source_keeps_its_state_when_its_address_changes(run, workdir, batch_model):
    for source in ("gate", "yard"):
        assert run(f"model.tta {source} --name ../door --state-dir s")[0]["source"] == "../door"
    (path,) = workdir.rglob("*.state")
    assert path.parent.name == "s" and loaded(batch_model, path).stats.frames == 19


def test_a_state_that_cannot_be_used_is_left_untouched(run, workdir, batch_model, group_model):
    batch_model.adapter().save("damaged")
    whole = (workdir / "damaged").read_bytes()
    (workdir / "damaged").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    (workdir / "cut").write_bytes(whole[: len(whole) // 2])
    (workdir / "empty").touch()
    group_model.adapter().save("model")
    batch_model.adapter("tent").save("method")
    safetensors.numpy.save_file({}, "newer", {"format": "edge-tta-state", "version": "2"})
    before = contents(workdir)
    for name, message in {
        "damaged": "fails its checksum",
        "cut": "is damaged",
        "empty": "cut short",
        "model": "belongs to another model",
        "method": "saved by method tent",
        "newer": "Upgrade edge-tta",
    }.items():
        with pytest.raises(EdgeTTAError, match=message):
            run(f"model.tta gate --state {name}")
    done = cli("run", "model.tta", "gate", "--state", "damaged")
    assert (done.returncode, done.stdout) == (2, "")
    assert contents(workdir) == before


def test_two_processes_cannot_write_one_state(run, workdir, batch_model):
    (workdir / "alias").symlink_to("s")
    with Camera() as camera, Run("model.tta", camera.url, "--state", "s") as first:
        first.wait_for_answers()
        with pytest.raises(EdgeTTAError, match="in use by another process"):
            run("model.tta gate --state alias")
        with pytest.raises(EdgeTTAError, match="in use by another process"):
            batch_model.adapter().save("s")
    assert len(run("model.tta gate --state s")) == 12, "a killed run must not keep its lock"


def test_the_state_opens_after_every_kill(workdir):
    kills = os.environ.get("EDGE_TTA_KILLS", "40")
    write_video(workdir / "long.avi", frames(20) * 100)
    command = [sys.executable, ROOT / "tests" / "kill_runs.py", "model.tta", "long.avi", kills]
    left = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    )
    assert left["counts"] == sorted(left["counts"]) and left["counts"][-1] > 0
    assert left["mid_save"] > 0, "the kills must catch some saves half done"
    assert len(records((workdir / "log").read_text())) >= left["counts"][-1]
    assert len([*workdir.glob("s*"), *workdir.glob(".s*")]) <= 9  # with the list and its scratch


def test_a_save_is_on_disk_before_and_after_its_rename(batch_model, workdir, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (workdir / "s").exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    batch_model.adapter().save("s")
    assert synced == [(False, False), (True, True)]


def test_snapshots_reach_back_hours_and_days(batch_model, workdir, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    camera, (frame,) = batch_model.adapter("frozen"), frames(1)
    file = StateFile(workdir / "s", camera, interval=0)
    with file.held():
        for half_hours in range(1, 20 * 48):
            camera(frame)
            file.save()
            os.utime("s", (0, half_hours * HOUR / 2))
            if half_hours > 10 * 48 and half_hours % 7 == 0:
                counts = [loaded(batch_model, f"s.{n}", "frozen").stats.frames for n in range(1, 5)]
                hours = [(half_hours - count) / 2 for count in counts]
                assert hours[0] == 0.5 < hours[1] <= 1.5 < hours[2] <= 26 <= hours[3] <= 8 * 24 + 2
    assert sorted(path.name for path in workdir.glob("s*")) == ["s", "s.1", "s.2", "s.3", "s.4"]


def test_a_snapshot_rolls_back_and_replaces_no_other_file(run, workdir, batch_model, monkeypatch):
    def no_links(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", no_links)  # as on FAT
    (workdir / "s.2").write_text("notes")
    for _ in range(3):
        run("model.tta yard --state s")
    counts = [loaded(batch_model, name).stats.frames for name in ("s", "s.1", "s.3")]
    assert counts == [21, 14, 7] and (workdir / "s.2").read_text() == "notes"
    (workdir / "s").write_bytes(b"\0" * 100)
    with pytest.raises(EdgeTTAError, match=r"Restore an earlier snapshot, such as s\.1"):
        run("model.tta yard --state s")
    (workdir / "s").write_bytes((workdir / "s.1").read_bytes())
    run("model.tta yard --state s")
    assert loaded(batch_model, "s").stats.frames == 21


def test_only_a_states_own_snapshots_are_replaced(run, workdir, batch_model, monkeypatch, caplog):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    run("model.tta gate --state door")
    (workdir / "door").rename("door.2")  # a state that once had this very name
    run("model.tta gate --state door.1")
    for _ in range(2):
        run("model.tta yard --state door")
    assert "snapshots of" in caplog.text and "did not make door.1, door.2" in caplog.text
    run("model.tta gate --state door.3")  # a snapshot that has become a camera's state
    for _ in range(3):
        run("model.tta yard --state door")
    counts = [loaded(batch_model, f"door.{number}").stats.frames for number in range(1, 5)]
    assert counts == [12, 12, 7 + 12, 4 * 7]
    (workdir / "door").write_bytes(b"damaged")
    with pytest.raises(EdgeTTAError, match=r"such as door\.4"):
        run("model.tta yard --state door")


def test_a_state_folders_snapshots_need_no_list(run, workdir, batch_model):
    for _ in range(3):
        run("model.tta yard --state-dir s")
    paths = sorted((workdir / "s").iterdir())
    assert [loaded(batch_model, path).stats.frames for path in paths] == [21, 14, 7]


@pytest.mark.parametrize("links", [True, False])
def test_states_are_private_until_their_owner_says_otherwise(links, run, workdir, monkeypatch):
    def modes():
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in workdir.glob("s*")}

    if not links:
        monkeypatch.setattr(type(workdir), "hardlink_to", Mock(side_effect=PermissionError))
    (workdir / ".s.edge-tta-new").touch(0o666)  # as a kill leaves it
    for _ in range(2):
        run("model.tta yard --method sar --state s")
    assert modes() == {"s": 0o600, "s.1": 0o600}
    group = max([*os.getgroups(), os.getgid()]) if os.getuid() else 12345
    os.chown("s", -1, group)
    (workdir / "s").chmod(0o640)
    run("model.tta yard --method sar --state s")
    assert (modes()["s"], (workdir / "s").stat().st_gid, modes()["s.2"]) == (0o640, group, 0o600)


def test_a_full_disk_is_reported_and_the_run_goes_on(batch_model, workdir):
    with Camera() as camera, Run("model.tta", camera.url, "--state", "s", "--save-every", 0) as run:
        wait_for((workdir / "s").exists)
        room = resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (100, room[1]))
        run.wait_for_log("Cannot save the state")
        before = loaded(batch_model, "s").stats.frames
        run.wait_for_answers(10)
        assert loaded(batch_model, "s").stats.frames == before
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, room)
        run.wait_for_log("Saved the state to s again")
        assert run.stop(signal.SIGTERM)[0] == 0
    assert run.log.count("Cannot save the state") == 1
    assert loaded(batch_model, "s").stats.frames == len(run.records)


def test_a_log_that_fills_its_disk_keeps_whole_lines_and_fails_at_the_end(workdir):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))

    done = cli("run", "model.tta", "gate", "--jsonl", "log", preexec_fn=limit)
    kept = len(records((workdir / "log").read_text()))
    assert 0 < kept < 12 and "answered 12" in done.stderr
    assert done.returncode == 2 and f"error: {12 - kept} answers could not be" in done.stderr


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        (b'{"frame": 0}\n{"frame": 1, "ind', [0]),
        (b'{"frame": 0}\n\0\0\0\0\0\0\0\0\0\0\0\0\0', [0]),
        (b'{"frame": 0}\n{"frame": 1}', [0, 1]),
        (b'{"fra', []),
    ],
)
def test_a_log_is_mended_after_a_power_cut(found, kept, workdir):
    (workdir / "log").write_bytes(found)
    output = Output(workdir / "log", Stop())
    output.write('{"frame": 9}')
    output.close()
    assert [record["frame"] for record in records((workdir / "log").read_text())] == [*kept, 9]


def test_a_rotated_log_is_begun_again(workdir):
    output = Output(workdir / "log", Stop())
    output.write('{"frame": 0}')
    (workdir / "log").rename("log.1")
    output.write('{"frame": 1}')
    output.close()
    assert [records((workdir / name).read_text()) for name in ("log.1", "log")] == [
        [{"frame": 0}],
        [{"frame": 1}],
    ]


def test_ctrl_c_ends_a_run_whose_reader_has_stopped_reading(workdir, batch_model):
    write_video(workdir / "long.avi", frames(20) * 250)
    arguments = "-m edge_tta run model.tta long.avi --jsonl - --state s --save-every .1 --threads 1"
    with subprocess.Popen([sys.executable, *arguments.split()], stdout=subprocess.PIPE) as process:

        def is_blocked():
            before = (workdir / "s").stat().st_mtime_ns
            time.sleep(0.7)
            return (workdir / "s").stat().st_mtime_ns == before

        try:
            wait_for((workdir / "s").exists)
            wait_for(is_blocked)
            process.send_signal(signal.SIGINT)
            assert process.wait(2) == 0
        finally:
            process.kill()
    assert loaded(batch_model, "s").stats.frames < 5000


def test_ctrl_c_during_start_up_prints_nothing():
    at_the_first_slow_import = (
        "import signal, sys\n"
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] == 'numpy'"
        " and signal.raise_signal(signal.SIGINT))\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job ignores it
    )
    with Run("model.tta", "gate", setup=at_the_first_slow_import) as run:
        assert (run.wait(), run.log, run.records) == (-signal.SIGINT, "", [])


def test_a_log_whose_reader_has_gone_costs_no_answer():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "edge_tta", "run", "model.tta", "gate", "--threads", "1"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=writing, timeout=PATIENCE)
    os.close(writing)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 12)


def test_each_event_is_logged_once_with_the_frame_of_its_answer(batch_model, caplog):
    caplog.set_level("INFO", "edge_tta")
    camera, lines = batch_model.adapter("tent", window=1, reset="periodic", period=2), []
    for frame in frames(6):  # an earlier run's events are no news
        camera(frame)
    feed = Feed("gate", Stream(map(SourceFrame, frames(100)), 100), camera, None)
    Runner([feed], lambda *sent: lines.append(report.record(*sent, False)), Stop()).run()
    assert caplog.messages == [
        f"gate, frame {frame}: reset ({Cause.PERIOD.text})." for frame in range(1, 100, 2)
    ]
    assert {(line["shifted"], line["active"]) for line in lines} == {(None, True)}
    summary = "".join(report.summary(feed, compared=False))
    assert f"Adaptation active: {camera.stats.health.reason}" in summary


def test_a_shift_is_reported_in_the_answers_the_log_and_the_summary(run, workdir, caplog):
    caplog.set_level("INFO", "edge_tta")
    write_images(workdir / "dusk", frames(150) + [frame // 8 for frame in frames(150, seed=1)])
    answers = run("model.tta dusk")
    assert (answers[149]["shifted"], answers[149]["active"]) == (False, False)
    assert (answers[-1]["shifted"], answers[-1]["active"]) == (True, True)
    first = next(answer["frame"] for answer in answers if answer["shifted"])
    assert caplog.text.count(": shifted (") == 1 and f"frame {first - 1}: shifted (" in caplog.text
    assert "Input shifted: yes" in caplog.text


def test_the_systemd_unit_runs(workdir, batch_model, monkeypatch):
    unit = (ROOT / "examples" / "edge-tta.service").read_text().replace("\\\n", " ")
    (command,) = (line for line in unit.splitlines() if line.startswith("ExecStart="))
    places = {"${BUNDLE}": "model.tta", "%S/": "", "%L/": "", "8080": "0"}
    for name, value in places.items():
        command = command.replace(name, value)
    assert "$" not in command, "the source's password must stay off the command line"
    monkeypatch.setenv("SOURCE", "gate")
    (workdir / "edge-tta").mkdir()
    app([*shlex.split(command)[1:], "--threads", "1"], standalone_mode=False)
    (state,) = workdir.glob("edge-tta/*.state")
    (log,) = workdir.glob("edge-tta/*.jsonl")
    assert loaded(batch_model, state).stats.frames == len(records(log.read_text())) == 12
