"""The edge-tta command, run as a user runs it."""

import functools
import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from edge_tta import EdgeTTAError
from edge_tta.cli.commands import app
from running import records
from support import (
    ROOT,
    cli,
    contents,
    frames,
    imported_packages,
    write_images,
    write_video,
)

TINY_MODEL = ROOT / "tests" / "fixtures" / "tiny.onnx"


@pytest.fixture
def workdir(batch_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tta").symlink_to(batch_bundle)
    (tmp_path / "tiny.onnx").write_bytes(TINY_MODEL.read_bytes())
    (tmp_path / "empty").mkdir()
    write_images(tmp_path / "images", frames(12))
    write_video(tmp_path / "clip.avi", frames(20, side=32))
    return tmp_path


def test_export_then_inspect_then_run(workdir):
    labels = ["[red]<b>", 'say "hi"', "\x1b[2Jwipe"]
    (workdir / "labels.json").write_text(json.dumps(labels))
    flags = "--mean 0.5,0.5,0.5 --std 0.5 --crop 1 --labels labels.json --calibrate clean"
    write_images(workdir / "clean", frames(16))
    done = cli("export", "tiny.onnx", "-o", "new.tta", *flags.split(), python=["-X", "importtime"])
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "torch" not in imported_packages(done.stderr)

    facts = json.loads(cli("inspect", "new.tta", "--json").stdout)
    assert (facts["labels"], facts["calibration_frames"]) == (labels, 16)
    assert facts["preprocessing"]["std"] == [0.5] * 3 and facts["preprocessing"]["stretch"]
    assert "[red]<b>" in cli("inspect", "new.tta").stdout
    lines = cli("run", "new.tta", "images", "--method", "frozen").stdout
    assert "\\x1b[2Jwipe" in lines and "\x1b" not in lines


def test_run_gives_the_librarys_answers_without_torch_or_onnx(workdir, batch_model):
    arguments = "run model.tta images --method eata --window 2 --jsonl -".split()  # noqa: SIM905
    done = cli(*arguments, python=["-X", "importtime"])
    packages = imported_packages(done.stderr)
    assert "onnxruntime" in packages and not packages & {"torch", "onnx", "onnx_ir", "triton"}
    camera = batch_model.adapter("eata", window=2)
    assert records(done.stdout) == [
        {
            "frame": number,
            "index": result.index,
            "label": result.label,
            "confidence": pytest.approx(result.confidence, abs=1e-5),
            "file": os.path.join("images", f"{number}.png"),  # noqa: PTH118
            "source": "images",
            "shifted": None,
            "active": True,
        }
        for number, result in enumerate(map(camera, frames(12)))
    ]


def test_state_and_log_carry_on_across_runs(workdir, batch_model):
    for limit in (5, 100):
        arguments = ["--state", "s", "--jsonl", "log", "--max-frames", limit]
        done = cli("run", "model.tta", "clip.avi", *arguments)
        assert (done.returncode, done.stdout) == (0, "")
    assert [r["frame"] for r in records((workdir / "log").read_text())] == [*range(5), *range(20)]
    camera = batch_model.adapter()
    camera.load("s")
    assert camera.stats.frames == 25


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "closed pipe"])
def test_an_interrupted_run_saves_its_state(ending, workdir, batch_model):
    write_video(workdir / "long.avi", frames(20) * 250)  # more output than a pipe holds
    command = [sys.executable, "-m", "edge_tta", "run", "model.tta", "long.avi", "--jsonl", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Under nohup the run would inherit an ignored SIGHUP, and rightly keep it so.
    hangs_up = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen([*command, "--state", "s"], preexec_fn=hangs_up, **pipes) as process:
        process.stdout.readline()
        if ending == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(ending)
            process.stdout.read()
        assert "Traceback" not in process.stderr.read()
    camera = batch_model.adapter()
    camera.load("s")
    assert process.returncode == 0 and 0 < camera.stats.frames < 5000


def test_profile_accounts_for_the_whole_frame(workdir):
    report = json.loads(
        cli("profile", "model.tta", "--method", "tent", "--frames", 9, "--json").stdout
    )
    total = report["stages"].pop("total")
    assert {stage["frames"] for stage in report["stages"].values()} == {9}
    means = [stage["mean_ms"] for stage in report["stages"].values()]
    assert sum(means) == pytest.approx(total["mean_ms"], abs=0.01)
    assert 0 < total["p50_ms"] <= total["p99_ms"]
    assert report["device"] == "cpu" and report["peak_memory_mb"] > 0
    assert total["x_frozen"] == pytest.approx(total["mean_ms"] / report["frozen_ms"], abs=0.001)
    assert sum(report["memory_mb"].values()) == pytest.approx(report["peak_memory_mb"], abs=0.3)
    nodes = {(each["graph"], each["operator"]): each["nodes"] for each in report["operators"]}
    assert nodes["forward", "Tanh"] == 3 and nodes["backward", "ConvTranspose"] == 2
    table = cli("profile", "model.tta", "clip.avi", "--method", "frozen").stdout
    assert ["backward", "0", "0.00", "0.00", "0.00", "0.00"] in [
        line.split() for line in table.splitlines()
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run tiny.onnx clip.avi", "is not a bundle"),
        ("run model.tta absent.mp4", "does not exist"),
        ("run model.tta clip.avi --method tnet", "Unknown method 'tnet'"),
        ("run model.tta clip.avi --budget 0.3", "budget must be"),
        ("run model.tta clip.avi --window 0", "window must be"),
        ("run model.tta clip.avi --kernels triton", "TRITON_INTERPRET=1"),
        ("run model.tta clip.avi --jsonl clip.avi", "will not be written to"),
        ("run model.tta images --jsonl images/3.png", "will not be written to"),
        ("run model.tta clip.avi --state clip.avi", "not an edge-tta state"),
        ("run model.tta clip.avi --state absent/s", "does not exist"),
        ("run model.tta clip.avi --state s --jsonl ./s", "both name"),
        ("export absent.onnx -o out", "absent.onnx does not exist"),
        ("export tiny.onnx -o tiny.onnx", "is not a bundle"),
        ("export tiny.onnx -o images", "is not a bundle"),
        ("export tiny.onnx -o out --calibrate images", "at least 16"),
        ("export tiny.onnx -o out --calibrate empty", "holds no images"),
        ("export tiny.onnx -o out --size big", "--size takes N or HxW"),
        ("export tiny.onnx -o out --mean red", "--mean takes R,G,B"),
        ("profile model.tta images/0.png", "only warm up"),
        ("demo clip.avi --bundle model.tta -o ./clip.avi", "is the source itself"),
        ("demo clip.avi --bundle model.tta -o images/0.png", "Name a .mp4 or .avi file"),
        ("demo --shift hail", "Unknown shift 'hail'"),
        ("demo --severity 6", "severity must be"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(command, message, workdir, monkeypatch, capfd):
    monkeypatch.delenv("TRITON_INTERPRET")
    before = contents(workdir)
    with pytest.raises(EdgeTTAError, match=re.escape(message)):
        app(command.split(), standalone_mode=False)
    assert contents(workdir) == before and capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.tta clip.avi", "absent.tta does not exist"),
        ("run model.tta tiny.onnx", "Cannot read a frame"),
        ("run model.tta clip.avi --jsonl empty", "Is a directory"),
        ("export clip.avi -o out", "not an ONNX model"),
        ("demo images --bundle model.tta -o clip.avi", "not a video of this demo"),
    ],
)
def test_a_refusal_is_one_error_and_exit_code_2(command, message, workdir):
    before = contents(workdir)
    done = cli(*command.split())
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert (done.returncode, done.stdout) == (2, "")
    assert len(errors) == 1 and message in errors[0] and "Traceback" not in done.stderr
    assert contents(workdir) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.avi images --state s", "For several, use --state-dir"),
        ("clip.avi --state s --state-dir d", "Give only one"),
        ("clip.avi --state images", "will not be overwritten"),
        ("clip.avi --state-dir clip.avi", "Cannot save the state"),
        ("clip.avi images --name a", "once for each of the 2 sources"),
        ("clip.avi images --name a --name a", "each time differently"),
        ("clip.avi --serve web", "takes PORT or HOST:PORT"),
        ("clip.avi --serve 65536", "takes PORT or HOST:PORT"),
        ("clip.avi --sample images", "neither empty nor a sample"),
        ("images --sample images/kept", "is in the source"),
        ("clip.avi --sample clip.avi", "Cannot keep frames"),
        ("clip.avi absent --state-dir d", "does not exist"),
        ("env:EDGE_TTA_UNSET", "EDGE_TTA_UNSET is not set"),
    ],
)
def test_bad_service_flags_change_no_file(arguments, message, workdir):
    before = contents(workdir)
    with pytest.raises(EdgeTTAError, match=message):
        app(["run", "model.tta", *arguments.split(), "--jsonl", "log"], standalone_mode=False)
    assert contents(workdir) == before


def test_a_urls_password_reaches_no_message(workdir):
    with socket.socket() as unused:  # bound but not listening, so it refuses at once
        unused.bind(("127.0.0.1", 0))
        url = f"http://admin:hunter2@127.0.0.1:{unused.getsockname()[1]}/camera?key=hunter2"
        done, swapped = cli("run", "model.tta", url), cli("run", url, "model.tta")
    assert done.returncode == 2 and "Cannot read a frame" in done.stderr
    assert swapped.returncode == 2 and "hunter2" not in done.stderr + swapped.stderr


@pytest.mark.parametrize(
    "line", ["profile BUNDLE a.mp4 URL", "run URL 0", "run BUNDLE 0 --method=URL"]
)
def test_a_url_in_the_wrong_place_keeps_its_password(line, batch_bundle):
    words = line.replace("URL", "rtsp://me:hunter2@camera.example/live").split()
    run = cli(*(batch_bundle if word == "BUNDLE" else word for word in words))
    assert run.returncode == 2 and "camera.example" in run.stderr and "hunter2" not in run.stderr
